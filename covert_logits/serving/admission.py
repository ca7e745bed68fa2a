"""Admitting a request: its row is durable before any token is generated."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from http import HTTPStatus
from queue import SimpleQueue

from .ledger import Entry, Ledger, LedgerError, Recorded
from .policy import RefusalError, Request, entry_for
from .settings import ServerSettings

WARN_BELOW, WARN_EVERY_SECONDS = 0.2, 600


class Admission:
    """The ledger has one thread to itself, so that no write blocks an event loop."""

    def __init__(
        self,
        settings: ServerSettings,
        ledger: Ledger,
        logger: logging.Logger,
        report_share_left: Callable[[float], None],
    ) -> None:
        self._settings, self._ledger, self._logger = settings, ledger, logger
        self._report_share_left = report_share_left
        self._writer = ThreadPoolExecutor(1, "covert-ledger")
        self._waiting: SimpleQueue[tuple[Entry, Future[Recorded]]] = SimpleQueue()
        self._next_warning = 0.0

    async def admit(self, request: Request) -> Recorded:
        """The request's row and payload, or `RefusalError`."""
        done: Future[Recorded] = Future()
        self._waiting.put((entry_for(request, self._settings), done))
        self._writer.submit(self._write_waiting)
        return await asyncio.wrap_future(done)

    def finish(self, row: int, num_tokens: int, evidence_bits: float) -> Future[None]:
        return self._writer.submit(self._ledger.finish, row, num_tokens, evidence_bits)

    def _write_waiting(self) -> None:
        """Requests that arrived during the last write share this one."""
        queued = [self._waiting.get() for _ in range(self._waiting.qsize())]
        waiting = [(entry, done) for entry, done in queued if done.set_running_or_notify_cancel()]
        if not waiting:
            return
        settings, entries = self._settings, [entry for entry, _ in waiting]
        try:
            results = self._ledger.record(settings.key_id, settings.numbers, entries)
        except Exception as error:
            self._logger.error("%s", error)
            results = [LedgerError("The watermark ledger can't be written.")] * len(waiting)
        for (_, done), result in zip(waiting, results, strict=True):
            if isinstance(result, LedgerError):
                done.set_exception(RefusalError(str(result), HTTPStatus.SERVICE_UNAVAILABLE))
            else:
                done.set_result(result)
        self._watch_numbers(self._ledger.share_left)

    def _watch_numbers(self, left: float) -> None:
        self._report_share_left(left)
        if left < WARN_BELOW and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARN_EVERY_SECONDS
            self._logger.warning(
                "Only %.0f%% of the record numbers are left; make a new key.", 100 * left
            )
