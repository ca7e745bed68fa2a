"""From an input to a typed record, with its ledger rows and its signature."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from ..detection.assistance.protocol import Assist
from ..detection.verdict import DEFAULT_ALPHA
from ..format.key import Key
from ..reports.record import Finding, Record
from ..serving.ledger import Ledger
from .inputs import Item
from .search import Search


class Examiner:
    """What `covert-logits detect` and `scan` do for each input.

    Args:
        keys: The keys to try, as a ring.
        alpha: The error bound for each input.
        assist: A model's view of each text, as for `Detector`.
        candidates: Test only these payloads.
        ledger: Where to look up each payload's rows.
        sign: Adds a signature to a record; `reports.signing.signer(path)` gives one.
        verdict_only: Withhold scores and spans, so that nobody can edit a text against them.

    Example:
        >>> examiner = Examiner([Key.load("key.json")], ledger=SqliteLedger("ledger.sqlite"))
        >>> examiner.examine(Item.of_content("pasted", text)).record["ledger"][0]["caller"]
        'blue'
    """

    def __init__(
        self,
        keys: Iterable[Key],
        *,
        alpha: float = DEFAULT_ALPHA,
        assist: Assist | None = None,
        candidates: Iterable[int] | None = None,
        ledger: Ledger | None = None,
        sign: Callable[[Record], Record] | None = None,
        verdict_only: bool = False,
    ) -> None:
        listed = None if candidates is None else tuple(candidates)
        self.search = Search(tuple(keys), alpha, assist, listed, verdict_only)
        self._ledger, self._sign = ledger, sign
        self.search.detector.detect([], candidates=listed)  # bad settings fail once, and now

    def examine(self, item: Item) -> Finding:
        """Search one input. One that can't be read gets a record with the verdict "error"."""
        return self._completed(self.search.one(item))

    def examine_pooled(self, items: Iterable[Item]) -> Iterator[Finding]:
        """Yield an error for each unreadable input, then one result for all the others together.

        Unless there are candidates, the numbers that the ledger's callers keep are tested.
        """
        search, replies = self.search, []
        if search.candidates is None and self._ledger:
            kept = [p for key in search.keys for p in self._ledger.caller_payloads(key.key_id)]
            search = replace(search, candidates=tuple(kept) or None)
        for item in items:
            if item.error:
                yield self.examine(item)
            else:
                replies.append(item)
        if replies:
            yield self._completed(search.pooled(replies))

    def complete(self, record: Record) -> Record:
        """Add the ledger's rows and the signature to a record from `search`."""
        if self._ledger and "payloads" in record:
            found = (self._ledger.rows(one["key_id"], one["payload"]) for one in record["payloads"])
            record["ledger"] = [row for rows in found for row in rows]
        return self._sign(record) if self._sign else record

    def _completed(self, finding: Finding) -> Finding:
        return finding._replace(record=self.complete(finding.record))
