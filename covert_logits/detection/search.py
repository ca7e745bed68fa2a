"""Testing inputs: each source of weights in turn, under every key, in every window."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..format.vocabulary import Vocabulary
from . import budget
from .decoding.certify import Certifier
from .decoding.propose import Scope
from .decoding.shortlist import Shortlist
from .fruitless import EarlierViews, Repeats
from .pairs import stretches_in
from .readings import TextOrIds, tokenized_views
from .results import Detection, Span
from .spans import SpanFinder, WindowTest
from .verdict import conclude
from .weights import WeightedView, WeightSource
from .windows import WINDOW_LIST_SIZE, whole_list_size, windows

Searches = Mapping[Certifier, Shortlist | None]

# Ranking a shortlist for each window may visit this many messages in all: about 20 ms.
_WINDOW_VISITS = 1 << 22
# No further payload fits in so few tokens.
_NEGLIGIBLE_TOKENS = 32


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
            views = EarlierViews(own := readings[certifier.key.vocabulary])
            for reading in own:
                self._test_windows(certifier, shortlist, reading, share * reading.share, views)
        self.spans = self._span_finder.add(self.tests[earlier:])

    def result(self) -> Detection:
        checks = [test.checked for test in self.tests]
        return conclude(checks, self._alpha, self._most_pairs, self.num_tokens, self.spans)

    def _test_windows(
        self,
        certifier: Certifier,
        shortlist: Shortlist | None,
        reading: WeightedView,
        share: float,
        views: EarlierViews,
    ) -> None:
        length, (factor, trusts) = len(reading.weighted.units), reading.effort
        found, sift = windows(length), False
        if shortlist and shortlist.messages is not None and not shortlist.exclusive:
            sift = len(shortlist.messages) * (len(found) - 1) > _WINDOW_VISITS
        narrow = Scope(WINDOW_LIST_SIZE * factor, shortlist, sift)
        batches = [(found.only(slice(1)), Scope(whole_list_size(length) * factor, shortlist))]
        untried = views.untried(reading.weighted, found.only(slice(1, None)))
        batches += [(batch, narrow) for batch in untried.in_batches()]
        repeats = Repeats(reading.weighted)
        for batch, scope in batches:
            rule = certifier.key.rules.contexts
            stretches = stretches_in(reading.weighted, rule, batch.starts, batch.stops)
            sizes, fresh = stretches.sizes, repeats.fresh(stretches, batch)
            if not (count := np.count_nonzero(fresh)):
                continue
            if count < len(batch):
                stretches, batch = stretches.only(fresh), batch.only(fresh)
            checks = certifier.check_each(stretches, share * batch.shares, scope, trusts)
            for row in checks.deciding(self._alpha):
                self.tests.append(WindowTest(reading, share, batch[row], checks[row]))
            if stretches.pairs.chances is None:  # rivals don't make a text longer
                self._most_pairs = max(self._most_pairs, int(sizes[sizes.argmax()]))
            repeats.note(fresh, checks, self._alpha)
            views.note(batch, checks, self._alpha)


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
