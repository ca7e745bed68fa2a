"""Sums of pseudorandom bits over a text's pairs. An agreement counts +1, a disagreement -1."""

import math

import numpy as np

from ...arithmetic import BLOCK_WORDS, KEY_WORDS
from ...arrays import (
    CipherKey,
    Contexts,
    Counts,
    Indices,
    Messages,
    Reals,
    Scores,
    Units,
    Weights,
    Words,
)
from ...compiled import kernel
from ...format.message import Codebook
from ...format.prf import add_agreements, run
from ...format.tiles import COUNTER, KEY, LANES, NONCE, TILE_WORDS, local_tile
from ...vectors import (
    WIDTH,
    entry,
    lane_numbers,
    load,
    popcounts,
    put,
    repeated,
    store,
    to_floats,
    total,
    where,
)
from ..pairs import Pairs, Stretches
from .packing import GROUP, Packed, packed

PARTS = 32  # seals are scored on so many parts of a stretch's pairs


def message_scores(codebook: Codebook, pairs: Pairs, message: Messages) -> Scores:
    """Each pair's agreement with `message` [1, words], as a standard normal score."""
    pattern, seal_key = codebook.patterns(message)[0], codebook.seal_keys(message)[0]
    words = codebook.key.seal_bits // 32
    _, counts = agreement_counts(
        codebook.code_key, pattern, seal_key, words, pairs.contexts, pairs.units
    )
    bits = 32 * (len(pattern) + words)
    return np.asarray((2 * counts - bits) / math.sqrt(bits))


def agreement_counts(
    code_key: CipherKey,
    pattern: Words,
    seal_key: CipherKey,
    words: int,
    contexts: Contexts,
    units: Units,
) -> tuple[Counts, Counts]:
    """For each pair and one message, how many bits agree: of the pattern, and in all."""
    tile, code = np.empty(TILE_WORDS, np.uint32), np.zeros(len(units), np.int32)
    add_agreements(tile, code_key, pattern, contexts, units, code)
    both = code.copy()
    if words:
        add_agreements(tile, seal_key, np.full(words, 0xFFFFFFFF, np.uint32), contexts, units, both)
    return code, both


def stream_sums(code_key: CipherKey, pairs: Packed, words: int) -> Weights:
    """[stretches, bits]: for each bit of the code stream, the weighted agreement with a zero."""
    sums = np.zeros((len(pairs.energies), 32 * words), np.float32)
    _add_stream(code_key, pairs.nonces, pairs.weights, pairs.bounds, sums)
    return sums


def pattern_scores(patterns: Words, sums: Reals) -> Scores:
    """The agreement of `stream_sums` [..., bits] with `patterns` [..., N, words], as [..., N]."""
    scores, rows = np.empty(patterns.shape[:-1]), np.ascontiguousarray(sums, np.float32)
    count, words = patterns.shape[-2:]
    _score_patterns(patterns.ravel(), count, words, rows.ravel(), sums.shape[-1], scores.ravel())
    return scores


def seal_scores(seal_keys: CipherKey, words: int, pairs: Pairs) -> Scores:
    """The agreement of the pairs' seal bits with all ones, under each of `seal_keys`."""
    scores, every = np.zeros(len(seal_keys)), np.arange(len(seal_keys))[None]
    add_seals(seal_keys, every, words, *packed(Stretches.of(pairs))[:3], 0, PARTS, scores)
    return scores


