"""The ledger in SQLite, shared safely between processes. `ledger.Ledger` explains its calls."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from ..format import words
from .ledger import (
    MAX_ROWS_SHOWN,
    Entry,
    Evidence,
    Issued,
    LedgerError,
    LedgerRow,
    Recorded,
    RepeatedPayloadError,
)
from .numbering import NumberCounter
from .row_filter import ALL_ROWS, RowFilter, ledger_time

APPLICATION_ID, VERSION = 0x434F564C, 2
BUSY_SECONDS = 10
# Payloads can pass SQLite's 64 bits, so they are stored as decimal text.
_SCHEMA = (
    """CREATE TABLE responses (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key_id TEXT NOT NULL, payload TEXT,
        request_id TEXT NOT NULL, time TEXT NOT NULL, model TEXT NOT NULL, caller TEXT,
        num_tokens INTEGER, evidence_bits REAL)""",
    "CREATE INDEX by_payload ON responses (key_id, payload)",
    """CREATE TABLE callers (
        key_id TEXT NOT NULL, caller TEXT NOT NULL, payload TEXT NOT NULL,
        PRIMARY KEY (key_id, caller))""",
    """CREATE TABLE counters (
        key_id TEXT NOT NULL, numbers TEXT NOT NULL, origin TEXT NOT NULL, issued INTEGER NOT NULL,
        PRIMARY KEY (key_id, numbers))""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    "PRAGMA user_version = 1",
)
_TO_VERSION_2 = (
    "ALTER TABLE responses ADD COLUMN choice INTEGER",
    "ALTER TABLE responses ADD COLUMN chance_with_key REAL",
    "ALTER TABLE responses ADD COLUMN chance_with_model REAL",
    "PRAGMA user_version = 2",
)
_CONDITIONS = {
    "since": "time >= ?",
    "until": "time <= ?",
    "caller": "caller = ?",
    "model": "model = ?",
}
_ROWS_AT_ONCE = 1 << 18  # short reads let a live server's log be folded in meanwhile


