"""What the ledger's rows say about each payload of a record, and what they leave open."""

from collections.abc import Iterator
from typing import NamedTuple

from ..serving.ledger import MAX_ROWS_SHOWN, LedgerRow
from .phrases import moment, quoted
from .record import PayloadFields, Record

ITS_ORIGIN = "when, by which model or for which caller it was generated"

_MODES = {
    "caller": "The server gave all of this caller's responses one payload.",
    "fixed": "The server gave every response this payload, whoever the caller was.",
    "request": "The client chose this payload, so another client could have chosen it too.",
    None: (
        "The ledger doesn't say how this payload was chosen. If clients could choose it, or "
        "responses shared it, the wording may be from a response that has no row here."
    ),
}
_CLIENTS_CHOICE = (
    "A client can choose its request id, through the X-Request-Id header, and can claim to be any "
    "caller unless a gateway sets that header."
)


class Origin(NamedTuple):
    """One payload, in words."""

    key_id: str
    payload: int
    label: str
    statement: str  # completes "Some wording in this text ..."
    brief: str  # for a summary's cell
    rows: list[str]
    cautions: list[str]


def origins_of(record: Record) -> list[Origin]:
    """The best certified comes first."""
    return [_origin(found, record.get("ledger")) for found in record.get("payloads", ())]


def _origin(found: PayloadFields, ledger: list[LedgerRow] | None) -> Origin:
    key_id, payload = found["key_id"], found["payload"]
    rows = [r for r in ledger or () if (r.get("key_id", key_id), r["payload"]) == (key_id, payload)]
    if rows:
        (statement, brief), cautions = _attribution(payload, rows), list(_cautions(rows))
    elif ledger is None:
        statement = f"carries payload {payload}, but no ledger was given to say {ITS_ORIGIN}"
        brief, cautions = "no ledger was given", []
    else:
        statement = f"carries payload {payload}, but the ledger has no row to say {ITS_ORIGIN}"
        brief = "the ledger has no row"
        cautions = [
            f"In this ledger, no row has the payload {payload}. Its row may have been pruned or "
            "erased, or be in another ledger; text that is marked offline has none."
        ]
    label = f"payload {payload} ({found['payload_hex']}), key {key_id}"
    brief = f"payload {payload}: {brief}"
    return Origin(key_id, payload, label, statement, brief, list(map(_row, rows)), cautions)


def _attribution(payload: int, rows: list[LedgerRow]) -> tuple[str, str]:
    """The statement and its brief form. A row stands for the response only if no other can."""
    modes, callers = {row.get("mode") for row in rows}, {row["caller"] for row in rows}
    first, carries = rows[0], f"carries payload {payload}"
    if "fixed" in modes:
        return (
            f"{carries}, which the server gave to every response, so it doesn't say {ITS_ORIGIN}",
            "every response has it",
        )
    if modes == {"caller"} and len(callers) == 1:
        return (
            f"was first generated for {_caller(first)}, whose responses all share one payload, so "
            "it doesn't say when or by which model",
            f"one of the responses for {_caller(first)}",
        )
    if len(rows) == 1:
        response = f"on {moment(first['time'])} by the model {quoted(first['model'])}"
        response += f" for {_caller(first)}"
        if modes == {"request"}:
            return (
                f"{carries}, which a client chose, and which the ledger has only for a response "
                f"generated {response}",
                f"chosen by a client, {response}",
            )
        return f"was first generated {response}", f"generated {response}"
    if len(rows) >= MAX_ROWS_SHOWN:  # earlier rows may be of anybody
        sharing = f"at least {len(rows)} responses"
    else:
        sharing = f"{len(rows)} responses in the ledger"
        sharing += f" (all for {_caller(first)})" if len(callers) == 1 else " for several callers"
    return (
        f"{carries}, which {sharing} share, so it doesn't say which one it came from, or when",
        f"shared by {sharing}",
    )


def _caller(row: LedgerRow) -> str:
    return f"the caller {quoted(row['caller'])}" if row["caller"] else "an unrecorded caller"


def _row(row: LedgerRow) -> str:
    parts = [moment(row["time"]), f"model {quoted(row['model'])}"]
    parts.append(f"caller {quoted(row['caller'])}" if row["caller"] else "no caller recorded")
    parts.append(f"request id {quoted(row['request_id'])}")
    if own_id := row.get("covert_id"):
        parts.append(f"the server's own id {quoted(own_id)}")
    if (choice := row.get("choice")) is not None:
        parts.append(f"choice {choice}")
    if floor := row.get("floor"):
        parts.append(f"sampling raised by the server to {quoted(floor)}")
    return ", ".join(parts)


def _cautions(rows: list[LedgerRow]) -> Iterator[str]:
    modes = {row.get("mode") for row in rows}
    if len(rows) >= MAX_ROWS_SHOWN:
        yield f"Only the latest {MAX_ROWS_SHOWN} rows are listed; the wording may be from none."
    yield from (caution for mode, caution in _MODES.items() if mode in modes)
    yield _CLIENTS_CHOICE
