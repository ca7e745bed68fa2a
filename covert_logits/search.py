"""Where in a long text to test, and where a certified message begins and ends."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .certify import LIST_SIZE, Certifier
from .compiled import Array, compiled
from .tails import energy
from .track import Pairs, Track, pairs_in

NARROWEST, WIDTHS = 96, 7
WINDOW_LIST_SIZE = 16
WHOLE_TEXT_SHARE = 0.6
# Log-likelihood ratios: what a span may lose to reach a text's end, and what a further one needs.
_SNAP, _FURTHER_SPAN = 4.0, 20.0


class Window(NamedTuple):
    start: int
    stop: int
    share: float
    list_size: int


class Segment(NamedTuple):
    start: int
    stop: int
    z: float
    scores: Array  # the weighted score of each unit


def windows(length: int) -> list[Window]:
    """The whole text, then windows of doubling widths. Each width gets an equal share."""
    widths = [w for i in range(WIDTHS) if (w := NARROWEST << i) <= length * 3 // 4]
    # A short text's seals are cheap to test, so a longer list takes about the same time.
    list_size = LIST_SIZE * min(4, max(1, 256 // max(length, 1)))
    found = [Window(0, length, WHOLE_TEXT_SHARE if widths else 1.0, list_size)]
    for width in widths:
        gaps = math.ceil((length - width) / (width // 3))
        share = (1 - WHOLE_TEXT_SHARE) / len(widths) / (gaps + 1)
        starts = (i * (length - width) // gaps for i in range(gaps + 1))
        found += [Window(start, start + width, share, WINDOW_LIST_SIZE) for start in starts]
    return found


def locate(certifier: Certifier, track: Track, message: Array, hits: list[Window]) -> list[Segment]:
    """The stretches that carry a message, near the windows that certified it."""
    length = len(track.units)
    narrow = [hit for hit in hits if hit.stop - hit.start < length] or hits
    regions: list[list[int]] = []
    for hit in sorted(narrow):
        start, stop = max(0, hit.start - NARROWEST), min(length, hit.stop + NARROWEST)
        if regions and start <= regions[-1][1]:
            regions[-1][1] = max(regions[-1][1], stop)
        else:
            regions.append([start, stop])
    return sorted(
        (
            segment
            for region in regions
            for segment in _segments(certifier, track, message, *region)
        ),
        key=lambda segment: segment.start,
    )


def _segments(
    certifier: Certifier, track: Track, message: Array, low: int, high: int
) -> Iterator[Segment]:
    context = int(certifier.widths[0])
    pending, needed = [(low, high)], 0.0
    while pending:
        low, high = pending.pop()
        start, stop = low, high
        # Text before a span can use up its contexts, so count again from where it seems to start.
        for _ in range(3):
            origin = max(low, start - 2 * context)
            pairs = pairs_in(track, origin, high, certifier.widths)
            scores = certifier.pair_scores(pairs, message) * pairs.weights
            before = start, stop
            start, stop, z = _best_stretch(pairs, scores, start, stop, origin, high)
            if (start, stop) == before:
                break
        if z <= 0 or z * z / 2 < needed:
            continue
        start = max(low, start - context)  # the first scored unit's context came with it
        per_unit = np.bincount(pairs.owners - low, scores, high - low)
        yield Segment(start, stop, z, per_unit[start - low : stop - low])
        pending += [(a, b) for a, b in ((low, start), (stop, high)) if b - a > 2 * context]
        needed = _FURTHER_SPAN


@compiled
def _best_stretch(
    pairs: Pairs, scores: Array, start: int, stop: int, low: int, high: int
) -> tuple[int, int, float]:
    """The likeliest marked stretch of [low, high), at the evidence rate seen in [start, stop)."""
    first, last = (
        int(np.searchsorted(pairs.owners, start)),
        int(np.searchsorted(pairs.owners, stop)),
    )
    if first == last:
        return start, stop, 0.0
    rate = max(scores[first:last].sum() / energy(pairs.weights[first:last]), 0.1)
    best, entry, since, running = -np.inf, _SNAP, 0, 0.0
    for i in range(len(scores)):
        running += rate * scores[i] - (rate * pairs.weights[i]) ** 2 / 2
        gain = entry + running + (_SNAP if i == len(scores) - 1 else 0.0)
        if gain > best:
            best, first, last = gain, since, i + 1
        if entry + running < 0:
            entry, since, running = 0.0, i + 1, 0.0
    z = scores[first:last].sum() / math.sqrt(energy(pairs.weights[first:last]))
    start = low if first == 0 else pairs.owners[first]
    return start, high if last == len(scores) else pairs.owners[last - 1] + 1, z
