"""Where a certified message begins and ends."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Indices, Messages, Scores, Weights
from ..compiled import compiled
from ..format.message import Codebook
from . import budget
from .decoding.certify import CheckedMessages
from .decoding.scores import message_scores
from .decoding.tails import energy, evidence_bits, log_tail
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


def find_spans(tests: Sequence[WindowTest], alpha: float) -> tuple[Span, ...]:
    """The spans of every message that some test certified, in the input's order."""
    hits: dict[tuple[Codebook, bytes], list[tuple[float, WindowTest]]] = {}
    for test in tests:
        if test.checked.least_log_p > math.log(alpha):
            continue
        codebook, messages, log_ps, *_ = test.checked
        for i in (log_ps <= math.log(alpha)).nonzero()[0]:
            hits.setdefault((codebook, messages[i].tobytes()), []).append((log_ps[i], test))
    spans: list[Span] = []
    places: dict[int, Indices] = {}
    for (codebook, packed), found in hits.items():
        log_p, best = min(found, key=lambda hit: hit[0])
        reading, message = best.reading, np.frombuffer(packed, np.uint32)[None].copy()
        if id(reading) not in places:
            places[id(reading)] = _unit_places(reading)
        where = [test.window for _, test in found if test.reading is reading]
        payload, key_id = payload_of(codebook, message), codebook.key.key_id
        segments = _locate(codebook, reading.weighted, message, where)
        ranked = sorted(segments, key=lambda segment: -segment.z)
        for rank, (start, stop, z, scores, variances) in enumerate(ranked):
            p_value = p_value_of(log_p)
            if rank:
                p_value += _stretch_p_value(codebook, best, message, start, stop)
                if p_value > alpha:
                    continue
            tokens = np.column_stack([places[id(reading)][start:stop], scores])
            ends = int(tokens[0, 0]), int(tokens[-1, 1])
            spans.append(Span(*ends, payload, p_value, evidence_bits(z), key_id, tokens, variances))
    return tuple(sorted(spans, key=lambda span: span.start))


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


def _unit_places(reading: WeightedView) -> Indices:
    """[units, 2]: where each unit starts and ends in the input."""
    positions, (view, _, vocabulary) = reading.weighted.positions, reading.tokenized
    if view is None:
        return np.column_stack([positions, positions + 1])
    return view.original(vocabulary.offsets(view.text)[positions])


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


@compiled
def _best_stretch(
    owners: Indices, weights: Weights, scores: Scores, start: int, stop: int, low: int, high: int
) -> tuple[int, int, float]:
    """The likeliest marked stretch of [low, high), at the evidence rate seen in [start, stop)."""
    first, last = (
        int(np.searchsorted(owners, start)),
        int(np.searchsorted(owners, stop)),
    )
    if first == last:
        return start, stop, 0.0
    rate = max(scores[first:last].sum() / energy(weights[first:last]), 0.1)
    best, entry, since, running = -np.inf, _SNAP, 0, 0.0
    for i in range(len(scores)):
        running += rate * scores[i] - (rate * weights[i]) ** 2 / 2
        gain = entry + running + (_SNAP if i == len(scores) - 1 else 0.0)
        if gain > best:
            best, first, last = gain, since, i + 1
        if entry + running < 0:
            entry, since, running = 0.0, i + 1, 0.0
    z = scores[first:last].sum() / math.sqrt(energy(weights[first:last]))
    start = low if first == 0 else owners[first]
    return start, high if last == len(scores) else owners[last - 1] + 1, z
