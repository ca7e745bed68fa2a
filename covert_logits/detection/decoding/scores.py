"""Sums of pseudorandom bits over a text's pairs. An agreement counts +1, a disagreement -1."""

import math

import numpy as np

from ...arithmetic import BLOCK_WORDS
from ...arrays import CipherKey, Contexts, Counts, Messages, Scores, Units, Weights, Words
from ...compiled import compiled
from ...format.message import Codebook
from ...format.prf import LANES, add_agreements, new_tile, pair_blocks
from ..pairs import Pairs


def message_scores(codebook: Codebook, pairs: Pairs, message: Messages) -> Scores:
    """Each pair's agreement with `message` [1, words], as a standard normal score."""
    pattern, seal_key = codebook.patterns(message)[0], codebook.seal_keys(message)[0]
    words = codebook.key.seal_bits // 32
    _, counts = agreement_counts(
        codebook.code_key, pattern, seal_key, words, pairs.contexts, pairs.units
    )
    bits = 32 * (len(pattern) + words)
    return np.asarray((2 * counts - bits) / math.sqrt(bits))


@compiled
def stream_sums(
    code_key: CipherKey, contexts: Contexts, units: Units, all_weights: Weights, words: int
) -> Scores:
    """For each bit of the code stream, the weighted agreement with a zero."""
    ones = np.zeros(32 * words, np.float32)
    tile = new_tile()
    for first in range(0, len(units), LANES):
        lane = slice(first, first + LANES)
        weights = all_weights[lane]
        for word in range(words):
            if word % BLOCK_WORDS == 0:
                counter = word // BLOCK_WORDS
                pair_blocks(tile, code_key, counter, contexts[lane], units[lane])
            stream = tile[word % BLOCK_WORDS * LANES :]
            for bit in range(32):
                mask, total = np.uint32(1 << bit), np.float32(0)
                for i in range(len(weights)):
                    weight = weights[i]
                    total += weight if np.uint32(stream[i] & mask) else np.float32(0)
                ones[32 * word + bit] += total
    return float(all_weights.astype(np.float64).sum()) - 2 * ones.astype(np.float64)


@compiled
def pattern_scores(patterns: Words, sums: Scores) -> Scores:
    """The agreement of `stream_sums` with each row of `patterns` [N, words]."""
    # One look-up serves four bits.
    nibbles = np.empty((8 * patterns.shape[1], 16))
    for i in range(len(nibbles)):
        nibbles[i, 0] = sums[4 * i] + sums[4 * i + 1] + sums[4 * i + 2] + sums[4 * i + 3]
        for bit in range(4):
            for lower in range(1 << bit):
                nibbles[i, lower + (1 << bit)] = nibbles[i, lower] - 2 * sums[4 * i + bit]
    scores = np.empty(len(patterns))
    for row in range(len(patterns)):
        total = 0.0
        for word in range(patterns.shape[1]):
            for i in range(8):
                total += nibbles[8 * word + i, (patterns[row, word] >> (4 * i)) & 15]
        scores[row] = total
    return scores


@compiled
def seal_scores(
    seal_keys: CipherKey, words: int, contexts: Contexts, units: Units, weights: Weights
) -> Scores:
    """The agreement of the pairs' seal bits with all ones, under each of `seal_keys`."""
    scores = np.empty(len(seal_keys))
    tile, counts = new_tile(), np.empty(len(units), np.int32)
    ones = np.full(words, 0xFFFFFFFF, np.uint32)
    for row in range(len(seal_keys)):
        counts[:] = 0
        add_agreements(tile, seal_keys[row], ones, contexts, units, counts)
        total = 0.0
        for i in range(len(units)):
            total += float(weights[i]) * (2 * counts[i] - 32 * words)
        scores[row] = total
    return scores


@compiled
def agreement_counts(
    code_key: CipherKey,
    pattern: Words,
    seal_key: CipherKey,
    words: int,
    contexts: Contexts,
    units: Units,
) -> tuple[Counts, Counts]:
    """For each pair and one message, how many bits agree: of the pattern, and in all."""
    tile, code = new_tile(), np.zeros(len(units), np.int32)
    add_agreements(tile, code_key, pattern, contexts, units, code)
    total = code.copy()
    add_agreements(tile, seal_key, np.full(words, 0xFFFFFFFF, np.uint32), contexts, units, total)
    return code, total
