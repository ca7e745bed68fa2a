"""The JSON record of one input. `schema.json` describes it."""

from typing import Literal, NamedTuple, NotRequired, TypedDict

from ..detection.results import Span, Verdict
from ..serving.ledger import LedgerRow

SCHEMA_VERSION = 1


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


class ShadedFields(TypedDict):
    start: int
    end: int
    key_id: str
    payload: int | None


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
    lookahead: NotRequired[str]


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
    members: NotRequired[int]
    pooled_replies: NotRequired[int]
    key_id: NotRequired[str | None]
    payload_bits: NotRequired[int]
    payload: NotRequired[int | None]
    payloads: NotRequired[list[PayloadFields]]
    limits: NotRequired[str]
    advice: NotRequired[list[str]]
    p_value: NotRequired[float]
    evidence_bits: NotRequired[float]
    num_tokens: NotRequired[int]
    spans: NotRequired[list[SpanFields]]
    shaded: NotRequired[list[ShadedFields]]
    ledger: NotRequired[list[LedgerRow]]
    signature: NotRequired[Signature]


class Finding(NamedTuple):
    """A record, with what a page needs to show its evidence. Only the record is for storing."""

    record: Record
    content: str | list[int]
    spans: tuple[Span, ...]
