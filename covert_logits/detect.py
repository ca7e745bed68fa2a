"""Read payloads back from text. The error budget is divided over everything that is tried."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .assisted import Assist, assisted_tracks
from .certify import Certifier, Known, Outcome
from .compiled import Array
from .errors import CovertLogitsError, InputError
from .key import Key
from .message import Mark
from .pooling import likely_payloads, pooled_test, without_repeats
from .results import Detection, Receipt, Span
from .search import Window, locate, windows
from .tails import evidence_bits
from .track import Pairs, Track, pairs_in, plain_track
from .units import Vocabulary
from .verdict import DEFAULT_ALPHA, checked_alpha, conclude, p_value_of, payload_of
from .views import View, views

MAX_LENGTH = 10_000_000  # characters or token ids
AS_GIVEN_SHARE = 0.8
ASSISTED_SHARES = (0.5, 0.25, 0.25)  # plain, assisted, assisted for lookahead

Text = str | Sequence[int] | Any


class _Reading(NamedTuple):
    """One way to read the input: a key, a view and a weighting."""

    certifier: Certifier
    view: View | None
    track: Track
    share: float
    num_tokens: int


class _Trial(NamedTuple):
    reading: _Reading
    window: Window
    outcome: Outcome


class Detector:
    """Reports a payload that wasn't embedded, or a mark in unmarked text, with chance <= alpha."""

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
        self._assist = assist
        self._certifiers = [Certifier(one) for one in self.keys]
        self._last_known: tuple[list[int] | None, dict[Certifier, Known | None]] = None, {}

    def detect(self, text: Text, *, candidates: Iterable[int] | None = None) -> Detection:
        """Search a text or its token ids. `candidates` limits the search to known payloads."""
        known = self._known(candidates)
        readings = list(self._readings(text, known))
        trials, most_pairs = [], 0
        for reading in readings:
            certifier = reading.certifier
            for window in windows(len(reading.track.units)):
                pairs = pairs_in(reading.track, window.start, window.stop, certifier.widths)
                if len(pairs.units):
                    share = reading.share * window.share
                    outcome = certifier.test(pairs, share, window.list_size, known[certifier])
                    trials.append(_Trial(reading, window, outcome))
                    most_pairs = max(most_pairs, len(pairs.units))
        tests = [(trial.reading.certifier, trial.outcome) for trial in trials]
        return conclude(tests, self.alpha, most_pairs, readings[0].num_tokens, self._spans(trials))

    def pool(self, texts: Iterable[Text], *, candidates: Iterable[int] | None = None) -> Detection:
        """Test replies that share a payload as one. A result holds for at least one of them."""
        if isinstance(texts, str):
            raise InputError("`pool` takes a list of texts; use `detect` for one.")
        known = self._known(candidates)
        replies: dict[Certifier, list[_Reading]] = {certifier: [] for certifier in known}
        for text in texts:
            readings = list(self._readings(text, known))
            for certifier, chosen in replies.items():
                own = (reading for reading in readings if reading.certifier is certifier)
                chosen.append(min(own, key=_pooling_order))
        tests, most_pairs = [], 0
        for certifier, chosen in replies.items():
            parts = without_repeats([_all_pairs(certifier, reading.track) for reading in chosen])
            if not parts:
                continue
            together = Pairs(*map(np.concatenate, zip(*parts, strict=True)))
            most_pairs = max(most_pairs, len(together.units))
            by_nonce = 0 < certifier.key.nonce_bits <= 16
            share = 1 / len(known) / (1 + by_nonce)
            outcome = certifier.test(together, share, known=known[certifier])
            tests.append((certifier, outcome))
            if by_nonce:
                tried = known[certifier] or certifier.known(likely_payloads(certifier, parts))
                message, log_p = pooled_test(certifier, parts, tried)
                log_ps = np.array([min(0.0, log_p - math.log(share))])
                tests.append((certifier, Outcome(message, log_ps, math.sqrt(-2 * log_p), 0.0)))
        num_tokens = sum(reading.num_tokens for reading in next(iter(replies.values())))
        return conclude(tests, self.alpha, most_pairs, num_tokens, ())

    def evidence_bits(self, text: Text, mark: Mark) -> float:
        """The evidence for a known message in the whole text, by the best reading."""
        readings = self._readings(text, self._certifiers[:1])
        message = mark.message(self._certifiers[0].codebook)
        return evidence_bits(
            max(r.certifier.z(_all_pairs(r.certifier, r.track), message) for r in readings)
        )

    def receipt(self, ids: Sequence[int], mark: Mark | None) -> Receipt:
        """What a reader of a response's text will find, given the mark that it was made with."""
        if mark is None:
            return Receipt(None, len(ids), 0.0, will_decode=False)
        text = self.keys[0].vocabulary.decode(ids)
        found = self.detect(text)
        decodes = found.payload == mark.payload if self.keys[0].payload_bits else found.is_marked
        return Receipt(mark.payload, len(ids), self.evidence_bits(text, mark), decodes)

    def _known(self, candidates: Iterable[int] | None) -> dict[Certifier, Known | None]:
        if candidates is None:
            return dict.fromkeys(self._certifiers)
        widest = max(self.keys, key=lambda key: key.payload_bits)
        payloads = sorted(set(map(widest.checked_payload, candidates)))
        last_payloads, known = self._last_known
        if payloads != last_payloads:  # a scan repeats its list
            known = {
                certifier: certifier.known(fitting)
                for certifier in self._certifiers
                if (fitting := [p for p in payloads if p >> certifier.key.payload_bits == 0])
                or certifier.key is widest
            }
            self._last_known = payloads, known
        return known

    def _readings(self, text: Text, certifiers: Iterable[Certifier]) -> Iterator[_Reading]:
        if not hasattr(text, "__len__") or isinstance(text, bytes | bytearray):
            raise InputError(f"Pass a str or a sequence of token ids, not {type(text).__name__}.")
        if len(text) > MAX_LENGTH:
            raise InputError(f"The text is longer than {MAX_LENGTH:,}; split it into parts.")
        read: dict[Vocabulary, list[tuple[View | None, Track, float, int]]] = {}
        for certifier in certifiers:
            vocabulary = certifier.key.vocabulary
            if vocabulary not in read:
                read[vocabulary] = list(self._tracks(text, vocabulary))
            for view, track, share, num_tokens in read[vocabulary]:
                yield _Reading(certifier, view, track, share / len(self.keys), num_tokens)

    def _tracks(
        self, text: Text, vocabulary: Vocabulary
    ) -> Iterator[tuple[View | None, Track, float, int]]:
        found: Sequence[View | None] = views(text, vocabulary) if isinstance(text, str) else [None]
        for index, view in enumerate(found):
            share = (1 - AS_GIVEN_SHARE) / (len(found) - 1) if index else AS_GIVEN_SHARE
            share = share if len(found) > 1 else 1.0
            ids = vocabulary.checked_ids(text) if view is None else vocabulary.encode(view.text)
            plain = plain_track(vocabulary, ids)
            if self._assist is None or not len(plain.units):
                yield view, plain, share, len(ids)
                continue
            predictions = self._assist.predict(ids, vocabulary)
            tracks = [plain, *assisted_tracks(plain, vocabulary.units, predictions)]
            for track, part in zip(tracks, ASSISTED_SHARES, strict=True):
                yield view, track, share * part, len(ids)

    def _spans(self, trials: list[_Trial]) -> tuple[Span, ...]:
        hits: dict[tuple[Certifier, bytes], list[tuple[float, _Trial]]] = {}
        log_alpha = math.log(self.alpha)
        for trial in trials:
            for i in (trial.outcome.log_p <= log_alpha).nonzero()[0]:
                name = trial.reading.certifier, trial.outcome.messages[i].tobytes()
                hits.setdefault(name, []).append((trial.outcome.log_p[i], trial))
        spans: list[Span] = []
        places: dict[int, Array] = {}
        for (certifier, packed), found in hits.items():
            log_p, best = min(found, key=lambda hit: hit[0])
            reading, message = best.reading, np.frombuffer(packed, np.uint32)[None].copy()
            if id(reading) not in places:
                places[id(reading)] = _unit_places(reading)
            where = [trial.window for _, trial in found if trial.reading is reading]
            payload = payload_of(certifier, message)
            for start, stop, z, scores in locate(certifier, reading.track, message, where):
                tokens = np.column_stack([places[id(reading)][start:stop], scores])
                ends = int(tokens[0, 0]), int(tokens[-1, 1])
                key_id = certifier.key.key_id
                spans.append(
                    Span(*ends, payload, p_value_of(log_p), evidence_bits(z), key_id, tokens)
                )
        return tuple(sorted(spans, key=lambda span: span.start))


def _pooling_order(reading: _Reading) -> tuple[int, int]:
    """Damage splits tokens, so the view with the fewest comes first; then the assisted weights."""
    return len(reading.track.units), -len(reading.track.entry_units)


def _all_pairs(certifier: Certifier, track: Track) -> Pairs:
    return pairs_in(track, 0, len(track.units), certifier.widths)


def _unit_places(reading: _Reading) -> Array:
    """[units, 2]: where each unit starts and ends in the input."""
    positions = reading.track.positions
    if reading.view is None:
        return np.column_stack([positions, positions + 1])
    offsets = reading.certifier.key.vocabulary.offsets(reading.view.text)
    return reading.view.original(offsets[positions])
