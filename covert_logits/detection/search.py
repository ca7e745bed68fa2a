"""Testing inputs: each source of weights in turn, under every key, in every window."""

import math
from collections.abc import Mapping, Sequence

from ..format.vocabulary import Vocabulary
from . import budget
from .decoding.certify import Certifier
from .decoding.propose import Scope
from .decoding.shortlist import Shortlist
from .pairs import Pairs, pairs_in
from .readings import TextOrIds, tokenized_views
from .results import Detection, Span
from .spans import WindowTest, find_spans
from .verdict import conclude, deciding
from .weights import WeightedView, WeightSource
from .windows import windows

Searches = Mapping[Certifier, Shortlist | None]

# Ranking a shortlist for each window may visit this many messages in all: about 20 ms.
_WINDOW_VISITS = 1 << 22
# No further payload fits in so few tokens.
_NEGLIGIBLE_TOKENS = 32
# With more windows than this, repeated ones are skipped and idle results are dropped.
_MANY_WINDOWS = 1024


class InputSearch:
    """What is known of one input so far."""

    def __init__(self, text: TextOrIds, searches: Searches, alpha: float) -> None:
        vocabularies = dict.fromkeys(certifier.key.vocabulary for certifier in searches)
        self.views = {vocabulary: tokenized_views(text, vocabulary) for vocabulary in vocabularies}
        self.tests: list[WindowTest] = []
        self.spans: tuple[Span, ...] = ()
        self._searches, self._alpha, self._most_pairs = searches, alpha, 0
        self._kept = 0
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
        for certifier, shortlist in self._searches.items():
            for reading in readings[certifier.key.vocabulary]:
                self._test_windows(certifier, shortlist, reading, share * reading.share)
        self.spans = find_spans(self.tests, self._alpha)

    def result(self) -> Detection:
        checks = [test.checked for test in self.tests]
        return conclude(checks, self._alpha, self._most_pairs, self.num_tokens, self.spans)

    def _test_windows(
        self, certifier: Certifier, shortlist: Shortlist | None, reading: WeightedView, share: float
    ) -> None:
        found, (factor, trusts) = windows(len(reading.weighted.units)), reading.effort
        sift = False
        if shortlist and shortlist.messages is not None and not shortlist.exclusive:
            sift = len(shortlist.messages) * (len(found) - 1) > _WINDOW_VISITS
        fruitless: set[int] = set()
        for number, window in enumerate(found, start=1):
            pairs = pairs_in(reading.weighted, certifier.key.rules.contexts, *window[:2])
            digest = _digest(pairs, window.share) if len(found) > _MANY_WINDOWS else number
            if len(pairs.units) and digest not in fruitless:
                scope = Scope(window.list_size * factor, shortlist, sift and window is not found[0])
                checked = certifier.check(pairs, share * window.share, scope, trusts)
                self.tests.append(WindowTest(reading, share, window, checked))
                if pairs.chances is None:  # rivals don't make a text longer
                    self._most_pairs = max(self._most_pairs, len(pairs.units))
                if len(found) > _MANY_WINDOWS and checked.least_log_p > math.log(self._alpha):
                    fruitless.add(digest)
            if len(self.tests) > 2 * self._kept + _MANY_WINDOWS:
                self._drop_idle_tests()

    def _drop_idle_tests(self) -> None:
        kept = deciding([test.checked for test in self.tests], self._alpha)
        self.tests, self._kept = [self.tests[i] for i in sorted(kept)], len(kept)


def _digest(pairs: Pairs, share: float) -> int:
    """Windows with the same one would get the same result."""
    columns = pairs.contexts, pairs.units, pairs.weights, pairs.chances
    return hash((share, *(column.tobytes() for column in columns if column is not None)))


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
