"""A ledger in one SQLite file, which several processes on one host may share."""

import json
import os
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path

from . import schema
from .database import Database, Parameter, Table, Value
from .disks import network_type_of
from .rows import LedgerError

APPLICATION_ID = 0x434F564C
BUSY_SECONDS = 10
_DIALECT = {
    "row_id": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "text": "TEXT",
    "real": "REAL",
    "in_order": "",
}


class SqliteDatabase(Database):
    """A reader connects for each query, so it never keeps a server from closing the file."""

    path: Path
    joined_payloads = "group_concat(payload)"
    listed_values = "json_each(?)"

    def __init__(self, path: Path, *, writable: bool, create: bool) -> None:
        self.path = path.absolute()
        self.name = str(self.path)
        self._writer: sqlite3.Connection | None = None
        with self._errors():
            if writable:
                self._open_for_writing(create)
            self.path.stat()  # for a clearer error than SQLite's
            self._read_version()

    def table(self, statement: str, *values: Parameter) -> Table:
        statement = statement.replace("IN ?", "IN (SELECT value FROM json_each(?))")
        bound = [json.dumps(value) if isinstance(value, list) else value for value in values]
        with self._errors():
            if self._writer:
                return _fetch(self._writer, statement, bound)
            try:
                with closing(self._connect("mode=ro")) as reader:
                    return _fetch(reader, statement, bound)
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")):
                    raise
            # A read-only folder has no room for the log's index, and no server is writing to it.
            has_log = Path(f"{self.path}-wal").exists()
            with closing(self._connect("mode=ro&vfs=unix-none" if has_log else "immutable=1")) as r:
                r.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps that index in memory
                return _fetch(r, statement, bound)

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        with self._errors(), self._turn() as writer:
            # SQLite would go on writing to a deleted file.
            if not os.path.samestat(self._file, self.path.stat()):
                raise LedgerError(f"The ledger {self.path} was replaced; restart the server.")
            writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            writer.execute("BEGIN IMMEDIATE")
            with writer:
                yield

    def lock(self, name: str) -> None:
        """A transaction has the whole file to itself."""

    def insert(self, table: str, names: Sequence[str], rows: Sequence[Sequence[Value]]) -> int:
        into = f"INSERT INTO {table} ({', '.join(names)})"
        return self._for_rows(f"{into} VALUES {{}} ON CONFLICT DO NOTHING", rows)

    def add_responses(self, names: Sequence[str], rows: Sequence[Sequence[Value]]) -> list[int]:
        self.insert("responses", names, rows)
        last = self.last_row()
        return list(range(last - len(rows) + 1, last + 1))

    def update_responses(self, names: Sequence[str], rows: Sequence[Sequence[Value]]) -> None:
        listed = ", ".join(names)
        self._for_rows(
            f"WITH given ({listed}, id) AS (VALUES {{}}) UPDATE responses SET ({listed}) = "
            f"(SELECT {listed} FROM given WHERE given.id = responses.id) "
            "WHERE id IN (SELECT id FROM given)",
            rows,
        )

    def close(self) -> None:
        """Fold the log into the file. The last to close leaves one that needs no log to be read."""
        if self._writer:
            with self._errors(), self._turn() as writer, closing(writer):
                writer.execute("PRAGMA busy_timeout = 500")
                writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                writer.execute("PRAGMA busy_timeout = 0")
                with suppress(sqlite3.OperationalError):
                    writer.execute("PRAGMA journal_mode = DELETE")
            self._writer = None

    def _open_for_writing(self, create: bool) -> None:
        if kind := network_type_of(self.path):
            raise LedgerError(
                f"The ledger {self.path} is on a network disk ({kind}), where SQLite can lose "
                "rows. Put it on a local disk, or use PostgreSQL."
            )
        if create and not self.path.exists():
            self.path.touch(0o600)
        self._folder = os.open(self.path.resolve().parent, os.O_RDONLY)
        weakref.finalize(self, os.close, self._folder)
        self._file, self._writer = self.path.stat(), self._connect("mode=rw")
        with self.transaction():
            if self.one("SELECT count(*) FROM sqlite_master") or not create:
                self._read_version()
            else:
                self.version = 0
                self.query(f"PRAGMA application_id = {APPLICATION_ID}")
            for statement in schema.upgrade_from(self.version, **_DIALECT):
                self.query(statement)
            self.query(f"PRAGMA user_version = {schema.VERSION}")
        with self._turn():
            self.query("PRAGMA journal_mode = WAL")
            self.query("PRAGMA secure_delete = ON")
            self._read_version()  # a read joins the log, so that no other process can end it

    def _read_version(self) -> None:
        if self.one("PRAGMA application_id") != APPLICATION_ID:
            raise LedgerError(f"{self.path} is not a covert-logits ledger.")
        self.version = int(self.one("PRAGMA user_version") or 0)
        self.require_known_version()

    def _connect(self, options: str) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self.path.as_uri()}?{options}",
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )

    @contextmanager
    def _turn(self) -> Iterator[sqlite3.Connection]:
        """Up to 3.51.2, SQLite can lose rows if one process commits while another checkpoints.

        So all that writes takes turns. The lock is on the folder, since closing a second handle
        of the file would drop SQLite's own locks. It also wakes a waiter at once, unlike those.
        """
        import fcntl  # readers also run on Windows

        if not self._writer:
            raise LedgerError(f"The ledger {self.path} isn't open for writing.")
        fcntl.flock(self._folder, fcntl.LOCK_EX)
        try:
            yield self._writer
        finally:
            fcntl.flock(self._folder, fcntl.LOCK_UN)

    def _for_rows(self, statement: str, rows: Sequence[Sequence[Value]]) -> int:
        """Few statements for all rows, since each one waits for a busy server's interpreter."""
        assert self._writer, "only within a transaction"
        before, width = self._writer.total_changes, len(rows[0]) if rows else 1
        most = self._writer.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width
        for part in (rows[start : start + most] for start in range(0, len(rows), most)):
            places = ", ".join([f"({', '.join('?' * width)})"] * len(part))
            self._writer.execute(statement.format(places), list(chain.from_iterable(part)))
        return self._writer.total_changes - before

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise LedgerError(f"Can't use the ledger {self.path}: {cause}.") from error


def _fetch(connection: sqlite3.Connection, statement: str, values: Sequence[Value]) -> Table:
    cursor = connection.execute(statement, values)
    return Table([column[0] for column in cursor.description or ()], cursor.fetchall())
