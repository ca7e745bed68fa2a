"""The numbers that a ledger gave out, as the detector's shortlists."""

import io
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..arrays import Messages
from ..atomic import replace_file
from ..detection.decoding.shortlist import Shortlist
from ..format import words
from ..format.key import Key
from ..format.message import Codebook
from ..serving.ledger import Ledger
from ..serving.row_filter import ALL_ROWS, RowFilter

# Below this many numbers, reading the ledger takes less than a tenth of a second.
INDEX_FROM = 100_000


def issued_numbers(
    ledger: Ledger, keys: Iterable[Key], rows: RowFilter = ALL_ROWS
) -> dict[str, Shortlist]:
    """Return `issued` for `Detector`: by key id, the payloads of the rows that pass the filter."""
    found = {
        key.key_id: _shortlist(ledger, Codebook(key), rows) for key in keys if key.payload_bits
    }
    return {key_id: shortlist for key_id, shortlist in found.items() if shortlist is not None}


def callers_numbers(ledger: Ledger, keys: Iterable[Key]) -> dict[str, Shortlist]:
    """Likewise, for the numbers that a server in `caller` mode keeps for each caller."""
    return {
        key.key_id: Shortlist.of(Codebook(key), words.from_integers(kept, key.message_bits))
        for key in keys
        if (kept := ledger.caller_payloads(key.key_id))
    }


def _shortlist(ledger: Ledger, codebook: Codebook, rows: RowFilter) -> Shortlist | None:
    key = codebook.key
    if rows == ALL_ROWS and not key.nonce_bits:
        messages = _indexed_messages(ledger, codebook)
        return Shortlist(None, messages) if len(messages) else None
    payloads = ledger.issued(key.key_id, key.message_bits, rows).payloads
    return Shortlist.of(codebook, payloads) if len(payloads) else None


def _indexed_messages(ledger: Ledger, codebook: Codebook) -> Messages:
    """The index only saves time: if it is missing, damaged or another ledger's, it is rebuilt."""
    key = codebook.key
    path = ledger.path.with_name(f".{ledger.path.name}.{key.key_id[:16]}.index")
    known, last_row = _read_index(path, ledger)
    added = ledger.issued(key.key_id, key.message_bits, after=last_row)
    messages = codebook.with_nonces(added.payloads, [0])
    messages = messages if known is None else np.concatenate([known, messages])
    if len(added.payloads) >= INDEX_FROM:
        stored, stamp = io.BytesIO(), ledger.stamp_of(added.last_row) or ""
        np.savez(stored, messages=messages, last_row=added.last_row, stamp=stamp)
        with suppress(OSError):  # the ledger's folder may be read-only
            replace_file(path, stored.getvalue(), mode=0o600)
    return messages


def _read_index(path: Path, ledger: Ledger) -> tuple[Messages | None, int]:
    with (
        suppress(OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile),
        np.load(path) as index,
    ):
        if ledger.stamp_of(last_row := int(index["last_row"])) == str(index["stamp"]):
            return index["messages"], last_row
    return None, 0
