"""The JSON record of one input. `schema.json` describes it."""

from typing import Literal, NamedTuple, NotRequired, TypedDict

from ..detection.results import Span, Verdict
from ..serving.ledger import LedgerRow

SCHEMA_VERSION = 1

MEANINGS = {
    "recovered": "This text carries a payload that was embedded with this key.",
    "marked": "This text carries this key's mark, but no payload could be read from it.",
    "not_found": "No mark of this key was found. That doesn't show that a person wrote the text.",
    "too_short": "This text is too short or too repetitive to tell.",
}


class PayloadFields(TypedDict):
    key_id: str
    payload: int
    payload_hex: str


class SpanFields(TypedDict):
    start: int
    end: int
    key_id: str
    payload: int | None
    p_value: float
    evidence_bits: float


class CandidateFields(TypedDict):
    count: int
    sha256: str


class LedgerSearchFields(TypedDict):
    numbers: int
    since: str | None
    until: str | None
    caller: str | None
    model: str | None


class AssistantFields(TypedDict):
    name: str
    temperature: float | None
    top_p: float | None
    prompt_sha256: str | None


class SearchFields(TypedDict):
    candidates: CandidateFields | None
    ledger: LedgerSearchFields | None
    assistant: AssistantFields | None


class Signature(TypedDict):
    algorithm: Literal["Ed25519"]
    value: str


class Record(TypedDict):
    """docs/detection.md says what each field means, and when it is there."""

    schema_version: int
    detector_version: str
    time: str
    source: str
    row: int | None
    content_sha256: str | None
    alpha: float
    keys_tried: list[str]
    search: NotRequired[SearchFields]
    verdict: Verdict | Literal["error"]
    error: NotRequired[str]
    unread: NotRequired[list[str]]
    key_id: NotRequired[str | None]
    payload: NotRequired[int | None]
    payloads: NotRequired[list[PayloadFields]]
    limits: NotRequired[str]
    advice: NotRequired[list[str]]
    p_value: NotRequired[float]
    evidence_bits: NotRequired[float]
    num_tokens: NotRequired[int]
    spans: NotRequired[list[SpanFields]]
    ledger: NotRequired[list[LedgerRow]]
    signature: NotRequired[Signature]


class Finding(NamedTuple):
    """A record, with what a page needs to show its evidence. Only the record is for storing."""

    record: Record
    content: str | list[int]
    spans: tuple[Span, ...]


def title_of(record: Record) -> str:
    source = "standard input" if record["source"] == "-" else record["source"]
    return source if record["row"] is None else f"{source}, row {record['row']}"


def search_in_words(record: Record) -> str:
    """Empty for a search with the key alone."""
    search, parts = record.get("search"), []
    if search and search["candidates"]:
        parts.append(f"only {search['candidates']['count']:,} given payloads")
    if search and (ledger := search["ledger"]):
        narrowed = "".join(
            f", {k} {v}" for k, v in ledger.items() if k != "numbers" and v is not None
        )
        parts.append(f"{ledger['numbers']:,} issued numbers first{narrowed}")
    if search and (assistant := search["assistant"]):
        parts.append(
            f"with {assistant['name']}" + " and the prompt" * bool(assistant["prompt_sha256"])
        )
    return "; ".join(parts)


def ledger_in_words(record: Record) -> list[str]:
    """A line for each row, and one for each payload that has none."""
    if "ledger" not in record:
        return []
    rows = record["ledger"]
    missing = {found["payload"] for found in record["payloads"]} - {row["payload"] for row in rows}
    return [
        *(", ".join(f"{k} {v}" for k, v in row.items() if v is not None) for row in rows),
        *(f"no row has the payload {payload}" for payload in sorted(missing)),
    ]


def overall_bound(alpha: float, inputs: int) -> str:
    if inputs == 1:
        return f"The chance of a wrong result is at most {alpha:g}."
    return (
        f"The chance of a wrong result is at most {alpha:g} for each input, and "
        f"{min(1.0, inputs * alpha):.6g} for any of these {inputs:,}."
    )
