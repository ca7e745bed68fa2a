"""Linear weights from probabilities: each pair counts as much as it is expected to score."""

import math
from functools import cache

import numpy as np

from ...arrays import Reals, Weights

# A model that doesn't see the prompt is often wrong to be surprised, so the weights are capped.
MAX_WEIGHT, MAX_RIVAL_PROBABILITY, MIN_RIVAL_PROBABILITY = 1.7, 0.8, 0.02


def mean_score(probability: Reals) -> Reals:
    """The mean normal score of a unit that was picked with this probability."""
    return np.asarray(np.interp(np.log(np.maximum(probability, 1e-9)), *_mean_score_table()))


def choice_weights(probabilities: Reals, most: float = MAX_WEIGHT) -> Weights:
    """The mean score of the pick (column 0) and of its rivals, which lost for scoring low."""
    rivals = np.minimum(probabilities, MAX_RIVAL_PROBABILITY)
    weights = -rivals * mean_score(rivals) / (1 - rivals) * (rivals >= MIN_RIVAL_PROBABILITY)
    weights[:, 0] = np.minimum(mean_score(probabilities[:, 0]), most)
    return np.asarray(weights, np.float32)


@cache
def _mean_score_table() -> tuple[Reals, Reals]:
    """A pick with probability p scores like the largest of 1 / p standard normals."""
    scores = np.linspace(-7, 7, 561)
    below = np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in scores])
    log_p = np.linspace(-7, 0, 281)
    density = np.exp(-(scores**2) / 2) * below ** (np.exp(-log_p)[:, None] - 1)
    return log_p, ((density * scores).sum(1) / density.sum(1)).round(9)
