"""What goes into a ledger, and what comes out."""

from typing import NamedTuple, NotRequired, TypedDict

from ...arrays import Words
from ...errors import CovertLogitsError

MAX_ROWS_SHOWN = 20


class LedgerError(CovertLogitsError):
    """The ledger can't be read or written, or its numbers have run out."""


class RepeatedPayloadError(LedgerError):
    """An entry asks for a payload that must be new, and isn't."""


class Entry(NamedTuple):
    """A response to record. It gets `payload`, or else a number if its mode gives one."""

    request_id: str
    model: str
    caller: str | None
    payload: int | None = None
    mode: str | None = None  # "record", "caller", "request" or "fixed"; None if it is unmarked
    must_be_new: bool = False
    choice: int | None = None  # where each choice of a response has its own row
    floor: str | None = None
    covert_id: str | None = None


class Recorded(NamedTuple):
    row: int
    payload: int | None


class LedgerRow(TypedDict):
    payload: int
    request_id: str
    time: str
    model: str
    caller: str | None
    num_tokens: int | None
    evidence_bits: float | None
    key_id: NotRequired[str]  # records of the first release lack these
    mode: NotRequired[str | None]  # as in `Entry`
    floor: NotRequired[str | None]  # the settings that were raised, as "temperature=0.7"
    covert_id: NotRequired[str | None]  # the server's own name for the HTTP request
    choice: NotRequired[int | None]
    chance_with_key: NotRequired[float | None]
    chance_with_model: NotRequired[float | None]


class Evidence(NamedTuple):
    """Of a finished response. The weakest sorts first."""

    evidence_bits: float
    num_tokens: int
    chance_with_key: float
    chance_with_model: float


class Issued(NamedTuple):
    payloads: Words  # distinct
    last_row: int
