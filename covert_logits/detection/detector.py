"""Read payloads back from text: test every key, reading and window, and conclude."""

from collections.abc import Collection, Iterable

from ..errors import CovertLogitsError, InputError
from ..format.key import Key
from . import budget
from .assisted import Assist, AssistedWeights
from .candidates import CandidateMessages, messages_of
from .certify import Certifier
from .pairs import pairs_in
from .plain import PlainWeights
from .pooling import pool
from .readings import TextOrIds, WeightedView, weighted_views
from .results import Detection
from .spans import WindowTest, find_spans
from .verdict import DEFAULT_ALPHA, checked_alpha, conclude
from .weights import WeightSource
from .windows import windows

Searches = dict[Certifier, CandidateMessages | None]


class Detector:
    """Finds payloads in text.

    Args:
        key: A `Key`, or several to try as a ring.
        alpha: The most that the chance of a wrong payload, or of a mark in unmarked text, may be.
            It holds for each call, with every key, repair and window counted.
        assist: A model's view of the text, such as `covert_logits_hf.ModelAssist`. It adds power
            on weak text, and can't raise the chance of an error.

    Example:
        >>> found = Detector(Key.load("key.json")).detect(text)
        >>> found.verdict, found.payload
        ('recovered', 12648430)
    """

    def __init__(
        self,
        key: Key | Iterable[Key],
        *,
        alpha: float = DEFAULT_ALPHA,
        assist: Assist | None = None,
    ) -> None:
        keys = list(key) if isinstance(key, Iterable) else [key]
        if not keys or not all(isinstance(one, Key) for one in keys):
            raise CovertLogitsError("Pass a Key or a list of them; `Key.load(path)` reads one.")
        self.keys = tuple(dict.fromkeys(keys))
        self.alpha = checked_alpha(alpha)
        self.certifiers = [Certifier(one) for one in self.keys]
        self.weight_sources: list[WeightSource] = [PlainWeights()]
        if assist is not None:
            self.weight_sources.append(AssistedWeights(assist))
        self._last_searches: tuple[list[int] | None, Searches] = None, {}

    def detect(self, text: TextOrIds, *, candidates: Iterable[int] | None = None) -> Detection:
        """Search one text, whole and in windows, as given and with ordinary damage undone.

        Args:
            text: A string, or a flat sequence of token ids, of at most 10 million.
            candidates: Test only these payloads, which needs less text.

        Returns:
            The verdict, the best-certified payload, and a span for each marked stretch.

        Raises:
            InputError: `text` is of another type or too long, or `candidates` is empty.
            PayloadError: A candidate fits no key.
            VocabularyMismatchError: The ids can't be from the key's tokenizer.
        """
        searches = self._searches(candidates)
        readings = self._readings(text, searches)
        tests, most_pairs = [], 0
        for certifier, known in searches.items():
            for reading in readings[certifier]:
                reading_share = budget.key_share(len(self.keys)) * reading.share
                for window in windows(len(reading.weighted.units)):
                    rule = certifier.key.rules.contexts
                    pairs = pairs_in(reading.weighted, rule, window.start, window.stop)
                    if len(pairs.units):
                        share = reading_share * window.share
                        checked = certifier.check(pairs, share, window.list_size, known)
                        tests.append(WindowTest(reading, window, checked))
                        most_pairs = max(most_pairs, len(pairs.units))
        num_tokens = next(iter(readings.values()))[0].num_tokens
        spans = find_spans(tests, self.alpha)
        return conclude([test.checked for test in tests], self.alpha, most_pairs, num_tokens, spans)

    def pool(
        self, texts: Iterable[TextOrIds], *, candidates: Iterable[int] | None = None
    ) -> Detection:
        """Test replies that share a payload as one, where each is too short alone.

        Args:
            texts: The replies, each as `detect` takes it.
            candidates: Test only these payloads. Without them, and if the key has a nonce, one
                reply must be nearly decodable alone.

        Returns:
            A result that holds for at least one of the replies. It has no spans.
        """
        if isinstance(texts, str):
            raise InputError("`pool` takes a list of texts; use `detect` for one.")
        searches = self._searches(candidates)
        return pool((self._readings(text, searches) for text in texts), searches, self.alpha)

    def _searches(self, candidates: Iterable[int] | None) -> Searches:
        """The keys to try, each with the messages that it is limited to."""
        if candidates is None:
            return dict.fromkeys(self.certifiers)
        widest = max(self.keys, key=lambda key: key.payload_bits)
        payloads = sorted(set(map(widest.checked_payload, candidates)))
        last_payloads, searches = self._last_searches
        if payloads != last_payloads:  # a scan repeats its list
            searches = {
                certifier: messages_of(certifier.codebook, fitting)
                for certifier in self.certifiers
                if (fitting := [p for p in payloads if p >> certifier.key.payload_bits == 0])
                or certifier.key is widest
            }
            self._last_searches = payloads, searches
        return searches

    def _readings(
        self, text: TextOrIds, certifiers: Collection[Certifier]
    ) -> dict[Certifier, list[WeightedView]]:
        """Keys with one tokenizer share their readings."""
        vocabularies = {certifier.key.vocabulary for certifier in certifiers}
        read = {one: weighted_views(text, one, self.weight_sources) for one in vocabularies}
        return {certifier: read[certifier.key.vocabulary] for certifier in certifiers}
