"""The path of one lookup: read, count, search, log, withhold and sign."""

import logging
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, TypedDict

from anyio import to_thread

from ..examine.inputs import Item
from ..examine.scan import batches_of
from ..reports.record import Finding
from ..reports.signing import Signer
from .audit import AuditLog
from .caps import MOST_CHARACTERS, MOST_TEXTS, Caps
from .desk import Desk, Upload
from .failures import unavailable
from .lanes import Lane
from .pool import Clock
from .rates import RateLimit
from .roles import User, seen_by
from .signed_reports import answer_of
from .submission import Submission
from .worker import OUT_OF_TIME, TaskFailed

_log = logging.getLogger(__name__)


class Progress(TypedDict):
    """It says nothing of any result, since those aren't logged yet."""

    step: Literal["reading", "searching"]
    done: int
    total: int


@dataclass(frozen=True)
class Rules:
    """What all lookups share."""

    caps: Caps
    rates: RateLimit
    audit: AuditLog
    signer: Signer


@dataclass
class Lookup:
    """One request. `findings` holds what its user may see, once `steps` has ended."""

    rules: Rules
    lane: Lane
    user: User
    address: str | None
    submission: Submission
    findings: list[Finding] = field(default_factory=list)

    async def steps(self) -> AsyncIterator[Progress]:
        """The request's first text must have been counted already."""
        uploads = self.submission.uploads
        self.rules.rates.charge(self.user, len(uploads), paid=1)
        inputs: list[tuple[list[Item], Clock]] = []
        for done, upload in enumerate(uploads):
            yield Progress(step="reading", done=done, total=len(uploads))
            held, clock = [item for items, _ in inputs for item in items], self._clock()
            inputs.append((await self._read(upload, held, clock), clock))
        total = sum(len(items) for items, _ in inputs)
        self.rules.rates.charge(self.user, total, paid=len(uploads))

        shown: list[Finding] = []
        for items, clock in inputs:
            for batch in batches_of(items):
                yield Progress(step="searching", done=len(shown), total=total)
                found = await self._search(batch, clock)
                await self._log(found)
                shown += map(self._as_shown, found)
        self.findings = shown

    def answer(self) -> Mapping[str, object]:
        return answer_of([finding.record for finding in self.findings], self.rules.signer)

    def _clock(self) -> Clock:
        return Clock(self.rules.caps.file_seconds)

    async def _read(self, upload: Upload, held: list[Item], clock: Clock) -> list[Item]:
        read = partial(
            Desk.read,
            upload=upload,
            texts_left=MOST_TEXTS - len(held),
            characters_left=MOST_CHARACTERS - sum(len(item.content) for item in held),
        )
        try:
            return await self.lane.run(read, clock)
        except TaskFailed as failure:
            return [upload.failed(self._why("The file wasn't read: its reader", failure))]

    async def _search(self, items: list[Item], clock: Clock) -> list[Finding]:
        search = partial(Desk.search, prompt=self.submission.prompt)
        if not all(item.error for item in items):
            try:
                return await self.lane.run(partial(search, items=items), clock)
            except TaskFailed as failure:
                error = self._why("The text wasn't searched: the search", failure)
                items = [replace(one, content="", error=one.error or error) for one in items]
        # Errors need only their records, which the worker that just failed mustn't hold up.
        return await self.lane.run_short(partial(search, items=items), self._clock())

    def _why(self, subject: str, failure: TaskFailed) -> str:
        limit = f" The limit for one file is {self.rules.caps.file_seconds} seconds."
        return f"{subject} {failure.args[0]}.{limit * (failure.args[0] == OUT_OF_TIME)}"

    async def _log(self, found: list[Finding]) -> None:
        records = [finding.record for finding in found]
        try:
            await to_thread.run_sync(self.rules.audit.write, self.user, self.address, records)
        except OSError as error:
            _log.error("Can't write the audit log: %s.", error.strerror)
            raise unavailable("The audit log can't be written, so nothing is looked up.") from None

    def _as_shown(self, finding: Finding) -> Finding:
        seen = seen_by(self.user.role, finding)
        return seen._replace(record=self.rules.signer.signed(seen.record))
