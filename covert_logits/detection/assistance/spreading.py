"""Linear weights for text made with lookahead, which spreads a choice's score over later pairs."""

from functools import lru_cache

import numpy as np

from ...arrays import Indices, Reals, Scores, TokenIds, Units, Weights
from ...compiled import compiled
from ...format.vocabulary import Vocabulary
from ...lookahead import weights as rule
from ..plain import FACTORS, token_traits
from .alignment import Choices
from .directions import directions_of

# Overlapping directions lower each other's means, but less than a misjudged one suggests.
_OVERLAP = 0.6


def worths_of(vocabulary: Vocabulary, ids: TokenIds, positions: Indices, units: Units) -> Reals:
    """[2, positions, choices]: the rule's worth of each as a candidate, and as a continuation."""
    traits, (known, tokens) = token_traits(vocabulary), _commonest_tokens(vocabulary)
    worths = traits.weights[tokens[np.searchsorted(known, units).clip(max=len(known) - 1)]]
    worths[:, 0] = traits.weights[ids[positions]]
    within = traits.starts_with_letter[ids[positions]] & traits.ends_with_letter[ids[positions - 1]]
    factors = np.where(within, FACTORS[vocabulary.rule.version].within_word, 1.0)
    return np.stack([worths, worths * factors[:, None]])


def spread(weights: Weights, choices: Choices, worths: Reals, depth: int) -> Weights:
    """Each pair's mean score after lookahead, given `weights`, its mean score without."""
    count, width = weights.shape
    owners, flat = np.arange(count).repeat(width), worths.reshape(2, -1)
    entries, parts = directions_of(owners, choices.probabilities.ravel(), flat, depth)
    # A rival's continuation is unknown. It is taken to weigh what the winners' do on average.
    squares = worths[0] ** (2 * rule.WORTH_POWER)
    later, chose = (parts[:, 0] ** -2 - 1) * squares[:, 0], np.abs(weights[:, 1:]).sum(1) + 1e-9
    means = weights / np.sqrt(1 + np.average(later, weights=chose) / squares)
    _spread_back(means.reshape(-1), weights[:, 0].astype(float), entries, parts)
    return np.asarray(means, np.float32)


@compiled
def _spread_back(means: Scores, scores: Scores, entries: Indices, parts: Scores) -> None:
    """Undo the rule's steps, last to first: each direction gets back the score that it won with."""
    for i in range(len(scores) - 1, -1, -1):
        means[entries[i, 0]], missing = 0.0, scores[i]
        for j in range(1, entries.shape[1]):
            missing -= _OVERLAP * parts[i, j] * means[entries[i, j]]
        for j in range(entries.shape[1]):
            means[entries[i, j]] += parts[i, j] * missing


@lru_cache(maxsize=8)
def _commonest_tokens(vocabulary: Vocabulary) -> tuple[Units, TokenIds]:
    """The units in order, and for each the first token that says it."""
    return np.unique(vocabulary.units, return_index=True)
