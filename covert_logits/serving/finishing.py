"""Completing rows, apart from admission: on another connection, in short unsynced batches."""

import logging
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from .ledger import Evidence, Ledger, LedgerError

EVERY_SECONDS, RETRY_SECONDS, CLOSE_SECONDS = 0.05, 1, 10
MOST_AT_ONCE, MOST_WAITING = 200, 200_000


class Finisher:
    """What can't be written is kept for when the ledger is back, up to MOST_WAITING rows."""

    def __init__(self, location: str, logger: logging.Logger) -> None:
        self._ledger, self._logger = Ledger(location, writable=True), logger
        self._waiting: deque[tuple[int, Evidence | None]] = deque(maxlen=MOST_WAITING)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._run, name="covert-finisher", daemon=True)
        self._writer.start()

    def finish(self, row: int, evidence: Evidence) -> None:
        self._waiting.append((row, evidence))

    def withdraw(self, rows: Sequence[int]) -> None:
        self._waiting.extend((row, None) for row in rows)

    def close(self) -> None:
        self._closing.set()
        self._writer.join(CLOSE_SECONDS)

    def _run(self) -> None:
        worked = True
        while not self._closing.wait(EVERY_SECONDS if worked else RETRY_SECONDS):
            worked = self._write_waiting(quietly=not worked)
        self._write_waiting(quietly=False)
        with suppress(LedgerError):
            self._ledger.close()

    def _write_waiting(self, *, quietly: bool) -> bool:
        while count := min(len(self._waiting), MOST_AT_ONCE):
            batch = [self._waiting.popleft() for _ in range(count)]
            try:
                if finished := {row: evidence for row, evidence in batch if evidence}:
                    self._ledger.finish(finished)
                if withdrawn := [row for row, evidence in batch if not evidence]:
                    self._ledger.withdraw(withdrawn)
            except LedgerError as error:
                self._waiting.extendleft(batch)
                if not quietly:
                    self._logger.warning("Rows can't be completed for now. %s", error)
                return False
        return True
