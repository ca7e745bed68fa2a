"""Weights that need no model: from a token's rarity, its place in a word, and repeats."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..arithmetic import SILENT, fold
from ..arrays import Flags, Indices, TokenIds, Units, Weights
from ..compiled import kernel
from ..format.vocabulary import Vocabulary
from . import budget
from .readings import TokenizedView
from .weights import WeightedUnits, WeightedView

REPEAT_HORIZON = 512
_WORD_BYTE = re.compile(rb"[A-Za-z0-9\x80-\xff]")


class Factors(NamedTuple):
    """Fitted to the evidence of unedited text from gpt2 and SmolLM2, on prompts apart from the
    benchmarks'. Rarity runs from 0 to 1, since tokenizers number their tokens from common to rare.
    """

    rarity: float
    rarity_squared: float
    punctuation: float
    list_number: float  # a digit that starts a line
    within_word: float
    word_goes_on: float
    after_rarity: float
    repeated: tuple[float, float, float]  # in turn, if the last 1, 2, 3 units were just seen
    after_repeated: tuple[float, float, float]  # likewise, for the unit that follows


# A key is always read with the factors that it was released with.
FACTORS = {
    1: Factors(1.8, 1.0, 0.65, 1.0, 0.55, 1.0, 1.0, (0.8, 0.7, 0.4), (1.0, 1.0, 1.0)),
    2: Factors(3.59, 0.37, 0.63, 0.11, 0.43, 1.34, 0.78, (0.81, 0.63, 0.3), (1.2, 1.23, 1.0)),
}


class PlainWeights:
    name = "plain"

    def weigh(self, texts: Sequence[Sequence[TokenizedView]]) -> list[list[WeightedView]]:
        return [
            [
                WeightedView(view, plain_units(view.vocabulary, view.ids), share)
                for view, share in zip(views, budget.view_shares(len(views)), strict=True)
            ]
            for views in texts
        ]


class TokenTraits(NamedTuple):
    weights: Weights
    starts_with_letter: Flags
    ends_with_letter: Flags
    next_factors: Weights  # for the unit that follows
    line_start_factors: Weights
    ends_line: Flags


@lru_cache(maxsize=8)
def token_traits(vocabulary: Vocabulary) -> TokenTraits:
    tokens, factors = [*vocabulary.tokens, b""], FACTORS[vocabulary.rule.version]
    rarity = np.log2(np.clip(np.arange(len(tokens)), 256, 65536) / 256) / 8
    wordy = np.array([_WORD_BYTE.search(token) is not None for token in tokens])
    digits = np.array([token.lstrip()[:1].isdigit() for token in tokens])
    weights = factors.rarity**rarity * factors.rarity_squared ** (rarity**2)
    weights *= np.where(wordy, 1, factors.punctuation)
    return TokenTraits(
        weights=weights.astype(np.float32),
        starts_with_letter=np.array([token[:1].isalpha() for token in tokens]),
        ends_with_letter=np.array([token[-1:].isalpha() for token in tokens]),
        next_factors=(factors.after_rarity**rarity).astype(np.float32),
        line_start_factors=np.where(digits, factors.list_number, 1).astype(np.float32),
        ends_line=np.array([b"\n" in token for token in tokens]),
    )


def plain_units(vocabulary: Vocabulary, ids: TokenIds) -> WeightedUnits:
    factors, traits = FACTORS[vocabulary.rule.version], token_traits(vocabulary)
    positions = (vocabulary.units[ids] != SILENT).nonzero()[0]
    units = vocabulary.units[spoken := ids[positions]]
    weights, within, goes_on = traits.weights[spoken], factors.within_word, factors.word_goes_on
    _by_neighbours(ids, positions, *traits[1:], within, goes_on, weights)
    latest = np.zeros((2, 16 * REPEAT_HORIZON), np.int64)
    _by_repeats(units, weights, factors.repeated, factors.after_repeated, latest)
    return WeightedUnits(positions, units, np.arange(len(units) + 1), units, weights)


@kernel
def _by_neighbours(
    ids: TokenIds,
    positions: Indices,
    starts_with_letter: Flags,
    ends_with_letter: Flags,
    next_factors: Weights,
    line_start_factors: Weights,
    ends_line: Flags,
    within_word: float,
    word_goes_on: float,
    weights: Weights,
) -> None:
    for i in range(len(positions)):
        at = positions[i]
        if at and starts_with_letter[ids[at]] and ends_with_letter[ids[at - 1]]:
            weights[i] *= within_word
        if at + 1 < len(ids) and ends_with_letter[ids[at]] and starts_with_letter[ids[at + 1]]:
            weights[i] *= word_goes_on
        if at == 0 or ends_line[ids[at - 1]]:
            weights[i] *= line_start_factors[ids[at]]
        if i:
            weights[i] *= next_factors[ids[positions[i - 1]]]


@kernel
def _by_repeats(
    units: Units,
    weights: Weights,
    repeated: tuple[float, ...],
    after: tuple[float, ...],
    latest: Indices,
) -> None:
    """`latest` is a hash table: in row 0 a gram, and in row 1 where it was last seen."""
    for i in range(len(units)):
        gram = 1
        for back in range(len(repeated) if i >= len(repeated) else i + 1):
            gram = fold(gram, units[i - back])
            slot = (gram >> 16) & (latest.shape[1] - 1)
            if latest[0, slot] == gram and i - latest[1, slot] <= REPEAT_HORIZON:
                weights[i] *= repeated[back]
                if i + 1 < len(units):
                    weights[i + 1] *= after[back]
            latest[0, slot], latest[1, slot] = gram, i
