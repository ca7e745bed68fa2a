"""The numbers that ledgers gave out, as the detector's shortlists."""

import glob
import io
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..arrays import Messages, Words
from ..atomic import replace_file
from ..detection.decoding.shortlist import Shortlist
from ..format import words
from ..format.key import Key
from ..format.message import Codebook
from ..serving.ledger import Ledger
from ..serving.row_filter import ALL_ROWS, RowFilter

# Below this many numbers, reading the ledger takes less than a tenth of a second.
INDEX_FROM = 100_000
# In PostgreSQL, a row can commit after so many with higher ids.
_LATE_ROWS = 1 << 15


class IssuedNumbers:
    """For each key, the payloads of the rows that pass the filter, in any of the ledgers."""

    def __init__(
        self, ledgers: Sequence[Ledger], keys: Iterable[Key], rows: RowFilter = ALL_ROWS
    ) -> None:
        self._keys = [_OfKey(ledgers, Codebook(key), rows) for key in keys if key.payload_bits]

    @property
    def shortlists(self) -> dict[str, Shortlist]:
        """By key id: `issued` for `Detector`."""
        return {one.key_id: one.shortlist for one in self._keys if one.shortlist is not None}

    def refresh(self) -> bool:
        """Read the rows added since, and return whether any number is new."""
        return sum(one.refresh() for one in self._keys) > 0


def callers_numbers(ledgers: Sequence[Ledger], keys: Iterable[Key]) -> dict[str, Shortlist]:
    """Likewise, for the numbers that a server in `caller` mode keeps for each caller."""
    return {
        key.key_id: Shortlist.of(Codebook(key), words.from_integers(sorted(kept), key.message_bits))
        for key in keys
        if (kept := {n for ledger in ledgers for n in ledger.caller_payloads(key.key_id)})
    }


def indexes_of(ledger: Path) -> Iterable[Path]:
    return ledger.parent.glob(f".{glob.escape(ledger.name)}.*.index")


class _OfKey:
    """Without a nonce, it holds messages, since permuting millions of payloads takes seconds."""

    def __init__(self, ledgers: Sequence[Ledger], codebook: Codebook, rows: RowFilter) -> None:
        self.key_id, self._codebook, self._rows = codebook.key.key_id, codebook, rows
        self._last_rows = dict.fromkeys(ledgers, 0)
        self._held = words.from_decimal("", codebook.key.message_bits)
        self.shortlist: Shortlist | None = None
        self.refresh()

    def refresh(self) -> bool:
        read = {ledger: self._read(ledger, last) for ledger, last in self._last_rows.items()}
        self._last_rows = {ledger: last for ledger, (_, last) in read.items()}
        added = self._held[:0]
        for rows, _ in read.values():
            added = words.merged(added, rows)[0]
        self._held, new = words.merged(self._held, added)
        if not len(new):
            return False
        if not self._codebook.key.nonce_bits:
            self.shortlist = Shortlist(None, self._held)
        elif self.shortlist is None:
            self.shortlist = Shortlist.of(self._codebook, self._held)
        else:
            self.shortlist = self.shortlist.extended(self._codebook, self._held, new)
        return True

    def _read(self, ledger: Ledger, last_row: int) -> tuple[Words, int]:
        key = self._codebook.key
        if ledger.path and not (last_row or key.nonce_bits) and self._rows == ALL_ROWS:
            return _indexed_messages(ledger, ledger.path, self._codebook)
        after = last_row if ledger.path else max(last_row - _LATE_ROWS, 0)
        payloads, last = ledger.issued(key.key_id, key.message_bits, self._rows, after)
        return payloads if key.nonce_bits else self._codebook.with_nonces(payloads, [0]), last


def _indexed_messages(ledger: Ledger, file: Path, codebook: Codebook) -> tuple[Messages, int]:
    """The index only saves time: if it is missing, damaged or another ledger's, it is rebuilt."""
    key = codebook.key
    path = file.with_name(f".{file.name}.{key.key_id[:16]}.index")
    known, last_row = _read_index(path, ledger)
    added = ledger.issued(key.key_id, key.message_bits, after=last_row)
    ordered = added.payloads[:0] if known is None else words.distinct(known)
    messages, _ = words.merged(ordered, codebook.with_nonces(added.payloads, [0]))
    was_unordered = known is not None and ordered is not known
    if len(added.payloads) >= INDEX_FROM or was_unordered:
        stored, stamp = io.BytesIO(), ledger.stamp_of(added.last_row) or ""
        np.savez(stored, messages=messages, last_row=added.last_row, stamp=stamp)
        with suppress(OSError):  # the ledger's folder may be read-only
            replace_file(path, stored.getvalue(), mode=0o600)
    return messages, added.last_row


def _read_index(path: Path, ledger: Ledger) -> tuple[Messages | None, int]:
    with (
        suppress(OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile),
        np.load(path) as index,
    ):
        if ledger.stamp_of(last_row := int(index["last_row"])) == str(index["stamp"]):
            return index["messages"], last_row
    return None, 0
