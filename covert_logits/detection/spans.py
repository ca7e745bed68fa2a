"""Where a certified message begins and ends."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Indices, Messages, Scores, Weights
from ..compiled import kernel
from ..format.message import Codebook
from . import budget
from .decoding.certify import CheckedMessages
from .decoding.scores import message_scores
from .decoding.tails import evidence_bits, log_tail
from .pairs import pairs_in
from .results import Span
from .verdict import p_value_of, payload_of
from .weights import WeightedUnits, WeightedView
from .windows import NARROWEST, Window

# Log-likelihood ratios: what a span may lose to reach a text's end, and what makes it worth looking
# for one more.
_SNAP, _FURTHER_SPAN = 4.0, 20.0
# Each span costs a pass over what is left, so a stretch with many is halved down to this length.
_MANY_SPANS, _LONGEST_CROWDED = 16, 2048


class WindowTest(NamedTuple):
    reading: WeightedView
    reading_share: float
    window: Window
    checked: CheckedMessages


class _Segment(NamedTuple):
    start: int
    stop: int
    z: float
    scores: Scores  # the weighted score of each unit
    variances: Scores


class _Found(NamedTuple):
    """A span, before it is placed in the input."""

    test: WindowTest
    segment: _Segment
    payload: int | None
    p_value: float


class SpanFinder:
    """For one input. A message is located again only when a later test certifies it better."""

    def __init__(self, alpha: float) -> None:
        self._alpha = alpha
        self._known: dict[tuple[Codebook, bytes], tuple[float, list[Span]]] = {}

    def add(self, tests: Sequence[WindowTest]) -> tuple[Span, ...]:
        """Take all the tests of some readings. Returns every span so far, in the input's order."""
        hits: dict[tuple[Codebook, bytes], list[tuple[float, WindowTest]]] = {}
        log_alpha = math.log(self._alpha)
        for test in tests:
            codebook, messages, log_ps, *_ = test.checked
            for i, log_p in enumerate(log_ps.tolist()):
                if log_p <= log_alpha:
                    hits.setdefault((codebook, messages[i].tobytes()), []).append((log_p, test))
        by_reading: dict[int, list[tuple[_Found, list[Span]]]] = {}
        for name, own in hits.items():
            log_p, best = min(own, key=lambda hit: hit[0])
            if name not in self._known or log_p < self._known[name][0]:
                self._known[name] = log_p, (spans := list[Span]())
                where = [test.window for _, test in own if test.reading is best.reading]
                for one in self._found(
                    best, np.frombuffer(name[1], np.uint32)[None].copy(), log_p, where
                ):
                    by_reading.setdefault(id(best.reading), []).append((one, spans))
        for entries in by_reading.values():
            for span, (_, spans) in zip(_placed([one for one, _ in entries]), entries, strict=True):
                spans.append(span)
        every = (span for _, spans in self._known.values() for span in spans)
        return tuple(sorted(every, key=lambda span: span.start))

    def _found(
        self, best: WindowTest, message: Messages, log_p: float, where: list[Window]
    ) -> Iterator[_Found]:
        codebook = best.checked.codebook
        payload = payload_of(codebook, message)
        segments = _locate(codebook, best.reading.weighted, message, where)
        for rank, segment in enumerate(sorted(segments, key=lambda segment: -segment.z)):
            p_value = p_value_of(log_p)
            if rank:
                p_value += _stretch_p_value(codebook, best, message, segment.start, segment.stop)
            if not rank or p_value <= self._alpha:
                yield _Found(best, segment, payload, p_value)


def _placed(found: Sequence[_Found]) -> Iterator[Span]:
    """All are in one reading, whose text is tokenized once for them."""
    (view, _, vocabulary), weighted, *_ = found[0].test.reading
    covered = np.zeros(len(weighted.units), np.bool_)
    for one in found:
        covered[one.segment.start : one.segment.stop] = True
    positions = weighted.positions[covered]
    if view is None:
        places = np.column_stack([positions, positions + 1])
    else:
        places = view.original(vocabulary.offsets(view.text, positions))
    for test, (start, _, z, scores, variances), payload, p_value in found:
        first = positions.searchsorted(weighted.positions[start])
        tokens = np.column_stack([places[first : first + len(scores)], scores])
        ends, key_id = (int(tokens[0, 0]), int(tokens[-1, 1])), test.checked.codebook.key.key_id
        yield Span(*ends, payload, p_value, evidence_bits(z), key_id, tokens, variances)


