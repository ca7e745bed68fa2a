"""The ledger's interface: which request got which payload. `sqlite_ledger` implements it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypedDict

from ..errors import CovertLogitsError

MAX_ROWS_SHOWN = 20


class LedgerError(CovertLogitsError):
    """The ledger can't be read or written, or its numbers have run out."""


class Entry(NamedTuple):
    """A response to record. It gets `payload`, or else a number if `numbered`, or else no mark."""

    request_id: str
    model: str
    caller: str | None
    payload: int | None = None
    numbered: bool = False
    per_caller: bool = False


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


class Ledger(Protocol):
    """Every method raises `LedgerError` if the store fails."""

    share_left: float  # of the range, as of this process's latest number

    def record(
        self, key_id: str, numbers: range, entries: Sequence[Entry]
    ) -> list[Recorded | LedgerError]:
        """Add rows durably, in one transaction. An entry with no number left gets an error."""

    def finish(self, row: int, num_tokens: int, evidence_bits: float) -> None:
        """Complete a row when its response has ended."""

    def rows(self, key_id: str, payload: int) -> list[LedgerRow]:
        """The latest MAX_ROWS_SHOWN responses with a payload."""

    def caller_payloads(self, key_id: str) -> list[int]:
        """The numbers that callers keep."""

    def close(self) -> None: ...
