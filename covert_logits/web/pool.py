"""Workers that are started as they are needed, and replaced when they die."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic

from anyio import CancelScope, CapacityLimiter, to_thread

from ..errors import CovertLogitsError
from .caps import QUEUE_SECONDS
from .failures import unavailable
from .worker import OUT_OF_TIME, Result, State, TaskFailed, Worker

_WARM_UP_SECONDS = 3600  # it may download a model


@dataclass
class Clock:
    """The run time that is left to one file, over all its tasks. Waiting doesn't count."""

    seconds: float


class Pool(Generic[State]):
    """Only a worker that has run `warm_up` gets tasks, so starting counts against no clock."""

    def __init__(self, size: int, state: State, warm_up: Callable[[State], None]) -> None:
        self._size, self._state, self._warm_up = size, state, warm_up
        self._workers: set[Worker[State]] = set()
        self._idle: asyncio.Queue[Worker[State]] = asyncio.Queue()
        self._starting: set[asyncio.Task[None]] = set()
        self._threads = CapacityLimiter(size)
        self._waiting = 0

    async def start(self, count: int) -> None:
        """Raises what the warm-up raises."""
        await asyncio.gather(*(self._prepare(self._new_worker()) for _ in range(count)))

    async def run(self, task: Callable[[State], Result], clock: Clock) -> Result:
        if clock.seconds <= 0:
            raise TaskFailed(OUT_OF_TIME)
        worker = await self._take()
        began = time.monotonic()
        try:
            with CancelScope(shield=True):  # or a client could pile up tasks by leaving
                result = await to_thread.run_sync(
                    worker.run, task, clock.seconds, limiter=self._threads
                )
            return result  # noqa: RET504 (to mypy, the scope could swallow an exception)
        except asyncio.CancelledError:
            worker.kill()  # its result must not reach the next request
            raise
        finally:
            clock.seconds -= time.monotonic() - began
            if worker.is_alive:
                self._idle.put_nowait(worker)
            else:
                self._replace(worker)

    def close(self) -> None:
        self._size = 0
        for worker in self._workers:
            worker.kill()

    async def _take(self) -> Worker[State]:
        self._waiting += 1
        try:
            if self._waiting > self._idle.qsize() + len(self._starting):
                self._grow()
            async with asyncio.timeout(QUEUE_SECONDS):
                while not (worker := await self._idle.get()).is_alive:
                    self._replace(worker)
                return worker
        except TimeoutError:
            raise unavailable("All workers are busy. Try again later.") from None
        finally:
            self._waiting -= 1

    def _replace(self, dead: Worker[State]) -> None:
        self._workers.discard(dead)
        self._grow()

    def _grow(self) -> None:
        async def prepare(worker: Worker[State]) -> None:
            with suppress(CovertLogitsError, TaskFailed):  # a task will meet the error again
                await self._prepare(worker)

        if len(self._workers) < self._size:
            self._starting.add(starting := asyncio.create_task(prepare(self._new_worker())))
            starting.add_done_callback(self._starting.discard)

    def _new_worker(self) -> Worker[State]:
        self._workers.add(worker := Worker(self._state))
        return worker

    async def _prepare(self, worker: Worker[State]) -> None:
        try:
            await to_thread.run_sync(
                worker.run, self._warm_up, _WARM_UP_SECONDS, limiter=self._threads
            )
        finally:
            self._idle.put_nowait(worker)
