"""The ledger's interface: which request got which payload. `sqlite_ledger` implements it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NotRequired, Protocol, TypedDict

from ..arrays import Words
from ..errors import CovertLogitsError
from .row_filter import ALL_ROWS, RowFilter

MAX_ROWS_SHOWN = 20


class LedgerError(CovertLogitsError):
    """The ledger can't be read or written, or its numbers have run out."""


class RepeatedPayloadError(LedgerError):
    """An entry asks for a payload that must be new, and isn't."""


class Entry(NamedTuple):
    """A response to record. It gets `payload`, or else a number if `numbered`, or else no mark."""

    request_id: str
    model: str
    caller: str | None
    payload: int | None = None
    numbered: bool = False
    per_caller: bool = False
    must_be_new: bool = False
    choice: int | None = None  # where each choice of a response has its own row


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
    key_id: NotRequired[str]  # these are from version 2 of the ledger
    mode: NotRequired[str | None]  # "record", "caller", "request" or "fixed"
    floor: NotRequired[str | None]  # the settings that were raised, as "temperature=0.7"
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


class Ledger(Protocol):
    """Every method raises `LedgerError` if the store fails."""

    path: Path
    share_left: float  # of the range, as of this process's latest number

    def record(
        self, key_id: str, numbers: range, entries: Sequence[Entry]
    ) -> list[Recorded | LedgerError]:
        """Add rows durably, in one transaction. An entry that gets no payload gets an error."""

    def finish(self, row: int, evidence: Evidence) -> None:
        """Complete a row when its response has ended."""

    def rows(self, key_id: str, payload: int) -> list[LedgerRow]:
        """The latest MAX_ROWS_SHOWN responses with a payload."""

    def issued(self, key_id: str, bits: int, rows: RowFilter = ALL_ROWS, after: int = 0) -> Issued:
        """The payloads of the rows past `after`, as rows of words for so many bits.

        Nothing about a response's text may narrow them: its length and evidence follow its seal.
        """

    def stamp_of(self, row: int) -> str | None:
        """What tells this row from one with its number in another ledger."""

    def caller_payloads(self, key_id: str) -> list[int]:
        """The numbers that callers keep."""

    def close(self) -> None: ...
