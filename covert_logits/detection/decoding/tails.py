"""Upper bounds on the chance of a score in text that has nothing to do with the bits scored."""

import math

import numpy as np

from ...arrays import Scores, Weights
from ...compiled import kernel

_BERRY_ESSEEN = 0.56  # Shevtsova (2010), for independent terms with different distributions


def energy(weights: Weights) -> float:
    """The variance of a weighted sum of fair signs."""
    return float(np.dot(doubles := weights.astype(np.float64), doubles))


@kernel
def log_tail(score: float, weights: Weights, bits: int) -> float:
    """Bound log P(S >= score), where S adds `bits` fair signs for each weight.

    Chernoff's bound drops the factor E[exp(-t (S - score)); S >= score] of the tilted law. Here
    that factor is computed for a normal law, plus twice the Berry-Esseen distance to one. On 60
    tokens the result is within about 15% of the true tail.
    """
    if score <= 0:
        return 0.0
    squares = log_moment = mean = variance = third = 0.0
    for i in range(len(weights)):
        squares += np.float64(weights[i]) * np.float64(weights[i])
    tilt = score / (bits * squares)
    for i in range(len(weights)):
        size = math.fabs(np.float64(weights[i]))
        lean = math.tanh(tilt * size)
        log_moment += bits * (tilt * size - math.log1p(lean))
        mean += bits * size * lean
        variance += bits * size * size * (1 - lean * lean)
        third += bits * size * size * size * (1 - lean * lean * lean * lean)
    chernoff = log_moment - tilt * score
    spread = math.sqrt(variance)
    z = (score - mean) / spread + tilt * spread
    if z <= 25:  # or erfc would underflow
        shift = tilt * (score - mean) + tilt * tilt * variance / 2
        normal = math.exp(shift) * math.erfc(z / math.sqrt(2)) / 2
        factor = normal + 2 * _BERRY_ESSEEN * third / (variance * spread)
        chernoff += math.log(factor) if factor < 1 else 0.0
    return chernoff if chernoff < 0 else 0.0


def evidence_bits(z: float) -> float:
    return max(z, 0.0) ** 2 / (2 * math.log(2))


def z_of(evidence_bits: float) -> float:
    return math.sqrt(2 * math.log(2) * evidence_bits)


def log_sum(logs: Scores) -> Scores:
    """Over the last axis."""
    top = logs.max(-1, keepdims=True)
    return np.asarray(top[..., 0] + np.log(np.exp(logs - top).sum(-1)))
