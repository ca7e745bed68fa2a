"""Two pools, so that a short text never waits behind a file."""

import asyncio
import logging
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from ..errors import AssistError, CovertLogitsError
from ..serving.ledger import LedgerError
from .desk import Desk, SetupError
from .failures import unavailable
from .pool import Clock, Pool
from .roles import User
from .worker import Result, TaskFailed

_FILE_NICENESS = 5  # a third of the share of a core that a short text gets
_log = logging.getLogger(__name__)


class Lane(NamedTuple):
    """Where one request's tasks run."""

    own: Pool[Desk]
    short: Pool[Desk]

    async def run(self, task: Callable[[Desk], Result], clock: Clock) -> Result:
        """What went wrong with the service's own parts is for its operator, not for clients."""
        try:
            return await self.own.run(task, clock)
        except (LedgerError, SetupError) as error:
            _log.error("%s", error)
            part = "ledger" if isinstance(error, LedgerError) else "configuration"
            raise unavailable(f"The {part} can't be read just now. Try again later.") from None
        except AssistError:  # its message may quote the text
            _log.error("The assistant failed. `covert-logits detect` with these options says why.")
            raise unavailable("The assistant failed. Try again later.") from None

    async def run_short(self, task: Callable[[Desk], Result], clock: Clock) -> Result:
        return await Lane(self.short, self.short).run(task, clock)


class Lanes:
    def __init__(self, desk: Desk, workers: int) -> None:
        self._workers = workers
        self._texts = Pool(workers, desk, Desk.warm_up)
        # One more than a token may use, so that it can't take them all.
        self._files = Pool(workers + 1, desk, _warm_up_and_give_way)
        self._turns: defaultdict[User, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(workers)
        )

    async def start(self) -> None:
        try:
            await self._texts.start(1)  # alone, so that the others find the code compiled
            await asyncio.gather(self._texts.start(self._workers - 1), self._files.start(2))
        except TaskFailed as failure:
            raise CovertLogitsError(f"A worker {failure.args[0]} as it started.") from None

    def close(self) -> None:
        self._texts.close()
        self._files.close()

    @asynccontextmanager
    async def enter(self, user: User, *, short: bool) -> AsyncIterator[Lane]:
        """Enter before reading a large body: a token's turns also bound the uploads in memory."""
        if short:
            yield Lane(self._texts, self._texts)
        else:
            async with self._turns[user]:
                yield Lane(self._files, self._texts)


def _warm_up_and_give_way(desk: Desk) -> None:
    try:
        desk.warm_up()
    finally:
        os.nice(_FILE_NICENESS)
