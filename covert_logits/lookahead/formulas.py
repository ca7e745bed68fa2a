"""The rule's real arithmetic, which numba and Triton both compile from this one definition.

So only operators and these four functions appear here. `Any` is a float or a tensor of floats.
"""

from math import erf, exp, log, sqrt
from typing import Any

from .weights import CONTINUATION_WEIGHT, MIN_PROBABILITY, PROBABILITY_POWER


def continuation_weight(chance: Any) -> Any:
    """Of a pair that follows the candidate with this chance, where the candidate's own has 1."""
    weight = exp(log(chance + 1e-30) * PROBABILITY_POWER) * CONTINUATION_WEIGHT
    return weight * (chance >= MIN_PROBABILITY)


def rotated(score: Any, weight: Any, own_score: Any, own_weight: Any, z: Any) -> Any:
    """A later pair's score, after the rotation that makes z = w . g the candidate's own."""
    return score - weight * (z + own_score) / (1 + own_weight)


def upper_tail(score: Any) -> Any:
    return (1 - erf(score * 0.7071067811865476)) / 2


def normal_score(tail: Any) -> Any:
    """The inverse of `upper_tail`: Abramowitz and Stegun's 26.2.22, then one of Halley's steps."""
    side = 1 - 2.0 * (tail > 0.5)
    nearer = 0.5 - side * (0.5 - tail) + 1e-15
    root = sqrt(-2 * log(nearer))
    score = root - (2.30753 + 0.27061 * root) / (1 + root * (0.99229 + 0.04481 * root))
    step = (upper_tail(score) - nearer) * exp(score * score / 2) * 2.5066282746310002
    return side * (score + step / (1 - score * step / 2))
