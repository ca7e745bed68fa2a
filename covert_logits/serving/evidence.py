"""Scoring finished responses, for their ledger rows."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from ..detection.chances import chances_of
from ..detection.detector import Detector
from ..detection.receipts import evidence_for
from ..format.message import ResponseMark
from .admission import Admission
from .ledger import Evidence, Recorded
from .settings import ServerSettings


class Choice(NamedTuple):
    ids: list[int]
    mark: ResponseMark | None


class EvidenceRecorder:
    """It has a thread of its own, so as not to delay admission."""

    def __init__(
        self,
        settings: ServerSettings,
        admission: Admission,
        logger: logging.Logger,
        report_bits: Callable[[float], None],
    ) -> None:
        self._key, self._lookahead = settings.key, bool(settings.lookahead)
        self._detector = Detector(self._key)
        self._admission, self._logger, self._report_bits = admission, logger, report_bits
        self._scorer = ThreadPoolExecutor(1, "covert-evidence")
        warm_up = "Compile this before the first request."
        evidence_for(self._detector, warm_up, ResponseMark(0, 0, b""))

    def submit(self, rows: Sequence[Recorded], choices: Mapping[int, Choice]) -> None:
        """`rows` has one for each choice, by its index, or one for them all."""
        for index, (row, _) in enumerate(rows):
            if len(rows) == 1 or index in choices:
                own = list(choices.values()) if len(rows) == 1 else [choices[index]]
                self._scorer.submit(self._record, row, own).add_done_callback(self._log_failure)

    def _record(self, row: int, choices: Sequence[Choice]) -> None:
        """A row holds its weakest choice."""
        weakest = min(map(self._evidence, choices))
        self._admission.finish(row, weakest).add_done_callback(self._log_failure)

    def _evidence(self, choice: Choice) -> Evidence:
        ids, mark = choice
        if mark is None:
            return Evidence(0.0, len(ids), 0.0, 0.0)
        bits = evidence_for(self._detector, self._key.vocabulary.decode(ids), mark)
        self._report_bits(bits)
        return Evidence(
            bits, len(ids), *chances_of(self._key, bits, len(ids), lookahead=self._lookahead)
        )

    def _log_failure(self, done: Future[None]) -> None:
        if error := done.exception():
            self._logger.error("A response's evidence wasn't recorded: %s", error)
