"""Which record numbers come next, and which may never come again."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from .database import Database

MOST_RESERVED = 1024
_RESERVED_SHARE, _SKIPPED_SHARE = 1 << 16, 1 << 12  # one part in so many of a range


def replica_range(payload_bits: int, replica: int, replicas: int) -> range:
    size = (1 << payload_bits) // replicas
    return range(replica * size, (replica + 1) * size)


@dataclass
class NumberCounter:
    """Numbers run upward from `origin`, an offset into their range, and wrap."""

    numbers: range
    origin: int
    issued: int = 0
    imported: bool = False  # then it only says which numbers another ledger has spent

    @classmethod
    def fresh(cls, numbers: range) -> Self:
        """From a random origin, a lost or second ledger is unlikely to reuse this one's numbers."""
        return cls(numbers, secrets.randbelow(numbers.stop - numbers.start))

    @property
    def size(self) -> int:
        return self.numbers.stop - self.numbers.start  # `len` stops at 63 bits

    @property
    def spent(self) -> tuple[range, range]:
        start, end = self.numbers.start, self.origin + self.issued
        return (
            range(start + self.origin, start + min(end, self.size)),
            range(start, start + max(end - self.size, 0)),
        )

    def take(self, count: int, avoided: Sequence[range]) -> list[int]:
        """Fewer if the range runs out."""
        taken: list[int] = []
        while len(taken) < count and self.issued < self.size:
            number = self.numbers.start + (self.origin + self.issued) % self.size
            stop = max((part.stop for part in avoided if number in part), default=None)
            taken += [number] if stop is None else []
            step = 1 if stop is None else min(stop, self.numbers.stop) - number
            self.issued = min(self.issued + step, self.size)
        return taken

    def store(self, database: Database, key_id: str) -> None:
        name = f"{self.numbers.start}:{self.numbers.stop}" + f":{self.origin}" * self.imported
        database.query(
            "INSERT INTO counters VALUES (?, ?, ?, ?) ON CONFLICT (key_id, numbers) "
            "DO UPDATE SET issued = excluded.issued WHERE excluded.issued > counters.issued",
            *(key_id, name, str(self.origin), self.issued),
        )


def counters_of(database: Database, key_id: str) -> list[NumberCounter]:
    query = "SELECT numbers, origin, issued FROM counters WHERE key_id = ?"
    counters = []
    for name, origin, issued in database.query(query, key_id):
        start, stop, *imported = map(int, str(name).split(":"))
        place = int(origin or 0), int(issued or 0)
        counters.append(NumberCounter(range(start, stop), *place, imported=bool(imported)))
    return counters


def spent_by(counters: Sequence[NumberCounter]) -> list[range]:
    return [part for counter in counters for part in counter.spent if part]


def with_rows(database: Database, key_id: str, payloads: Collection[int]) -> set[int]:
    """Those that have a row, or had one. Each is looked up alone, whatever a planner believes."""
    has = "(SELECT 1 FROM {} WHERE key_id = ? AND payload = value LIMIT 1) = 1"
    tests = f"{has.format('responses')} OR {has.format('retired')}"
    query = f"SELECT value FROM {database.listed_values} WHERE {tests}"
    found = database.query(query, list(map(str, payloads)), key_id, key_id)
    return {int(payload or 0) for (payload,) in found}


class Reserve:
    """Numbers that one process took from the shared counter, so that replicas rarely wait for it.

    Those that it never uses stay unused. Around each transaction, call `begin` and `keep`.
    """

    def __init__(self, database: Database, key_id: str, numbers: range) -> None:
        self._database, self._key_id, self._numbers = database, key_id, numbers
        self._held: list[int] = []
        self._counter = NumberCounter.fresh(numbers)
        self._kept: tuple[list[int], NumberCounter] = [], self._counter
        self.size, self.went_back = self._counter.size, False

    @property
    def share_left(self) -> float:
        held, counter = self._kept
        return (counter.size - counter.issued + len(held)) / counter.size

    def begin(self) -> None:
        """After a transaction that failed, nothing is held: the database may have been restored."""
        (self._held, self._counter), self._kept = self._kept, ([], self._kept[1])

    def keep(self) -> None:
        self._kept = self._held, self._counter

    def take(self, count: int) -> list[int]:
        """Fewer if the range runs out."""
        taken: list[int] = []
        while (missing := count - len(taken)) and (self._held or self._refill(missing)):
            tried, self._held = self._held[:missing], self._held[missing:]
            used = with_rows(self._database, self._key_id, tried)
            taken += (number for number in tried if number not in used)
        return taken

    def look(self) -> None:
        """Learn how far other processes have counted, and take nothing."""
        self._refill(0)

    def _refill(self, needed: int) -> bool:
        self._database.lock(self._key_id)
        others, seen = counters_of(self._database, self._key_id), self._counter
        own = next((c for c in others if c.numbers == self._numbers and not c.imported), None)
        counter = replace(own or seen)
        if counter.origin == seen.origin and (own.issued if own else 0) < seen.issued:
            # The database has gone back in time, and others may have counted further than we did.
            self.went_back = True
            counter.issued = min(seen.issued + counter.size // _SKIPPED_SHARE, counter.size)
        count = needed and max(needed, min(counter.size // _RESERVED_SHARE, MOST_RESERVED))
        self._held += counter.take(count, spent_by([c for c in others if c is not own]))
        if counter != own:
            counter.store(self._database, self._key_id)
        self._counter = counter
        return bool(self._held)
