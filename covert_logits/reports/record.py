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
    verdict: Verdict | Literal["error"]
    error: NotRequired[str]
    key_id: NotRequired[str | None]
    payload: NotRequired[int | None]
    payloads: NotRequired[list[PayloadFields]]
    limits: NotRequired[str]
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
