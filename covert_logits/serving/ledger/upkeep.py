"""Importing and deleting rows beside live servers: in short transactions, and safe to repeat."""

import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from ..row_filter import RowFilter, spellings
from .database import Database, Value
from .ledger import Ledger
from .numbering import counters_of, spent_by
from .rows import LedgerError

ROWS_A_TURN = 1000
_DYING_SECONDS = 3  # for which a killed process may still hold its locks
Progress = Callable[[int], object]
_NAMING = "id, time, key_id, payload, request_id"


@dataclass
class Imported:
    added: int = 0
    known: int = 0  # rows that the target had already
    shared_numbers: int = 0  # that both ledgers may have given out


def delete(
    ledger: Ledger, rows: RowFilter, *, dry_run: bool = False, progress: Progress = int
) -> int:
    """Delete the matching rows, and return how many. Their numbers are never given again."""
    database, (conditions, values), count = ledger.database, rows.as_sql(), 0
    query = f"SELECT id, key_id, payload FROM responses WHERE id > ? AND id <= ?{conditions}"
    for stretch in database.stretches(0, database.last_row(), 32 * ROWS_A_TURN):
        found = database.query(query, *stretch, *values)
        for start in range(0, 0 if dry_run else len(found), ROWS_A_TURN):
            _delete(database, found[start : start + ROWS_A_TURN])
        count += len(found)
        progress(len(found))
    return count


def erase(ledger: Ledger, caller: str, *, dry_run: bool = False, progress: Progress = int) -> int:
    """Delete a caller's rows and its own number. If it calls again, it gets a new one."""
    if not dry_run:
        with _turn(ledger.database):
            kept, names = "FROM callers WHERE caller IN ?", spellings(caller)
            numbers = ledger.database.query(f"SELECT key_id, payload {kept}", names)
            ledger.database.insert("retired", ("key_id", "payload"), numbers)
            ledger.database.query(f"DELETE {kept}", names)
    return delete(ledger, RowFilter(caller=caller), dry_run=dry_run, progress=progress)


def import_ledger(target: Ledger, source: Ledger, *, progress: Progress = int) -> Imported:
    """Copy what `target` lacks. The spent numbers go first, so that live servers avoid them."""
    into, origin = target.database, source.database
    last, result = origin.last_row(), Imported(shared_numbers=_import_counters(into, origin))
    doubled = 0  # a ledger and its copy have one counter, so only their rows show these
    for table in ("callers", "retired")[: origin.version]:
        names, rows = origin.table(f"SELECT * FROM {table}")
        for start in range(0, len(rows), ROWS_A_TURN):
            with _turn(into):
                into.insert(table, names, [_storable(r) for r in rows[start : start + ROWS_A_TURN]])
    for stretch in origin.stretches(0, last, ROWS_A_TURN):
        found = origin.records("SELECT * FROM responses WHERE id > ? AND id <= ?", *stretch)
        added = _import_rows(into, found) if found else 0
        result.added, result.known = result.added + added, result.known + len(found) - added
        doubled += _doubled_numbers(into, found) if added else 0
        progress(len(found))
    return replace(result, shared_numbers=max(result.shared_numbers, doubled))


def fold_log(location: str) -> None:
    """Leave one complete SQLite file, if processes that were killed left its log behind."""
    deadline = time.monotonic() + _DYING_SECONDS
    with suppress(LedgerError):  # then the log stays, and nothing is lost
        while Path(f"{location}-wal").exists() and time.monotonic() < deadline:
            Ledger(location, writable=True, create=False).close()
            time.sleep(0.1)


def _delete(database: Database, rows: Sequence[tuple[Value, ...]]) -> None:
    payloads: dict[str, set[int]] = defaultdict(set)
    for _, key_id, payload in rows:
        payloads[str(key_id)] |= set() if payload is None else {int(payload)}
    retired = []
    for key_id, own in payloads.items():  # a counter remembers most numbers, and takes no room
        spent = spent_by(counters_of(database, key_id))
        retired += [(key_id, str(p)) for p in own if not any(p in part for part in spent)]
    with _turn(database):
        database.insert("retired", ("key_id", "payload"), sorted(retired))
        database.query("DELETE FROM responses WHERE id IN ?", [int(row[0] or 0) for row in rows])


def _import_counters(into: Database, origin: Database) -> int:
    shared = 0
    for (key,) in origin.query("SELECT DISTINCT key_id FROM counters"):
        theirs = counters_of(origin, str(key))
        with _turn(into):
            into.lock(str(key))
            ours = counters_of(into, str(key))
            known = {(counter.numbers, counter.origin) for counter in ours}
            new = [counter for counter in theirs if (counter.numbers, counter.origin) not in known]
            shared += sum(
                max(min(one.stop, other.stop) - max(one.start, other.start), 0)
                for one in spent_by(new)
                for other in spent_by(ours)
            )
            for counter in theirs:
                replace(counter, imported=True).store(into, str(key))
    return shared


def _import_rows(into: Database, rows: list[dict[str, Value]]) -> int:
    """A row keeps one name through any chain of imports, even back to where it came from."""
    for row in rows:
        row["imported_as"] = row.get("imported_as") or _name_of(*map(row.get, _NAMING.split(", ")))
        del row["id"]
    first_ids = [int(str(row["imported_as"]).split(":")[1], 16) for row in rows]
    query = f"SELECT {_NAMING} FROM responses WHERE id IN ? AND imported_as IS NULL"
    own = {_name_of(*row) for row in into.query(query, first_ids)}
    missing = [_storable(list(row.values())) for row in rows if row["imported_as"] not in own]
    with _turn(into):
        return into.insert("responses", list(rows[0]), missing)


def _doubled_numbers(into: Database, rows: list[dict[str, Value]]) -> int:
    """How many of these rows' record numbers have a second row."""
    numbers = defaultdict(list)
    for row in rows:
        if row.get("mode") == "record":
            numbers[row["key_id"]].append(str(row["payload"]))
    second = "SELECT 1 FROM responses WHERE key_id = ? AND payload = value LIMIT 1 OFFSET 1"
    query = f"SELECT value FROM {into.listed_values} WHERE ({second}) = 1"
    return sum(len(into.query(query, own, key_id)) for key_id, own in numbers.items())


def _name_of(row: Value, moment: Value, *rest: Value) -> str:
    """The time comes first, so that the index of these grows at one end."""
    milliseconds = round(1000 * datetime.fromisoformat(str(moment)).timestamp())
    return f"{milliseconds:x}:{row:x}:{zlib.crc32(repr(rest).encode()):x}"


def _storable(row: Sequence[Value]) -> list[Value]:
    """PostgreSQL has no room for a NUL, which a client could put in a version 1 request id."""
    return [value.replace("\0", "?") if isinstance(value, str) else value for value in row]


@contextmanager
def _turn(database: Database) -> Iterator[None]:
    """In SQLite, servers wait while this writes, so it leaves them as long again."""
    began = time.monotonic()
    with database.transaction():
        yield
    time.sleep(min(time.monotonic() - began, 0.1) if database.path else 0)