@kernel
def _add_stream(
    key: CipherKey, nonces: Words, weights: Weights, bounds: Indices, sums: Weights
) -> None:
    tile, words = local_tile(), sums.shape[1] // 32
    for at in range(KEY_WORDS * LANES // WIDTH):
        store(tile, KEY + at * WIDTH, entry(key, at * WIDTH // LANES))
    for row in range(len(sums)):
        first = bounds[row]
        while first < bounds[row + 1]:
            lanes = LANES if first + LANES < bounds[row + 1] else bounds[row + 1] - first
            weight = repeated(np.float32(0))
            for at in range(lanes // WIDTH):
                weight += load(weights, first + at * WIDTH)
                for word in range(3):
                    nonce = load(nonces, word * len(weights) + first + at * WIDTH)
                    store(tile, NONCE + word * LANES + at * WIDTH, nonce)
            for part in range(32 * words // WIDTH):
                word = part * WIDTH // 32
                if part * WIDTH % (32 * BLOCK_WORDS) == 0:
                    for at in range(LANES // WIDTH):
                        store(tile, COUNTER + at * WIDTH, word // BLOCK_WORDS)
                    run(tile, lanes)
                bits = repeated(np.uint32(1)) << (lane_numbers() + part * WIDTH % 32)
                a = b = c = d = repeated(np.float32(0))  # so that no addition waits for the last
                for four in range(lanes // 4):
                    at, i = word % BLOCK_WORDS * LANES + 4 * four, first + 4 * four
                    a = where((bits & entry(tile, at)) > 0, a + entry(weights, i), a)
                    b = where((bits & entry(tile, at + 1)) > 0, b + entry(weights, i + 1), b)
                    c = where((bits & entry(tile, at + 2)) > 0, c + entry(weights, i + 2), c)
                    d = where((bits & entry(tile, at + 3)) > 0, d + entry(weights, i + 3), d)
                # Each tile's part is centred before it is added, which keeps single floats precise.
                place = 32 * words * row + part * WIDTH
                store(sums, place, load(sums, place) + ((a + b + c + d) * -2 + total(weight)))
            first += LANES


@kernel
def _score_patterns(
    patterns: Words, count: int, words: int, sums: Weights, bits: int, scores: Scores
) -> None:
    for row in range(len(scores)):
        agreement, first = repeated(np.float32(0)), row // count * bits
        for word in range(words):
            for part in range(32 // WIDTH):
                own = repeated(np.uint32(1)) << (lane_numbers() + part * WIDTH)
                some = load(sums, first + 32 * word + part * WIDTH)
                agreement += where((own & entry(patterns, row * words + word)) > 0, some * -1, some)
        put(scores, row, total(agreement))


@kernel
def add_seals(
    seal_keys: CipherKey,
    chosen: Indices,
    words: int,
    nonces: Words,
    weights: Weights,
    bounds: Indices,
    first_part: int,
    last_part: int,
    scores: Scores,
) -> None:
    """Score each stretch's pairs, from one of its PARTS up to another, under some of the keys.

    `chosen` [stretches, K] has indices into `seal_keys` and `scores`. Two keys are run at once.
    """
    tile, count = local_tile(), chosen.shape[1]
    for row in range(len(chosen)):
        groups = (bounds[row + 1] - bounds[row]) // GROUP
        start = bounds[row] + (groups * first_part + PARTS - 1) // PARTS * GROUP
        stop = bounds[row] + (groups * last_part + PARTS - 1) // PARTS * GROUP
        for twice in range((count + 1) // 2 if start < stop else 0):
            one = entry(chosen, row * count + 2 * twice)
            other = entry(chosen, row * count + 2 * twice + (2 * twice + 1 < count))
            for word in range(KEY_WORDS):
                store(tile, KEY + word * LANES, entry(seal_keys, one * seal_keys.shape[1] + word))
                store(
                    tile,
                    KEY + word * LANES + WIDTH,
                    entry(seal_keys, other * seal_keys.shape[1] + word),
                )
            first_score = second_score = repeated(0.0)
            for step in range((stop - start) // WIDTH):
                at = start + step * WIDTH
                for word in range(3):
                    nonce = load(nonces, word * len(weights) + at)
                    store(tile, NONCE + word * LANES, nonce)
                    store(tile, NONCE + word * LANES + WIDTH, nonce)
                first_ones = second_ones = repeated(np.uint32(0))
                for block in range((words + BLOCK_WORDS - 1) // BLOCK_WORDS):
                    store(tile, COUNTER, block)
                    store(tile, COUNTER + WIDTH, block)
                    run(tile, 2 * WIDTH)
                    left = words - block * BLOCK_WORDS
                    for word in range(left if left < BLOCK_WORDS else BLOCK_WORDS):
                        first_ones += popcounts(load(tile, word * LANES))
                        second_ones += popcounts(load(tile, word * LANES + WIDTH))
                weight = to_floats(load(weights, at), np.float64)
                first_score += weight * to_floats(first_ones * 2 - 32 * words, np.float64)
                second_score += weight * to_floats(second_ones * 2 - 32 * words, np.float64)
            before = entry(scores, other)
            put(scores, one, entry(scores, one) + total(first_score))
            put(scores, other, before + total(second_score))