def _stretch_p_value(
    codebook: Codebook, test: WindowTest, message: Messages, start: int, stop: int
) -> float:
    """For a message that is certified elsewhere. Every stretch could have been chosen."""
    key, weighted = codebook.key, test.reading.weighted
    pairs = pairs_in(weighted, key.rules.contexts, start, stop)
    bits = key.code_bits + key.presence_bits + key.seal_bits
    score = float((message_scores(codebook, pairs, message) * pairs.weights).sum()) * math.sqrt(
        bits
    )
    share = test.reading_share * budget.stretch_share(len(weighted.units))
    return p_value_of(min(0.0, log_tail(score, pairs.weights, bits) - math.log(share)))


def _locate(
    codebook: Codebook, weighted: WeightedUnits, message: Messages, hits: list[Window]
) -> list[_Segment]:
    """The stretches that carry a message, near the windows that certified it."""
    length = len(weighted.units)
    narrow = [hit for hit in hits if hit.stop - hit.start < length] or hits
    regions: list[list[int]] = []
    for hit in sorted(narrow):
        start, stop = max(0, hit.start - NARROWEST), min(length, hit.stop + NARROWEST)
        if regions and start <= regions[-1][1]:
            regions[-1][1] = max(regions[-1][1], stop)
        else:
            regions.append([start, stop])
    return [one for region in regions for one in _segments(codebook, weighted, message, *region)]


def _segments(
    codebook: Codebook, weighted: WeightedUnits, message: Messages, low: int, high: int
) -> Iterator[_Segment]:
    rule = codebook.key.rules.contexts
    context = rule.widths[0]
    pending, needed = [(low, high, 0)], 0.0
    while pending:
        low, high, found = pending.pop()
        if found >= _MANY_SPANS and high - low > _LONGEST_CROWDED:
            pending += [(low, middle := (low + high) // 2, found), (middle, high, found)]
            continue
        start, stop = low, high
        # Text before a span can use up its contexts, so count again from where it seems to start.
        for _ in range(3):
            origin = max(low, start - 2 * context)
            pairs = pairs_in(weighted, rule, origin, high)
            scores = message_scores(codebook, pairs, message) * pairs.weights
            before = start, stop
            start, stop, z = _best_stretch(
                pairs.owners, pairs.weights, scores, start, stop, origin, high
            )
            if (start, stop) == before:
                break
        if z <= 0 or z * z / 2 < needed:
            continue
        start = max(low, start - context)  # the first scored unit's context came with it
        per_unit = (
            np.asarray(np.bincount(pairs.owners - low, values, high - low), np.float64)
            for values in (scores, pairs.weights**2)
        )
        yield _Segment(
            start, stop, z, *(sums[start - low : stop - low].copy() for sums in per_unit)
        )
        sides = (low, start), (stop, high)
        pending += [(a, b, found + 1) for a, b in sides if b - a > 2 * context]
        needed = _FURTHER_SPAN


@kernel
def _best_stretch(
    owners: Indices, weights: Weights, scores: Scores, start: int, stop: int, low: int, high: int
) -> tuple[int, int, float]:
    """The likeliest marked stretch of [low, high), at the evidence rate seen in [start, stop)."""
    total = squares = 0.0
    for i in range(len(scores)):
        if start <= owners[i] < stop:
            total, squares = total + scores[i], squares + weights[i] * weights[i]
    if squares == 0:
        return start, stop, 0.0
    rate = total / squares if total > 0.1 * squares else 0.1
    best, entry, since, total, squares = -np.inf, _SNAP, 0, 0.0, 0.0
    first, last, z = 0, 0, 0.0
    for i in range(len(scores)):
        total, squares = total + scores[i], squares + weights[i] * weights[i]
        running = entry + rate * total - rate * rate * squares / 2
        gain = running + (_SNAP if i == len(scores) - 1 else 0.0)
        if gain > best:
            best, first, last, z = gain, since, i + 1, total / math.sqrt(squares)
        if running < 0:
            entry, since, total, squares = 0.0, i + 1, 0.0, 0.0
    start = low if first == 0 else owners[first]
    return start, high if last == len(scores) else owners[last - 1] + 1, z
