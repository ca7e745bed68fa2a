"""What servers and detectors do with a ledger."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Self, cast

import numpy as np

from ...format import words
from ..row_filter import ALL_ROWS, RowFilter
from . import recording
from .database import Value
from .locations import Location, open_database
from .numbering import Reserve
from .rows import MAX_ROWS_SHOWN, Entry, Evidence, Issued, LedgerError, LedgerRow, Recorded

# "IS TRUE" keeps a planner from trading the stretch of ids for the index of payloads.
_OF_KEY = "(key_id = ?) IS TRUE"
_IN_STRETCH = "FROM responses WHERE id > ? AND id <= ?"


class Ledger:
    """Every method raises `LedgerError` if the store fails. One thread may use it at a time.

    Args:
        location: A SQLite file, or "env:NAME" for a variable that holds a PostgreSQL URL.
        writable: Only then is it brought up to this release's version.
        create: Whether a writable one may be missing.
    """

    def __init__(self, location: Location, *, writable: bool = False, create: bool = True) -> None:
        self.database = open_database(location, writable=writable, create=create)
        self.name, self.path = self.database.name, self.database.path
        self._reserves: dict[tuple[str, range], Reserve] = {}

    def record(
        self, key_id: str, numbers: range, entries: Sequence[Entry]
    ) -> list[Recorded | LedgerError]:
        """Add rows durably, in one transaction. An entry that gets no payload gets an error.

        Without entries, it tries a write that leaves nothing, and updates `share_left`.
        """
        reserve = self._reserve(key_id, numbers)
        reserve.begin()
        with self.database.transaction():
            if not entries:
                self._try_a_write()
                reserve.look()
            results = recording.record(self.database, key_id, reserve, entries)
        reserve.keep()
        return results

    def share_left(self, key_id: str, numbers: range) -> float:
        """Of the range, as this process last saw it."""
        return self._reserve(key_id, numbers).share_left

    def finish(self, rows: Mapping[int, Evidence]) -> None:
        """Complete rows whose responses have ended."""
        with self.database.transaction(durable=False):
            changes = [(*evidence, row) for row, evidence in sorted(rows.items())]
            self.database.update_responses(Evidence._fields, changes)

    def withdraw(self, rows: Sequence[int]) -> None:
        """Remove the rows of a request that gave its client nothing."""
        with self.database.transaction(durable=False):
            self.database.query("DELETE FROM responses WHERE id IN ?", list(rows))

    def rows(self, key_id: str, payload: int) -> list[LedgerRow]:
        """The latest MAX_ROWS_SHOWN responses with a payload."""
        query = "SELECT * FROM responses WHERE key_id = ? AND payload = ? ORDER BY id DESC LIMIT ?"
        found = self.database.records(query, key_id, str(payload), MAX_ROWS_SHOWN)
        return cast(list[LedgerRow], list(map(_shown, found)))

    def find(
        self,
        rows: RowFilter = ALL_ROWS,
        *,
        payload: int | None = None,
        request: str | None = None,
        key_id: str | None = None,
    ) -> Iterator[dict[str, Value]]:
        """Yield the rows that match all that is given, as they were added.

        `request` is a response's id, with or without a prompt's index, or an `X-Covert-Id`.
        """
        conditions, values = rows.as_sql()
        if request is not None:
            own = " OR covert_id = ?" if self.database.version > 1 else ""
            # Completions add "-0", and version 1 has "_0" for a Responses id.
            numbered = "rtrim(request_id, '0123456789')"
            conditions += f" AND (request_id = ? OR {numbered} = ? OR {numbered} = ?{own})"
            values += [request, f"{request}-", f"{request}_", *[request] * bool(own)]
        if payload is not None:
            for key in [key_id] if key_id else self.key_ids():
                yield from self._with_payload(key, payload, conditions, values)
            return
        if key_id:
            conditions, values = f"{conditions} AND {_OF_KEY}", [*values, key_id]
        query = f"SELECT * {_IN_STRETCH}{conditions} ORDER BY id"
        for stretch in self.database.stretches(0, self.database.last_row(), 1 << 15):
            yield from map(_shown, self.database.records(query, *stretch, *values))

    def issued(self, key_id: str, bits: int, rows: RowFilter = ALL_ROWS, after: int = 0) -> Issued:
        """The payloads of the rows past `after`, as rows of words for so many bits.

        Nothing about a response's text may narrow them: its length and evidence follow its seal.
        """
        (conditions, values), database = rows.as_sql(), self.database
        # One string for many rows is several times faster than a Python object for each.
        query = f"SELECT {database.joined_payloads} {_IN_STRETCH} AND {_OF_KEY}{conditions}"
        parts = [words.from_decimal("", bits)]
        for stretch in database.stretches(after, last := database.last_row()):
            listed = database.one(query, *stretch, key_id, *values)
            parts.append(words.from_decimal(str(listed or ""), bits))
        if rows == ALL_ROWS and not after:  # a caller keeps its number when its rows are pruned
            parts.append(words.from_integers(self.caller_payloads(key_id), bits))
        return Issued(words.distinct(np.concatenate(parts)), last)

    def stamp_of(self, row: int) -> str | None:
        """What tells this row from one with its number in another ledger."""
        query = "SELECT time || ' ' || coalesce(payload, '') FROM responses WHERE id = ?"
        return cast(str | None, self.database.one(query, row))

    def caller_payloads(self, key_id: str) -> list[int]:
        """The numbers that callers keep."""
        found = self.database.query("SELECT payload FROM callers WHERE key_id = ?", key_id)
        return [int(payload or 0) for (payload,) in found]

    def key_ids(self) -> Iterator[str]:
        """Of the keys that have rows."""
        key: Value = ""
        while key := self.database.one("SELECT min(key_id) FROM responses WHERE key_id > ?", key):
            yield str(key)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _reserve(self, key_id: str, numbers: range) -> Reserve:
        if (key_id, numbers) not in self._reserves:
            self._reserves[key_id, numbers] = Reserve(self.database, key_id, numbers)
        return self._reserves[key_id, numbers]

    def _try_a_write(self) -> None:
        """Only a real one meets a full disk or a missing privilege."""
        row, names = -1 - secrets.randbits(48), ("id", "key_id", "request_id", "time", "model")
        self.database.insert("responses", names, [(row, "", "", "", "")])
        self.database.query("DELETE FROM responses WHERE id = ?", row)

    def _with_payload(
        self, key_id: str, payload: int, conditions: str, values: list[str]
    ) -> Iterator[dict[str, Value]]:
        """In pages, since a caller's number can have millions of rows."""
        query = f"SELECT * FROM responses WHERE key_id = ? AND payload = ? AND id > ?{conditions}"
        after: Value = 0
        while page := self.database.records(
            f"{query} ORDER BY id LIMIT 10000", key_id, str(payload), after, *values
        ):
            yield from map(_shown, page)
            after = page[-1]["id"]


def _shown(stored: dict[str, Value]) -> dict[str, Value]:
    row = {name: value for name, value in stored.items() if name in LedgerRow.__annotations__}
    return row | {"payload": None if row["payload"] is None else int(row["payload"])}
