"""A text as weighted (context, unit) pairs.

Weights say how much choice the model probably had. They come from the text alone, never from the
key, so any weights keep the error bound; good ones only add power.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .arithmetic import NO_CONTEXT, SILENT, fold
from .compiled import Array, compiled
from .contexts import choose_contexts
from .units import Vocabulary

# Factors fitted to the evidence of single tokens from gpt2 and SmolLM2, on prompts apart from
# the benchmark's. Tokenizers number their tokens from common to rare.
RAREST, PUNCTUATION, WITHIN_WORD = 1.8, 0.65, 0.55
REPEATED = (0.8, 0.7, 0.4)  # applied in turn if the last 1, 2 and 3 units were just seen together
REPEAT_HORIZON = 512
_WORD_BYTE = re.compile(rb"[A-Za-z0-9\x80-\xff]")


class Track(NamedTuple):
    """Unit i owns the entries first[i]:first[i + 1]: itself, then any rivals not picked."""

    positions: Array  # of each unit among the text's tokens
    units: Array
    first: Array
    entry_units: Array
    entry_weights: Array


class Pairs(NamedTuple):
    """Distinct pairs, so their pseudorandom bits are independent."""

    contexts: Array
    units: Array
    weights: Array
    owners: Array  # index in `Track.units`


class TokenTraits(NamedTuple):
    weights: Array
    starts_with_letter: Array
    ends_with_letter: Array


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


def plain_track(vocabulary: Vocabulary, ids: Array) -> Track:
    """Weights that need no model."""
    return _plain_track(ids, vocabulary.units, token_traits(vocabulary))


@compiled
def _plain_track(ids: Array, table: Array, traits: TokenTraits) -> Track:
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
    return Track(positions, units, np.arange(len(units) + 1), units, weights)


@compiled
def pairs_in(track: Track, start: int, stop: int, widths: Array) -> Pairs:
    """The pairs of units[start:stop], with contexts counted from `start`."""
    chosen = choose_contexts(track.units, start, stop, widths)
    size = track.first[stop] - track.first[start]
    contexts, units = np.empty(size, np.int64), np.empty(size, np.int64)
    weights, owners = np.empty(size, np.float32), np.empty(size, np.int64)
    count = 0
    for i in range(start, stop):
        for entry in range(track.first[i], track.first[i + 1]):
            contexts[count], units[count] = chosen[i - start], track.entry_units[entry]
            weights[count], owners[count] = track.entry_weights[entry], i
            count += chosen[i - start] != NO_CONTEXT and weights[count] != 0
    return Pairs(contexts[:count], units[:count], weights[:count], owners[:count])
