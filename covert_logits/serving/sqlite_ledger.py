"""The ledger in SQLite, shared safely between processes. `ledger.Ledger` explains its calls."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from .ledger import MAX_ROWS_SHOWN, Entry, LedgerError, LedgerRow, Recorded
from .numbering import NumberCounter

APPLICATION_ID, VERSION = 0x434F564C, 1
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
    f"PRAGMA user_version = {VERSION}",
)


class SqliteLedger:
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
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.execute("PRAGMA synchronous = FULL")

    def record(
        self, key_id: str, numbers: range, entries: Sequence[Entry]
    ) -> list[Recorded | LedgerError]:
        results: list[Recorded | LedgerError] = []
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        with self._errors(), self._transaction():
            # SQLite would go on writing to a deleted file.
            if not os.path.samestat(self._file, self.path.stat()):
                raise LedgerError(f"The ledger {self.path} was replaced; restart the server.")
            for entry in entries:
                try:
                    payload = (
                        self._number(key_id, numbers, entry) if entry.numbered else entry.payload
                    )
                except LedgerError as error:
                    results.append(error)
                    continue
                text = None if payload is None else str(payload)
                cursor = self._db.execute(
                    "INSERT INTO responses (key_id, payload, request_id, time, model, caller) "
                    "VALUES (?, ?, ?, ?, ?, ?)",
                    (key_id, text, entry.request_id, now, entry.model, entry.caller),
                )
                results.append(Recorded(cursor.lastrowid or 0, payload))
        return results

    def finish(self, row: int, num_tokens: int, evidence_bits: float) -> None:
        with self._errors():
            self._db.execute(
                "UPDATE responses SET num_tokens = ?, evidence_bits = ? WHERE id = ?",
                (num_tokens, evidence_bits, row),
            )

    def rows(self, key_id: str, payload: int) -> list[LedgerRow]:
        with self._errors():
            cursor = self._db.execute(
                "SELECT request_id, time, model, caller, num_tokens, evidence_bits FROM responses "
                "WHERE key_id = ? AND payload = ? ORDER BY id DESC LIMIT ?",
                (key_id, str(payload), MAX_ROWS_SHOWN),
            )
            names = [column[0] for column in cursor.description]
            rows = [{"payload": payload, **dict(zip(names, row, strict=True))} for row in cursor]
            return cast(list[LedgerRow], rows)

    def caller_payloads(self, key_id: str) -> list[int]:
        with self._errors():
            rows = self._db.execute("SELECT payload FROM callers WHERE key_id = ?", (key_id,))
            return [int(payload) for (payload,) in rows]

    def close(self) -> None:
        self._db.close()

    def _number(self, key_id: str, numbers: range, entry: Entry) -> int:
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
        taken = "SELECT 1 FROM responses WHERE key_id = ? AND payload = ?"
        number = counter.take(lambda number: bool(self._one(taken, key_id, str(number))))
        self.share_left = counter.share_left
        if number is None:
            raise LedgerError(
                f"All {counter.size} record numbers of key {key_id} are used. Start with a new key."
            )
        row = *name, str(counter.origin), counter.issued
        self._db.execute("REPLACE INTO counters VALUES (?, ?, ?, ?)", row)
        return number

    def _one(self, query: str, *values: str | None) -> int | str | None:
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
