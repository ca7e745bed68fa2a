"""Scoring finished responses, for their ledger rows."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from ..detection.chances import GAIN_LEFT_ON_A_SERVER, chances_of
from ..detection.detector import Detector
from ..detection.receipts import evidence_for
from ..format.key import Key
from ..format.message import ResponseMark
from .finishing import Finisher
from .ledger import Evidence, Recorded

MOST_WAITING = 10_000


class Choice(NamedTuple):
    visible_ids: Callable[[], Sequence[int]]  # called on the scorer's thread
    mark: ResponseMark | None


class EvidenceRecorder:
    """It has a thread of its own, so as not to delay admission.

    `report` hears of each choice: its model, its evidence, and whether it was marked.
    """

    def __init__(
        self,
        key: Key,
        finisher: Finisher,
        logger: logging.Logger,
        report: Callable[[str, Evidence, bool], None],
        *,
        lookahead: bool = False,
    ) -> None:
        self._key, self._detector = key, Detector(key)
        self._gain_left = GAIN_LEFT_ON_A_SERVER if lookahead else 1.0
        self._finisher, self._logger, self._report = finisher, logger, report
        self._scorer = ThreadPoolExecutor(1, "covert-evidence")
        self._room, self._warned = threading.Semaphore(MOST_WAITING), False
        warm_up = "Compile this before the first request."
        evidence_for(self._detector, warm_up, ResponseMark(0, 0, b""))

    def submit(self, rows: Sequence[Recorded], choices: Mapping[int, Choice], model: str) -> None:
        """`rows` has one for each choice, by its index, or one for them all."""
        for index, (row, _) in enumerate(rows):
            if len(rows) > 1 and index not in choices:
                continue
            if self._room.acquire(blocking=False):
                own = list(choices.values()) if len(rows) == 1 else [choices[index]]
                with suppress(RuntimeError):  # the server is stopping
                    self._scorer.submit(self._record, row, own, model).add_done_callback(self._done)
            elif not self._warned:
                self._warned = True
                self._logger.warning("Responses end faster than they can be scored; some aren't.")

    def close(self) -> None:
        self._scorer.shutdown()

    def _record(self, row: int, choices: Sequence[Choice], model: str) -> None:
        """A row holds its weakest choice."""
        found = list(map(self._evidence, choices))
        for choice, evidence in zip(choices, found, strict=True):
            self._report(model, evidence, choice.mark is not None)
        self._finisher.finish(row, min(found))

    def _evidence(self, choice: Choice) -> Evidence:
        ids = choice.visible_ids()
        if choice.mark is None:
            return Evidence(0.0, len(ids), 0.0, 0.0)
        bits = evidence_for(self._detector, self._key.vocabulary.decode(ids), choice.mark)
        return Evidence(
            bits, len(ids), *chances_of(self._key, bits, len(ids), gain_left=self._gain_left)
        )

    def _done(self, done: Future[None]) -> None:
        self._room.release()
        if error := done.exception():
            self._logger.error("A response's evidence wasn't recorded: %s", error)
