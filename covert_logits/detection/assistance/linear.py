"""Weights from a model's probabilities, for text that is too weak without them."""

import math
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from ..arithmetic import SILENT
from ..arrays import Reals, TokenIds, Units, Weights
from ..format.vocabulary import Vocabulary
from .plain import plain_units
from .weights import WeightedUnits

# The model sees neither the prompt nor the sampling settings, so its surprise is capped.
MAX_WEIGHT, MAX_RIVAL_PROBABILITY, MIN_RIVAL_PROBABILITY = 1.7, 0.8, 0.02
LOOKAHEAD_DEPTH, LOOKAHEAD_WEIGHT = 3, 0.5


class Predictions(NamedTuple):
    """[positions, 1 + rivals]: the token in the text, then other likely tokens at its position."""

    tokens: TokenIds
    probabilities: Reals


class Assist(Protocol):
    def predict(self, ids: TokenIds, vocabulary: Vocabulary) -> Predictions:
        """Must not depend on the key's secret."""
        ...


def mean_score(probability: Reals) -> Reals:
    """The mean normal score of a unit that was picked with this probability."""
    return np.asarray(np.interp(np.log(np.maximum(probability, 1e-9)), *_mean_score_table()))


def unit_probabilities(units: Units, probabilities: Reals) -> Reals:
    """Each unit's probability given "not silent", on its first token in a row and 0 on the rest."""
    same = units[:, :, None] == units[:, None]
    first = same.argmax(2) == np.arange(units.shape[1])
    audible = 1 - (probabilities * (units == SILENT)).sum(1, keepdims=True)
    merged = (same * probabilities[:, None]).sum(2) / np.maximum(audible, 1e-9)
    return np.asarray(np.minimum(merged, 1) * (first & (units != SILENT)))


def choice_weights(probabilities: Reals, most: float = MAX_WEIGHT) -> Weights:
    """The mean score of the pick (column 0) and of its rivals, which lost for scoring low."""
    rivals = np.minimum(probabilities, MAX_RIVAL_PROBABILITY)
    weights = -rivals * mean_score(rivals) / (1 - rivals) * (rivals >= MIN_RIVAL_PROBABILITY)
    weights[:, 0] = np.minimum(mean_score(probabilities[:, 0]), most)
    return np.asarray(weights, np.float32)


class AssistedWeights:
    def __init__(self, assist: Assist) -> None:
        self._assist = assist

    def weigh(self, ids: TokenIds, vocabulary: Vocabulary) -> dict[str, WeightedUnits]:
        plain, table = plain_units(vocabulary, ids), vocabulary.units
        if not len(plain.units):
            return {}
        predictions = self._assist.predict(ids, vocabulary)
        units = table[np.minimum(predictions.tokens[plain.positions], len(table) - 1)]
        probabilities = unit_probabilities(units, predictions.probabilities[plain.positions])
        weights = choice_weights(probabilities)
        spread = _spread_forward(weights, probabilities)
        return {
            "assisted": _with_entries(plain, units, weights),
            "assisted for lookahead": _with_entries(plain, units, spread),
        }


def _with_entries(plain: WeightedUnits, units: Units, weights: Weights) -> WeightedUnits:
    kept = weights != 0
    first = np.concatenate([[0], kept.sum(1).cumsum()])
    return plain._replace(first=first, entry_units=units[kept], entry_weights=weights[kept])


def _spread_forward(weights: Weights, probabilities: Reals) -> Weights:
    """Lookahead shares a choice's score with the likely units of the positions that follow."""
    count, reached = len(weights), np.ones((len(weights), 1))
    later = np.pad(probabilities, [(0, LOOKAHEAD_DEPTH), (0, 0)])
    levels = []
    for depth in range(1, LOOKAHEAD_DEPTH + 1):
        paths = reached * later[depth:][:count] * (later[depth:][:count] >= MIN_RIVAL_PROBABILITY)
        levels.append(LOOKAHEAD_WEIGHT * paths)
        reached = paths[:, :1]
    own = weights / np.sqrt(1 + np.square(levels).sum((0, 2)))[:, None]
    spread = np.pad(own, [(0, LOOKAHEAD_DEPTH), (0, 0)])
    for depth, level in enumerate(levels, start=1):
        spread[depth:][:count] += own[:, :1] * level
    return np.asarray(spread[:count], np.float32)


@cache
def _mean_score_table() -> tuple[Reals, Reals]:
    """A pick with probability p scores like the largest of 1 / p standard normals."""
    scores = np.linspace(-7, 7, 561)
    below = np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in scores])
    log_p = np.linspace(-7, 0, 281)
    density = np.exp(-(scores**2) / 2) * below ** (np.exp(-log_p)[:, None] - 1)
    return log_p, ((density * scores).sum(1) / density.sum(1)).round(9)
