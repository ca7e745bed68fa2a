"""Weights that need no model: from a token's rarity, its place in a word, and repeats."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..arithmetic import SILENT, fold
from ..arrays import Flags, TokenIds, Units, Weights
from ..compiled import compiled
from ..format.vocabulary import Vocabulary
from .weights import WeightedUnits

# Factors fitted to the evidence of single tokens from gpt2 and SmolLM2, on prompts apart from
# the benchmark's. Tokenizers number their tokens from common to rare.
RAREST, PUNCTUATION, WITHIN_WORD = 1.8, 0.65, 0.55
REPEATED = (0.8, 0.7, 0.4)  # applied in turn if the last 1, 2 and 3 units were just seen together
REPEAT_HORIZON = 512
_WORD_BYTE = re.compile(rb"[A-Za-z0-9\x80-\xff]")


class PlainWeights:
    def weigh(self, ids: TokenIds, vocabulary: Vocabulary) -> dict[str, WeightedUnits]:
        return {"plain": plain_units(vocabulary, ids)}


class TokenTraits(NamedTuple):
    weights: Weights
    starts_with_letter: Flags
    ends_with_letter: Flags


@lru_cache(maxsize=8)
def token_traits(vocabulary: Vocabulary) -> TokenTraits:
    tokens = [*vocabulary.tokens, b""]
    rarity = np.log2(np.clip(np.arange(len(tokens)), 256, 65536) / 256) / 8
    wordy = np.array([_WORD_BYTE.search(token) is not None for token in tokens])
    return TokenTraits(
        weights=(RAREST**rarity * np.where(wordy, 1, PUNCTUATION)).astype(np.float32),
        starts_with_letter=np.array([token[:1].isalpha() for token in tokens]),
        ends_with_letter=np.array([token[-1:].isalpha() for token in tokens]),
    )


def plain_units(vocabulary: Vocabulary, ids: TokenIds) -> WeightedUnits:
    return _plain_units(ids, vocabulary.units, token_traits(vocabulary))


@compiled
def _plain_units(ids: TokenIds, table: Units, traits: TokenTraits) -> WeightedUnits:
    positions = np.flatnonzero(table[ids] != SILENT)
    units = table[ids[positions]]
    weights = traits.weights[ids[positions]]
    slots = 16 * REPEAT_HORIZON
    last_gram, last_place = np.zeros((2, slots), np.int64)
    for i, at in enumerate(positions):
        if at and traits.starts_with_letter[ids[at]] and traits.ends_with_letter[ids[at - 1]]:
            weights[i] *= WITHIN_WORD
        gram = 1
        for back in range(min(len(REPEATED), i + 1)):
            gram = fold(gram, units[i - back])
            slot = (gram >> 16) & (slots - 1)
            if last_gram[slot] == gram and i - last_place[slot] <= REPEAT_HORIZON:
                weights[i] *= REPEATED[back]
            last_gram[slot], last_place[slot] = gram, i
    return WeightedUnits(positions, units, np.arange(len(units) + 1), units, weights)
