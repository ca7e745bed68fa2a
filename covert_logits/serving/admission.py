"""Admitting a request: its row is durable before any token is generated."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from http import HTTPStatus
from queue import Empty, SimpleQueue
from typing import NamedTuple, cast

from .ledger import Entry, Ledger, LedgerError, Recorded, RepeatedPayloadError
from .policy import RefusalError, Request, entries_for, repeat_refusal
from .settings import ServerSettings

WAIT_SECONDS, PROBE_SECONDS, STUCK_SECONDS = 10, 2, 5
MOST_AT_ONCE = 2000
WARN_BELOW, WARN_EVERY_SECONDS = 0.2, 600
_UNWRITABLE = "The watermark ledger can't be written."


class LedgerState(NamedTuple):
    works: bool
    share_left: float  # of the record numbers


class _Waiting(NamedTuple):
    entries: list[Entry]
    done: Future[list[Recorded]]


class Admission:
    """It writes on a thread of its own, and tries the ledger when idle to know its state."""

    def __init__(
        self,
        settings: ServerSettings,
        logger: logging.Logger,
        report: Callable[[LedgerState], None] = lambda state: None,
    ) -> None:
        self._settings, self._logger, self._report = settings, logger, report
        self._ledger = Ledger(settings.ledger, writable=True)
        self._ledger.record(settings.key_id, settings.numbers, [])
        self._waiting: SimpleQueue[_Waiting | None] = SimpleQueue()
        self._failure: str | None = None
        self._writing_since: float | None = None
        self._next_warning = 0.0
        self._watch_numbers()
        self._writer = threading.Thread(target=self._run, name="covert-ledger", daemon=True)
        self._writer.start()

    async def admit(self, request: Request) -> list[Recorded]:
        """The request's rows and payloads, as `entries_for` lists them, or `RefusalError`."""
        if not (entries := entries_for(request, self._settings)):
            return []
        self._waiting.put(waiting := _Waiting(entries, Future()))
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                return await asyncio.wrap_future(waiting.done)
        except TimeoutError:
            self.state()
            raise _refusal_for(LedgerError(_UNWRITABLE)) from None

    def state(self) -> LedgerState:
        """It never waits for the ledger. A write that hangs counts as a failure."""
        since, settings = self._writing_since, self._settings
        stuck = since is not None and time.monotonic() - since > STUCK_SECONDS
        left = self._ledger.share_left(settings.key_id, settings.numbers)
        used_up = settings.payload == "record" and left == 0
        self._report(state := LedgerState(not (self._failure or stuck or used_up), left))
        return state

    def close(self) -> None:
        self._waiting.put(None)
        self._writer.join(WAIT_SECONDS)

    def _run(self) -> None:
        while True:
            batch: list[_Waiting | None] = []
            with suppress(Empty):  # requests that arrived during the last write share this one
                batch.append(self._waiting.get(timeout=PROBE_SECONDS))
                while len(batch) < MOST_AT_ONCE:
                    batch.append(self._waiting.get_nowait())
            self._write([one for one in batch if one and one.done.set_running_or_notify_cancel()])
            if None in batch:
                with suppress(LedgerError):
                    self._ledger.close()
                return

    def _write(self, batch: list[_Waiting]) -> None:
        settings, entries = self._settings, [entry for one in batch for entry in one.entries]
        self._writing_since, failure = time.monotonic(), None
        try:
            results = self._ledger.record(settings.key_id, settings.numbers, entries)
        except Exception as error:
            failure, results = str(error), [LedgerError(_UNWRITABLE)] * len(entries)
        if failure != self._failure:  # once, not for each request of an outage
            level = logging.ERROR if failure else logging.INFO
            self._logger.log(level, "%s", failure or "The ledger works again.")
        self._writing_since, self._failure = None, failure
        self._watch_numbers()
        remaining = iter(results)
        for own, done in batch:
            rows = [next(remaining) for _ in own]
            if refused := next((row for row in rows if isinstance(row, LedgerError)), None):
                done.set_exception(_refusal_for(refused))
            else:
                done.set_result(cast(list[Recorded], rows))

    def _watch_numbers(self) -> None:
        left = self.state().share_left
        if left < WARN_BELOW and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARN_EVERY_SECONDS
            self._logger.warning(
                "Only %.0f%% of the record numbers are left; make a new key.", 100 * left
            )


def _refusal_for(failure: LedgerError) -> RefusalError:
    if isinstance(failure, RepeatedPayloadError):
        return repeat_refusal()
    return RefusalError(str(failure), HTTPStatus.SERVICE_UNAVAILABLE)
