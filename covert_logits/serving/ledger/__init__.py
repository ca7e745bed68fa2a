"""Which request got which payload, in SQLite or PostgreSQL."""

from .ledger import Ledger
from .rows import (
    MAX_ROWS_SHOWN,
    Entry,
    Evidence,
    LedgerError,
    LedgerRow,
    Recorded,
    RepeatedPayloadError,
)

__all__ = [
    "MAX_ROWS_SHOWN",
    "Entry",
    "Evidence",
    "Ledger",
    "LedgerError",
    "LedgerRow",
    "Recorded",
    "RepeatedPayloadError",
]
