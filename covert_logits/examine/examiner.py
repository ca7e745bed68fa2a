"""From an input to a typed record, with its ledger rows and its signature."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ..detection.assistance.protocol import Assist, Prompt
from ..detection.detector import checked_ring
from ..detection.verdict import DEFAULT_ALPHA
from ..errors import InputError
from ..format.key import Key
from ..reports.record import Finding, Record
from ..serving.ledger import MAX_ROWS_SHOWN, Ledger, LedgerRow
from ..serving.ledger.locations import Location
from ..serving.row_filter import ALL_ROWS, RowFilter
from .inputs import Item, screened
from .issued import IssuedNumbers, callers_numbers
from .search import Search

if TYPE_CHECKING:  # signing needs an extra
    from ..reports.signing import Signer


class Examiner:
    """What `covert-logits detect` and `scan` do for each input.

    Args:
        key: A `Key`, or several to try as a ring.
        alpha: The error bound for each input.
        assist: A model's view of each text, as for `Detector`.
        prompt: What the texts answered, for the assistant.
        candidates: Test only these payloads.
        ledger: A ledger's path, "env:NAME" for PostgreSQL, or a list of these. Their numbers are
            searched first, and each payload's rows go into the record.
        rows: Narrows the numbers to search, such as `RowFilter.of(since="2027-01-01")`.
        sign: The path of an Ed25519 private key in PEM form, to sign each record with.
        verdict_only: Withhold scores and spans, so that nobody can edit a text against them.
        pooling: Only `examine_pooled` will be called. Where callers keep numbers, the ledger's
            other numbers then aren't read.

    Example:
        >>> examiner = Examiner(Key.load("key.json"), ledger="ledger.sqlite")
        >>> examiner.examine(Item.of_content("pasted", text)).record["ledger"][0]["caller"]
        'blue'
    """

    def __init__(
        self,
        key: Key | Iterable[Key],
        *,
        alpha: float = DEFAULT_ALPHA,
        assist: Assist | None = None,
        prompt: Prompt | None = None,
        candidates: Iterable[int] | None = None,
        ledger: Location | Iterable[Location] | None = None,
        rows: RowFilter = ALL_ROWS,
        sign: str | os.PathLike[str] | None = None,
        verdict_only: bool = False,
        pooling: bool = False,
    ) -> None:
        keys, listed = checked_ring(key), None if candidates is None else tuple(candidates)
        locations = [ledger] if isinstance(ledger, str | os.PathLike) else list(ledger or ())
        if rows != ALL_ROWS and (not locations or listed is not None):
            raise InputError(
                "--since, --until, --caller and --model need --ledger, and no --candidates."
            )
        self.ledgers = list({one.name: one for one in map(Ledger, locations)}.values())
        self.signer = None if sign is None else _signer(sign)
        searched = self.ledgers and listed is None
        needs_callers = searched and pooling and rows == ALL_ROWS
        self._callers = callers_numbers(self.ledgers, keys) if needs_callers else {}
        others = [key for key in keys if key.key_id not in self._callers]
        self._numbers = IssuedNumbers(self.ledgers, others, rows) if searched else None
        issued = self._numbers.shortlists | self._callers if self._numbers else None
        self.search = Search(keys, alpha, assist, prompt, listed, issued, rows, verdict_only)
        self.search.each([])  # bad settings fail once, and now

    def refresh(self) -> bool:
        """Take in the numbers that the ledgers have gained, and return whether there were any."""
        if not (self._numbers and self._numbers.refresh()):
            return False
        self.search = replace(self.search, issued=self._numbers.shortlists | self._callers)
        return True

    def examine(self, item: Item) -> Finding:
        """Search one input. One that can't be read gets a record with the verdict "error"."""
        return self._completed(self.search.each([screened(item, self.search.keys)])[0])

    def examine_pooled(self, items: Iterable[Item]) -> Iterator[Finding]:
        """Yield an error for each unreadable input, then one result for all the others together.

        If the ledger keeps a number for each caller, those are the ones searched first.
        """
        search, replies = self.search, []
        if search.issued is not None and search.rows == ALL_ROWS:
            callers = self._callers or callers_numbers(self.ledgers, search.keys)
            search = replace(search, issued={**search.issued, **callers})
        for item in (screened(one, search.keys) for one in items):
            if item.error:
                yield self.examine(item)
            else:
                replies.append(item)
        if replies:
            yield self._completed(search.pooled(replies))

    def complete(self, record: Record) -> Record:
        """Add the ledger's rows and the signature to a record from one of a scan's workers."""
        if self.ledgers and "payloads" in record:
            record["ledger"] = [
                row
                for one in record["payloads"]
                for row in self._rows(one["key_id"], one["payload"])
            ]
        return self.signer.signed(record) if self.signer else record

    def _rows(self, key_id: str, payload: int) -> list[LedgerRow]:
        """Latest first. A row that was imported from one ledger into another counts once."""
        found = [row for ledger in self.ledgers for row in ledger.rows(key_id, payload)]
        once = {(row["time"], row["request_id"], row["caller"]): row for row in found}
        rows = found if len(self.ledgers) == 1 else once.values()
        return sorted(rows, key=lambda row: row["time"], reverse=True)[:MAX_ROWS_SHOWN]

    def _completed(self, finding: Finding) -> Finding:
        return finding._replace(record=self.complete(finding.record))


def _signer(path: str | os.PathLike[str]) -> "Signer":
    from ..reports.signing import Signer

    return Signer.load(path)
