"""Scoring finished responses, for their ledger rows."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from ..detection.detector import Detector
from ..detection.receipts import evidence_for
from ..format.key import Key
from ..format.message import ResponseMark
from .admission import Admission


class Choice(NamedTuple):
    ids: list[int]
    mark: ResponseMark | None


class EvidenceRecorder:
    """It has a thread of its own, so as not to delay admission."""

    def __init__(
        self,
        key: Key,
        admission: Admission,
        logger: logging.Logger,
        report_bits: Callable[[float], None],
    ) -> None:
        self._detector, self._vocabulary = Detector(key), key.vocabulary
        self._admission, self._logger, self._report_bits = admission, logger, report_bits
        self._scorer = ThreadPoolExecutor(1, "covert-evidence")
        warm_up = "Compile this before the first request."
        evidence_for(self._detector, warm_up, ResponseMark(0, 0, b""))

    def submit(self, row: int, choices: Sequence[Choice]) -> None:
        self._scorer.submit(self._record, row, choices).add_done_callback(self._log_failure)

    def _record(self, row: int, choices: Sequence[Choice]) -> None:
        """A row holds its weakest choice."""
        bits, length = min((self._evidence(choice), len(choice.ids)) for choice in choices)
        self._admission.finish(row, length, bits).add_done_callback(self._log_failure)

    def _evidence(self, choice: Choice) -> float:
        if choice.mark is None:
            return 0.0
        bits = evidence_for(self._detector, self._vocabulary.decode(choice.ids), choice.mark)
        self._report_bits(bits)
        return bits

    def _log_failure(self, done: Future[None]) -> None:
        if error := done.exception():
            self._logger.error("A response's evidence wasn't recorded: %s", error)
