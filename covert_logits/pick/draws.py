"""Systematic sampling from logits on the CPU.

DRAWS evenly spaced points with one random offset fall on the cumulative distribution. A token's
share of them is an unbiased estimate of its probability, and is off by less than 1 / DRAWS.
"""

import numpy as np
from numpy.typing import NDArray

from ..arrays import Counts, Reals, TokenIds
from ..compiled import compiled
from .state import DRAWS

BLOCK = 128
_NAN_RANK = 0x7FFFFFFF
_INFINITY_RANK = 0x7F800000
_NEGLIGIBLE = np.float32(-80)  # exp of less is near the smallest float32


@compiled
def draw(logits: Reals, offset: float, masses: Reals, tokens: TokenIds, counts: Counts) -> int:
    """Fill `tokens` and `counts` with the distinct tokens hit, and return how many there are.

    `masses` is scratch space as long as `logits`. NaN or infinite logits give no tokens.
    """
    blocks = -(-len(logits) // BLOCK)
    ranks = np.empty(blocks, np.int32)
    bits = logits.view(np.int32)
    for block in range(blocks):
        ranks[block] = _highest_rank(bits[block * BLOCK : (block + 1) * BLOCK])
    highest = ranks.max()
    if highest >= _INFINITY_RANK or highest <= ~_INFINITY_RANK:
        return 0
    top = _from_rank(highest)
    ends = np.empty(blocks)
    total = 0.0
    for block in range(blocks):
        if _from_rank(ranks[block]) - top > _NEGLIGIBLE:  # after top-k, few blocks are left
            part = slice(block * BLOCK, (block + 1) * BLOCK)
            total += float(_exponentials(logits[part], top, masses[part]))
        ends[block] = total

    spacing = total / DRAWS
    found = drawn = 0
    for block in range(blocks):
        limit = min(int(np.ceil(ends[block] / spacing - offset)), DRAWS)
        if ends[block] == total:
            limit = DRAWS
        if limit <= drawn:
            continue
        reached = ends[block - 1] if block else 0.0
        last = token = block * BLOCK
        stop = min(token + BLOCK, len(logits))
        while drawn < limit:
            point = (drawn + offset) * spacing
            # Rounding can leave a point just past the block; it goes to the last possible token.
            while reached <= point and token < stop:
                reached += masses[token]
                last = token if masses[token] > 0 else last
                token += 1
            if found == 0 or tokens[found - 1] != last:
                tokens[found], counts[found] = last, 0
                found += 1
            counts[found - 1] += 1
            drawn += 1
    return found


@compiled
def _highest_rank(bits: NDArray[np.int32]) -> int:
    """Floats compared as integers: unlike a float maximum, this vectorises and notices NaN."""
    highest = np.int32(-0x80000000)
    for i in range(len(bits)):
        size = np.int32(bits[i] & 0x7FFFFFFF)
        rank = np.int32(size ^ (bits[i] >> 31))
        highest = max(highest, np.int32(_NAN_RANK) if size > _INFINITY_RANK else rank)
    return int(highest)


@compiled
def _from_rank(rank: int) -> np.float32:
    return np.int32(rank ^ ((rank >> 31) & 0x7FFFFFFF)).view(np.float32)


@compiled
def _exponentials(logits: Reals, top: np.float32, out: Reals) -> np.float32:
    """exp(logits - top) and its sum. The C library's exp doesn't vectorise; this series does."""
    total = np.float32(0)
    for i in range(len(logits)):
        gap = logits[i] - top
        power = (gap if gap > _NEGLIGIBLE else _NEGLIGIBLE) * np.float32(1.4426950408889634)
        whole = np.floor(power + np.float32(0.5))
        rest = (power - whole) * np.float32(0.6931471805599453)
        series = np.float32(1 / 720) + rest * np.float32(1 / 5040)
        series = np.float32(1 / 24) + rest * (np.float32(1 / 120) + rest * series)
        series = np.float32(1 / 2) + rest * (np.float32(1 / 6) + rest * series)
        series = np.float32(1) + rest * (np.float32(1) + rest * series)
        mass = series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
        out[i] = mass if gap > _NEGLIGIBLE else np.float32(0)
        total += out[i]
    return total
