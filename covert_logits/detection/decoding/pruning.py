"""Which of a list decoder's branches stay. Weights and keys are [group, bit, WIDTH]."""

import numpy as np

from ...arrays import Scores, Words
from ...compiled import subroutine
from ...vectors import (
    WIDTH,
    count,
    entry,
    greatest,
    lane_numbers,
    least,
    load,
    put,
    repeated,
    store,
    to_floats,
    total,
    viewed,
    where,
)

_ABOVE_ONE = 0x3F800001  # as a key


@subroutine
def prune(weights: Scores, live: int, list_size: int, keys: Words, kept: Words) -> int:
    """Keep the likeliest branches, as 2 * parent + bit, in that order. Returns how many.

    `keys` gets all their shares, as the bits of single floats, which sort like the floats.
    """
    vectors, sums = 2 * -(-live // WIDTH), repeated(0.0)
    for i in range(vectors):
        floor = where(lane_numbers() + (i >> 1) * WIDTH < live, repeated(1e-300), 0)
        finite = where(load(weights, i * WIDTH) < 1e300, load(weights, i * WIDTH), 1e300)
        store(weights, i * WIDTH, where(floor > 0, finite + floor, 0))
        sums += load(weights, i * WIDTH)
    scale = 1 / total(sums)
    for i in range(vectors):
        share = to_floats(load(weights, i * WIDTH) * scale, np.float32)
        store(keys, i * WIDTH, viewed(share, np.uint32))
    (low, ties), found = _cutoff(keys, live, list_size), 0
    for path in range(live):
        for bit in range(2):
            key = entry(keys, path + (path & -WIDTH) + bit * WIDTH)
            put(kept, found, 2 * path + bit)
            found, ties = found + (key >= low + (ties <= 0)), ties - (key == low)
    store(kept, found, entry(kept, found - 1))  # the last group's idle lanes
    return found


@subroutine
def _cutoff(keys: Words, live: int, list_size: int) -> tuple[int, int]:
    """The least key that stays, and how many with just that key do."""
    vectors, low, high = 2 * -(-live // WIDTH), 1, _ABOVE_ONE
    if live == list_size:  # every path's better branch reaches `low`, and no other passes `high`
        better, worse = repeated(np.uint32(high)), repeated(np.uint32(0))
        for i in range(vectors // 2):
            zero, one = load(keys, 2 * i * WIDTH), load(keys, (2 * i + 1) * WIDTH)
            zero, one = where(zero > one, zero, one), where(zero > one, one, zero)
            better, worse = where(zero < better, zero, better), where(one > worse, one, worse)
        low, high = least(where(better > 0, better, 1)), greatest(worse) + 1
    while 2 * live > list_size and high > low:
        middle, above = (low + high + 1) >> 1, 0
        for i in range(vectors):
            above += count(load(keys, i * WIDTH) >= middle)
        if above == list_size:
            return middle, list_size
        if above < list_size and middle == low + 1:
            return low, list_size - above
        low, high = (middle, high) if above > list_size else (low, middle)
    return low, list_size
