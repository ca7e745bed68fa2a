"""Testing inputs: each source of weights in turn, under every key, in every window."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..format.vocabulary import Vocabulary
from . import budget
from .decoding.certify import Certifier
from .decoding.propose import Scope
from .decoding.shortlist import Shortlist
from .pairs import Stretches, stretches_in
from .readings import TextOrIds, tokenized_views
from .results import Detection, Span
from .spans import SpanFinder, WindowTest
from .verdict import conclude
from .weights import WeightedView, WeightSource
from .windows import WINDOW_LIST_SIZE, Windows, whole_list_size, windows

Searches = Mapping[Certifier, Shortlist | None]

# Ranking a shortlist for each window may visit this many messages in all: about 20 ms.
_WINDOW_VISITS = 1 << 22
# No further payload fits in so few tokens.
_NEGLIGIBLE_TOKENS = 32
# With more windows than this, repeated ones are skipped.
_MANY_WINDOWS = 1024


class InputSearch:
    """What is known of one input so far."""

    def __init__(self, text: TextOrIds, searches: Searches, alpha: float) -> None:
        vocabularies = dict.fromkeys(certifier.key.vocabulary for certifier in searches)
        self.views = {vocabulary: tokenized_views(text, vocabulary) for vocabulary in vocabularies}
        self.tests: list[WindowTest] = []
        self.spans: tuple[Span, ...] = ()
        self._searches, self._alpha, self._most_pairs = searches, alpha, 0
        self._span_finder = SpanFinder(alpha)
        self._as_given = next(iter(self.views.values()))[0]

    @property
    def num_tokens(self) -> int:
        return len(self._as_given.ids)

    @property
    def is_explained(self) -> bool:
        """Whether certified spans leave too little for a costlier source to find."""
        view = self._as_given.view
        length = self.num_tokens if view is None else len(view.text)
        left = length - sum(span.end - span.start for span in self.spans)
        return bool(self.spans) and left * self.num_tokens < _NEGLIGIBLE_TOKENS * length

    def test(self, readings: Mapping[Vocabulary, Sequence[WeightedView]], share: float) -> None:
        """`share` is each key's, for these readings together."""
        earlier = len(self.tests)
        for certifier, shortlist in self._searches.items():
            for reading in readings[certifier.key.vocabulary]:
                self._test_windows(certifier, shortlist, reading, share * reading.share)
        self.spans = self._span_finder.add(self.tests[earlier:])

    def result(self) -> Detection:
        checks = [test.checked for test in self.tests]
        return conclude(checks, self._alpha, self._most_pairs, self.num_tokens, self.spans)

    def _test_windows(
        self, certifier: Certifier, shortlist: Shortlist | None, reading: WeightedView, share: float
    ) -> None:
        length, (factor, trusts) = len(reading.weighted.units), reading.effort
        found, sift = windows(length), False
        if shortlist and shortlist.messages is not None and not shortlist.exclusive:
            sift = len(shortlist.messages) * (len(found) - 1) > _WINDOW_VISITS
        narrow = Scope(WINDOW_LIST_SIZE * factor, shortlist, sift)
        batches = [(found.only(slice(1)), Scope(whole_list_size(length) * factor, shortlist))]
        batches += [(batch, narrow) for batch in found.only(slice(1, None)).in_batches()]
        fruitless: set[int] = set()
        for batch, scope in batches:
            rule = certifier.key.rules.contexts
            stretches = stretches_in(reading.weighted, rule, batch.starts, batch.stops)
            fresh = (sizes := stretches.sizes) > 0
            digests = _digests(stretches, batch) if len(found) > _MANY_WINDOWS else {}
            for row, digest in digests.items():
                fresh[row] &= digest not in fruitless
            if not (rows := fresh.nonzero()[0]).size:
                continue
            if len(rows) < len(batch):
                stretches, batch = stretches.only(fresh), batch.only(fresh)
            checks = certifier.check_each(stretches, share * batch.shares, scope, trusts)
            for row in checks.deciding(self._alpha):
                self.tests.append(WindowTest(reading, share, batch[row], checks[row]))
            if stretches.pairs.chances is None:  # rivals don't make a text longer
                self._most_pairs = max(self._most_pairs, int(sizes[sizes.argmax()]))
            if digests:
                missed = rows[~checks.certified(self._alpha)].tolist()
                fruitless.update(digests[row] for row in missed if row in digests)


def _digests(stretches: Stretches, batch: Windows) -> dict[int, int]:
    """By row, for repetitive windows. Those with the same digest would get the same result."""
    digests = {}
    for row in np.flatnonzero(2 * stretches.sizes < batch.stops - batch.starts).tolist():
        contexts, units, weights, _, chances = stretches.stretch(row)
        columns = (one.tobytes() for one in (contexts, units, weights, chances) if one is not None)
        digests[row] = hash((batch.shares[row], *columns))
    return digests


def search_all(inputs: Sequence[InputSearch], sources: Sequence[WeightSource], keys: int) -> None:
    """A source weighs all the inputs that still need it at once, so a model runs in batches."""
    shares = budget.source_shares([source.name for source in sources])
    for source, share in zip(sources, shares, strict=True):
        inputs = [one for one in inputs if not one.is_explained]
        for one, readings in zip(inputs, weigh_all(inputs, source), strict=True):
            one.test(readings, budget.key_share(keys) * share)


def weigh_all(
    inputs: Sequence[InputSearch], source: WeightSource
) -> list[dict[Vocabulary, list[WeightedView]]]:
    weighted = iter(source.weigh([views for one in inputs for views in one.views.values()]))
    return [{vocabulary: next(weighted) for vocabulary in one.views} for one in inputs]
