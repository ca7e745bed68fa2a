"""Agreement counts as the lookahead rule saw them, for the likelihood ratio.

Each candidate's direction is rotated onto its own pair. Rotations keep independent normals so, but
not binomials. So a seal count is first spread into an exact normal, by a uniform that nothing else
uses, and afterwards cut back into a count. For a message that wasn't embedded, the new seal counts
are then independent binomials like the old, whatever the directions are.
"""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from ...arithmetic import BLOCK_WORDS
from ...arrays import CipherKey, Contexts, Counts, Scores, Units
from ...compiled import compiled
from ...format.prf import LANES, new_tile, pair_blocks
from ..assistance.directions import Directions, rotate
from ..pairs import Pairs

_NEWTON_STEPS = 4


class Unmixing:
    def __init__(
        self, pairs: Pairs, directions: Directions, pattern_bits: int, seal_bits: int
    ) -> None:
        self._pairs, self._directions = pairs, directions
        self._pattern_bits, self._seal_bits = pattern_bits, seal_bits

    def code_counts(self, counts: Counts) -> Counts:
        middle = self._pattern_bits / 2
        turned = rotate(counts.astype(np.float64) - middle, *self._directions)
        return np.asarray(np.rint(turned + middle).clip(0, self._pattern_bits), np.int32)

    def seal_counts(self, counts: Counts, seal_key: CipherKey) -> Counts:
        unused_block = self._seal_bits // (32 * BLOCK_WORDS) + 1
        uniforms = _uniforms(seal_key, unused_block, self._pairs.contexts, self._pairs.units)
        below, edges = _cells(self._seal_bits)
        turned = rotate(_normals(counts, uniforms, below, edges), *self._directions)
        return np.searchsorted(edges[1:-1], turned).astype(np.int32)


@compiled
def _uniforms(key: CipherKey, block: int, contexts: Contexts, units: Units) -> Scores:
    tile, found = new_tile(), np.empty(len(units))
    for first in range(0, len(units), LANES):
        pair_blocks(tile, key, block, contexts[first : first + LANES], units[first : first + LANES])
        for i in range(min(LANES, len(units) - first)):
            found[first + i] = (tile[i] + 0.5) / 2.0**32
    return found


@compiled
def _normals(counts: Counts, uniforms: Scores, below: Scores, edges: Scores) -> Scores:
    """The normal quantile of each count's tail. Only lower tails are precise, so it mirrors."""
    bits, found = len(edges) - 2, np.empty(len(counts))
    for i in range(len(counts)):
        count = min(counts[i], bits - counts[i])
        tail = below[count] + uniforms[i] * (below[count + 1] - below[count])
        score = edges[count + 1]
        for _ in range(_NEWTON_STEPS):  # on the log of the tail, which is nearly straight
            reached = math.erfc(-score / math.sqrt(2)) / 2
            density = math.exp(-score * score / 2) / math.sqrt(2 * math.pi)
            score -= math.log(reached / tail) * reached / density
        found[i] = score if count == counts[i] else -score
    return found


@lru_cache(maxsize=4)
def _cells(bits: int) -> tuple[Scores, Scores]:
    """For each count, and one past the last: the chance of fewer, and that chance's quantile."""
    chances = [math.comb(bits, count) / (1 << bits) for count in range(bits + 1)]
    below = np.append(0, np.cumsum(chances)).clip(min=1e-290)
    lower = [NormalDist().inv_cdf(chance) for chance in below[: bits // 2 + 1]]
    return below, np.array([*lower, *(-edge for edge in reversed(lower))])
