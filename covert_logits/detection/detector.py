"""Read payloads back from text."""

from collections.abc import Iterable, Mapping

from ..errors import CovertLogitsError, InputError
from ..format import words
from ..format.key import Key
from .advice import Tried, with_advice
from .assistance.protocol import Assist, Prompt, as_messages
from .assistance.source import AssistedWeights
from .decoding.certify import Certifier
from .decoding.shortlist import Shortlist
from .plain import PlainWeights
from .pooling import pool
from .readings import TextOrIds
from .results import Detection
from .search import InputSearch, Searches, search_all
from .verdict import DEFAULT_ALPHA, checked_alpha
from .weights import WeightSource


class Detector:
    """Finds payloads in text.

    Args:
        key: A `Key`, or several to try as a ring.
        alpha: The most that the chance of a wrong payload, or of a mark in unmarked text, may be.
            It holds for each text, with every key, repair and window counted.
        assist: A model's view of the text: a `ServerAssist`, or `covert_logits_hf.ModelAssist`.
            Ordinary chat answers need one. It can't raise the chance of an error, and is asked
            only about texts that the key alone doesn't explain.
        issued: By key id, the numbers that a ledger gave out, from `examine.issued`. They need
            less evidence, and any other payload is still found.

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
        issued: Mapping[str, Shortlist] | None = None,
    ) -> None:
        self.keys = checked_ring(key)
        self.alpha = checked_alpha(alpha)
        self.certifiers = [Certifier(one) for one in self.keys]
        if assist is not None and not hasattr(assist, "predict"):
            raise CovertLogitsError("`assist` takes a ServerAssist(url) or a ModelAssist(model).")
        self._assist, self._has_ledger = assist, issued is not None
        self._open: Searches = {c: (issued or {}).get(c.key.key_id) for c in self.certifiers}
        self._limited: tuple[tuple[int, ...] | None, Searches] = None, {}

    def detect(
        self,
        text: TextOrIds,
        *,
        candidates: Iterable[int] | None = None,
        prompt: Prompt | None = None,
    ) -> Detection:
        """Search one text, whole and in windows, as given and with ordinary damage undone.

        Args:
            text: A string, or a flat sequence of token ids, of at most 10 million.
            candidates: Test only these payloads, which needs less text. Choose them without
                looking at this key's scores for this text.
            prompt: What the text answered: a question, or a list of chat messages. It needs
                `assist`. A wrong one costs little.

        Returns:
            The verdict, the best-certified payload, and a span for each marked stretch.

        Raises:
            InputError: `text` is of another type or too long, or `candidates` is empty.
            PayloadError: A candidate fits no key.
            VocabularyMismatchError: The ids can't be from the key's tokenizer.
            AssistError: The assistant failed.
        """
        (found,) = self.detect_each([text], candidates=candidates, prompt=prompt)
        if isinstance(found, CovertLogitsError):
            raise found
        return found

    def detect_each(
        self,
        texts: Iterable[TextOrIds],
        *,
        candidates: Iterable[int] | None = None,
        prompt: Prompt | None = None,
    ) -> list[Detection | CovertLogitsError]:
        """Like `detect` for each text, with the assistant run on them together.

        A text that can't be searched gets its error in place of a result.
        """
        searches, sources = self._searches(candidates), self.weight_sources(prompt)
        inputs: list[InputSearch | CovertLogitsError] = []
        for text in _listed(texts, "detect_each"):
            try:
                inputs.append(InputSearch(text, searches, self.alpha))
            except CovertLogitsError as error:
                inputs.append(error)
        search_all([one for one in inputs if isinstance(one, InputSearch)], sources, len(self.keys))
        tried = self._tried(candidates, prompt)
        return [with_advice(i.result(), tried) if isinstance(i, InputSearch) else i for i in inputs]

    def pool(
        self,
        texts: Iterable[TextOrIds],
        *,
        candidates: Iterable[int] | None = None,
        prompt: Prompt | None = None,
    ) -> Detection:
        """Test replies that share a payload as one, where each is too short alone.

        Args:
            texts: The replies, each as `detect` takes it.
            candidates: Test only these payloads. Without them, and if the key has a nonce, one
                reply must be nearly decodable alone.
            prompt: As for `detect`, if all the replies answered the same one.

        Returns:
            A result that holds for at least one of the replies. It has no spans.
        """
        searches, sources = self._searches(candidates), self.weight_sources(prompt)
        replies = [InputSearch(text, searches, self.alpha) for text in _listed(texts, "pool")]
        tried = self._tried(candidates, prompt)._replace(pooling=True)
        return with_advice(pool(replies, sources, searches, self.alpha), tried)

    def weight_sources(self, prompt: Prompt | None = None) -> list[WeightSource]:
        """The sources that a search goes through, until one explains the text."""
        if self._assist is None:
            if prompt is not None:
                raise InputError("Only an assistant can use a prompt; pass `assist` or --assist.")
            return [PlainWeights()]
        prompts = [None] if prompt is None else [as_messages(prompt), None]
        return [PlainWeights(), *(AssistedWeights(self._assist, self.keys, p) for p in prompts)]

    def _tried(self, candidates: Iterable[int] | None, prompt: Prompt | None) -> Tried:
        given = (
            self._assist is not None,
            prompt is not None,
            self._has_ledger,
            candidates is not None,
        )
        lookahead = self._assist is not None and self._assist.settings.lookahead is not None
        can_pool = not all(key.unique_payloads for key in self.keys)
        return Tried(*given, lookahead=lookahead, can_pool=can_pool)

    def _searches(self, candidates: Iterable[int] | None) -> Searches:
        """The keys to try, each with its shortlist."""
        if candidates is None:
            return self._open
        given, (last, searches) = tuple(candidates), self._limited
        if given is last or given == last:  # a scan repeats its list
            return searches
        widest = max(self.keys, key=lambda key: key.payload_bits)
        payloads = sorted(set(map(widest.checked_payload, given)))
        if not payloads:
            raise InputError("`candidates` is empty. Leave it out to decode any payload.")
        searches = {
            certifier: Shortlist.of(
                certifier.codebook,
                words.from_integers(fitting, certifier.key.message_bits),
                exclusive=True,
            )
            for certifier in self.certifiers
            if (fitting := [p for p in payloads if p >> certifier.key.payload_bits == 0])
        }
        self._limited = given, searches
        return searches


def checked_ring(key: Key | Iterable[Key]) -> tuple[Key, ...]:
    keys = list(key) if isinstance(key, Iterable) else [key]
    if not keys or not all(isinstance(one, Key) for one in keys):
        raise CovertLogitsError("Pass a Key or a list of them; `Key.load(path)` reads one.")
    return tuple(dict.fromkeys(keys))


def _listed(texts: Iterable[TextOrIds], call: str) -> Iterable[TextOrIds]:
    if isinstance(texts, str):
        raise InputError(f"`{call}` takes a list of texts; use `detect` for one.")
    return texts
