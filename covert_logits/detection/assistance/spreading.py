"""Linear weights for text made with lookahead, which spreads a choice's score over later pairs."""

from functools import lru_cache

import numpy as np

from ...arrays import Indices, Reals, TokenIds, Units, Weights
from ...format.vocabulary import Vocabulary
from ...lookahead import weights as rule
from ..plain import FACTORS, token_traits
from .alignment import Choices
from .directions import directions_of, unrotated

# A guessed direction is often wrong in part, so it is followed less far than the rule would.
_CAUTION = 0.75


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
    directions = directions_of(owners, choices.probabilities.ravel(), flat, depth, _CAUTION)
    # A rival's continuation is unknown. It is taken to weigh what the winners' do on average.
    squares, chose = worths[0] ** (2 * rule.WORTH_POWER), np.abs(weights[:, 1:]).sum(1) + 1e-9
    later = np.average((directions.weights[:, 0] ** -2 - 1) * squares[:, 0], weights=chose)
    means = weights / np.sqrt(1 + later / squares)
    means[:, 0] = weights[:, 0]
    return unrotated(means.ravel(), directions).reshape(count, width).astype(np.float32)


@lru_cache(maxsize=8)
def _commonest_tokens(vocabulary: Vocabulary) -> tuple[Units, TokenIds]:
    """The units in order, and for each the first token that says it."""
    return np.unique(vocabulary.units, return_index=True)