class SqliteLedger:
    """A ledger file. Only a `writable` one is created if it is missing, or brought up to date."""

    def __init__(self, path: str | os.PathLike[str], *, writable: bool = False) -> None:
        self.path = Path(path).absolute()
        self.share_left = 1.0
        with self._errors():
            if writable:
                self.path.touch(0o600)
            self._file = self.path.stat()
            self._db = sqlite3.connect(
                f"{self.path.as_uri()}?mode={'rw' if writable else 'ro'}",
                timeout=BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            if writable:
                with self._transaction():
                    if not self._one("SELECT count(*) FROM sqlite_master"):
                        for statement in _SCHEMA:
                            self._db.execute(statement)
            if self._one("PRAGMA application_id") != APPLICATION_ID:
                raise LedgerError(f"{self.path} is not a covert-logits ledger.")
            if int(self._one("PRAGMA user_version") or 0) > VERSION:
                raise LedgerError(f"{self.path} is from a newer release; upgrade covert-logits.")
            if writable:
                with self._transaction():
                    for statement in _TO_VERSION_2 if self._one("PRAGMA user_version") == 1 else ():
                        self._db.execute(statement)
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.execute("PRAGMA synchronous = FULL")

    def record(
        self, key_id: str, numbers: range, entries: Sequence[Entry]
    ) -> list[Recorded | LedgerError]:
        results: list[Recorded | LedgerError] = []
        now = ledger_time(datetime.now(UTC))
        with self._errors(), self._transaction():
            # SQLite would go on writing to a deleted file.
            if not os.path.samestat(self._file, self.path.stat()):
                raise LedgerError(f"The ledger {self.path} was replaced; restart the server.")
            for entry in entries:
                try:
                    payload = self._payload(key_id, numbers, entry)
                except LedgerError as error:
                    results.append(error)
                    continue
                text = None if payload is None else str(payload)
                cursor = self._db.execute(
                    "INSERT INTO responses "
                    "(key_id, payload, request_id, time, model, caller, choice) "
                    "VALUES (?, ?, ?, ?, ?, ?, ?)",
                    (key_id, text, entry.request_id, now, entry.model, entry.caller, entry.choice),
                )
                results.append(Recorded(cursor.lastrowid or 0, payload))
        return results

    def finish(self, row: int, evidence: Evidence) -> None:
        columns = ", ".join(f"{name} = ?" for name in Evidence._fields)
        with self._errors():
            self._db.execute(f"UPDATE responses SET {columns} WHERE id = ?", (*evidence, row))

    def rows(self, key_id: str, payload: int) -> list[LedgerRow]:
        with self._errors():
            cursor = self._db.execute(
                "SELECT * FROM responses WHERE key_id = ? AND payload = ? ORDER BY id DESC LIMIT ?",
                (key_id, str(payload), MAX_ROWS_SHOWN),
            )
            names = [column[0] for column in cursor.description]
            rows = (dict(zip(names, row, strict=True)) | {"payload": payload} for row in cursor)
            shown = (
                {k: v for k, v in row.items() if k in LedgerRow.__annotations__} for row in rows
            )
            return cast(list[LedgerRow], list(shown))

    def issued(self, key_id: str, bits: int, rows: RowFilter = ALL_ROWS, after: int = 0) -> Issued:
        given = {_CONDITIONS[name]: v for name, v in rows._asdict().items() if v is not None}
        # One string for many rows is several times faster than a Python object for each.
        query = " AND ".join([
            "SELECT group_concat(payload) FROM responses NOT INDEXED "
            "WHERE id > ? AND id <= ? AND key_id = ?", *given,
        ])  # fmt: skip
        with self._errors():
            first = max(after, int(self._one("SELECT min(id) FROM responses") or 1) - 1)
            last = int(self._one("SELECT max(id) FROM responses") or 0)
            parts = [words.from_decimal("", bits)]
            for start in range(first, last, _ROWS_AT_ONCE):
                stop = min(start + _ROWS_AT_ONCE, last)
                listed = self._one(query, start, stop, key_id, *given.values())
                parts.append(words.from_decimal(str(listed or ""), bits))
        if rows == ALL_ROWS and not after:  # a caller keeps its number when its rows are deleted
            parts.append(words.from_integers(self.caller_payloads(key_id), bits))
        return Issued(words.distinct(np.concatenate(parts)), last)

    def stamp_of(self, row: int) -> str | None:
        with self._errors():
            query = "SELECT time || ' ' || coalesce(payload, '') FROM responses WHERE id = ?"
            return cast(str | None, self._one(query, row))

    def caller_payloads(self, key_id: str) -> list[int]:
        with self._errors():
            rows = self._db.execute("SELECT payload FROM callers WHERE key_id = ?", (key_id,))
            return [int(payload) for (payload,) in rows]

    def close(self) -> None:
        self._db.close()

    def _payload(self, key_id: str, numbers: range, entry: Entry) -> int | None:
        if not entry.numbered:
            if entry.must_be_new and self._is_taken(key_id, entry.payload):
                raise RepeatedPayloadError
            return entry.payload
        if not entry.per_caller:
            return self._next_number(key_id, numbers)
        owner = key_id, entry.caller
        payload = self._one("SELECT payload FROM callers WHERE key_id = ? AND caller = ?", *owner)
        if payload is None:
            payload = str(self._next_number(key_id, numbers))
            self._db.execute("INSERT INTO callers VALUES (?, ?, ?)", (*owner, payload))
        return int(payload)

    def _next_number(self, key_id: str, numbers: range) -> int:
        name = key_id, f"{numbers.start}:{numbers.stop}"
        query = "SELECT origin, issued FROM counters WHERE key_id = ? AND numbers = ?"
        stored = self._db.execute(query, name).fetchone()
        counter = (
            NumberCounter(numbers, *map(int, stored)) if stored else NumberCounter.fresh(numbers)
        )
        number = counter.take(partial(self._is_taken, key_id))
        self.share_left = counter.share_left
        if number is None:
            raise LedgerError(
                f"All {counter.size} record numbers of key {key_id} are used. Start with a new key."
            )
        row = *name, str(counter.origin), counter.issued
        self._db.execute("REPLACE INTO counters VALUES (?, ?, ?, ?)", row)
        return number

    def _is_taken(self, key_id: str, payload: int | None) -> bool:
        query = "SELECT 1 FROM responses WHERE key_id = ? AND payload = ?"
        return bool(self._one(query, key_id, str(payload)))

    def _one(self, query: str, *values: int | str | None) -> int | str | None:
        row = self._db.execute(query, values).fetchone()
        return None if row is None else row[0]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise LedgerError(f"Can't use the ledger {self.path}: {cause}.") from error
