"""The little that a ledger needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from .rows import LedgerError
from .schema import VERSION

Value = str | int | float | None
Parameter = Value | list[str] | list[int]
ROWS_AT_ONCE = 1 << 18  # short reads let a live server's log be folded in meanwhile


class Table(NamedTuple):
    names: list[str]
    rows: list[tuple[Value, ...]]


class Database(ABC):
    """Every method raises `LedgerError` if the store fails. One thread may use it at a time.

    In statements, `?` stands for a value, and `IN ?` takes a list.
    """

    name: str  # for messages, so it holds no password
    path: Path | None = None
    version: int
    joined_payloads: str  # an aggregate that puts commas between them
    listed_values: str  # a list of texts as a table, with the column `value`

    @abstractmethod
    def table(self, statement: str, *values: Parameter) -> Table: ...

    @abstractmethod
    def transaction(self, *, durable: bool = True) -> AbstractContextManager[None]:
        """All writes go in one. Unless it is `durable`, a power cut may undo it."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Until this transaction ends, others that ask for the name wait."""

    @abstractmethod
    def insert(self, table: str, names: Sequence[str], rows: Sequence[Sequence[Value]]) -> int:
        """Return how many were added: a row that a unique index holds already is left out."""

    @abstractmethod
    def add_responses(self, names: Sequence[str], rows: Sequence[Sequence[Value]]) -> list[int]:
        """Return their ids."""

    @abstractmethod
    def update_responses(self, names: Sequence[str], rows: Sequence[Sequence[Value]]) -> None:
        """Each row has a value for each name, and then its id."""

    @abstractmethod
    def close(self) -> None: ...

    def query(self, statement: str, *values: Parameter) -> list[tuple[Value, ...]]:
        return self.table(statement, *values).rows

    def one(self, statement: str, *values: Parameter) -> Value:
        return next((row[0] for row in self.query(statement, *values)), None)

    def records(self, statement: str, *values: Parameter) -> list[dict[str, Value]]:
        names, rows = self.table(statement, *values)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def last_row(self) -> int:
        return int(self.one("SELECT max(id) FROM responses") or 0)

    def stretches(self, after: int, last: int, size: int = ROWS_AT_ONCE) -> Iterator[list[int]]:
        """Bounds for `id > ? AND id <= ?`, which skip the gaps that pruning left."""
        following = "SELECT min(id) FROM responses WHERE id > ?"
        while after < last and (first := self.one(following, after)) is not None:
            after = min(int(first) - 1 + size, last)
            yield [int(first) - 1, after]

    def require_known_version(self) -> None:
        if self.version > VERSION:
            raise LedgerError(f"{self.name} is from a newer release; upgrade covert-logits.")
