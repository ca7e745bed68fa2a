"""Giving a batch of entries their payloads and rows, within one transaction."""

from collections.abc import Sequence
from datetime import UTC, datetime

from ..row_filter import ledger_time
from .database import Database
from .numbering import Reserve, counters_of, spent_by, with_rows
from .rows import Entry, LedgerError, Recorded, RepeatedPayloadError

_COPIED = ("request_id", "model", "caller", "mode", "choice", "floor", "covert_id")


def record(
    database: Database, key_id: str, reserve: Reserve, entries: Sequence[Entry]
) -> list[Recorded | LedgerError]:
    used_up = f"All {reserve.size} record numbers of key {key_id} are used. Start with a new key."
    repeated = _repeated(database, key_id, entries)
    callers = _numbers_of_callers(database, key_id, reserve, entries)
    numbers = iter(reserve.take(sum(entry.mode == "record" for entry in entries)))

    def payload_of(index: int, entry: Entry) -> int | LedgerError | None:
        if entry.mode not in ("record", "caller"):
            return RepeatedPayloadError() if index in repeated else entry.payload
        number = next(numbers, None) if entry.mode == "record" else callers.get(entry.caller or "")
        return LedgerError(used_up) if number is None else number

    payloads = [payload_of(index, entry) for index, entry in enumerate(entries)]
    now = ledger_time(datetime.now(UTC))
    rows = [
        (key_id, now, None if payload is None else str(payload), *(getattr(e, n) for n in _COPIED))
        for e, payload in zip(entries, payloads, strict=True)
        if not isinstance(payload, LedgerError)
    ]
    ids = iter(database.add_responses(("key_id", "time", "payload", *_COPIED), rows))
    return [one if isinstance(one, LedgerError) else Recorded(next(ids), one) for one in payloads]


def _repeated(database: Database, key_id: str, entries: Sequence[Entry]) -> set[int]:
    """The places of the entries whose payload must be new, and isn't."""
    asked = {i: entry.payload or 0 for i, entry in enumerate(entries) if entry.must_be_new}
    if not asked:
        return set()
    database.lock(key_id)
    used = with_rows(database, key_id, asked.values())
    spent, repeated = spent_by(counters_of(database, key_id)), set()
    for index, payload in asked.items():
        if payload in used or any(payload in part for part in spent):
            repeated.add(index)
        used.add(payload)
    return repeated


def _numbers_of_callers(
    database: Database, key_id: str, reserve: Reserve, entries: Sequence[Entry]
) -> dict[str, int]:
    """Read for each batch, since a caller may be erased at any time."""
    names = list(dict.fromkeys(entry.caller or "" for entry in entries if entry.mode == "caller"))

    def stored() -> dict[str, int]:
        query = "SELECT caller, payload FROM callers WHERE key_id = ? AND caller IN ?"
        return {str(name): int(n or 0) for name, n in database.query(query, key_id, names)}

    known = stored() if names else {}
    if len(known) == len(names):
        return known
    database.lock(key_id)
    known = stored()
    unknown = [name for name in names if name not in known]
    new = dict(zip(unknown, reserve.take(len(unknown)), strict=False))
    rows = [(key_id, name, str(number)) for name, number in new.items()]
    database.insert("callers", ("key_id", "caller", "payload"), rows)
    return {**known, **new}
