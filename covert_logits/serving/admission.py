"""Admitting a request: its row is durable before any token is generated."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from http import HTTPStatus
from queue import SimpleQueue
from typing import cast

from .ledger import Entry, Evidence, Ledger, LedgerError, Recorded, RepeatedPayloadError
from .policy import RefusalError, Request, entries_for, repeat_refusal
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
        self._waiting: SimpleQueue[tuple[list[Entry], Future[list[Recorded]]]] = SimpleQueue()
        self._next_warning = 0.0

    async def admit(self, request: Request) -> list[Recorded]:
        """The request's rows and payloads, as `entries_for` lists them, or `RefusalError`."""
        if not (entries := entries_for(request, self._settings)):
            return []
        done: Future[list[Recorded]] = Future()
        self._waiting.put((entries, done))
        self._writer.submit(self._write_waiting)
        return await asyncio.wrap_future(done)

    def finish(self, row: int, evidence: Evidence) -> Future[None]:
        return self._writer.submit(self._ledger.finish, row, evidence)

    def _write_waiting(self) -> None:
        """Requests that arrived during the last write share this one."""
        queued = [self._waiting.get() for _ in range(self._waiting.qsize())]
        waiting = [(own, done) for own, done in queued if done.set_running_or_notify_cancel()]
        if not waiting:
            return
        settings, entries = self._settings, [entry for own, _ in waiting for entry in own]
        try:
            results = self._ledger.record(settings.key_id, settings.numbers, entries)
        except Exception as error:
            self._logger.error("%s", error)
            results = [LedgerError("The watermark ledger can't be written.")] * len(entries)
        remaining = iter(results)
        for own, done in waiting:
            rows = [next(remaining) for _ in own]
            if failure := next((row for row in rows if isinstance(row, LedgerError)), None):
                done.set_exception(_refusal_for(failure))
            else:
                done.set_result(cast(list[Recorded], rows))
        self._watch_numbers(self._ledger.share_left)

    def _watch_numbers(self, left: float) -> None:
        self._report_share_left(left)
        if left < WARN_BELOW and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARN_EVERY_SECONDS
            self._logger.warning(
                "Only %.0f%% of the record numbers are left; make a new key.", 100 * left
            )


def _refusal_for(failure: LedgerError) -> RefusalError:
    if isinstance(failure, RepeatedPayloadError):
        return repeat_refusal()
    return RefusalError(str(failure), HTTPStatus.SERVICE_UNAVAILABLE)
