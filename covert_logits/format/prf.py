"""ChaCha20 on the CPU, many blocks at a time.

A *tile* holds LANES blocks word by word: word `w` of lane `i` is `tile[w * LANES + i]`. The
constant stride lets the compiler run one lane in each SIMD slot.
"""

from collections.abc import Callable

import numpy as np
from numba.core.types import Integer
from numba.extending import intrinsic

from ..arithmetic import BLOCK_WORDS, KEY_WORDS, SIGMA, double_round
from ..arrays import CipherKey, Contexts, Counts, Units, Words
from ..compiled import compiled, inlined

LANES = 64


def _popcount(typing_context: object, word: Integer) -> object:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


# `count_ones` as one instruction.
popcount: Callable[[int | np.integer], int] = intrinsic(_popcount)


@compiled
def new_tile() -> Words:
    """Room for the output blocks, followed by their inputs."""
    tile = np.zeros(2 * BLOCK_WORDS * LANES, np.uint32)
    for word in range(4):
        tile[(BLOCK_WORDS + word) * LANES :][:LANES] = SIGMA[word]
    return tile


@compiled
def _run(tile: Words, lanes: int) -> None:
    size = BLOCK_WORDS * LANES
    lanes = min((lanes + 15) & -16, LANES)  # whole vectors are faster than a scalar remainder
    for i in range(size):
        tile[i] = tile[size + i]
    for _ in range(10):
        for i in range(lanes):
            # fmt: off
            (
                tile[i], tile[i + 64], tile[i + 128], tile[i + 192],
                tile[i + 256], tile[i + 320], tile[i + 384], tile[i + 448],
                tile[i + 512], tile[i + 576], tile[i + 640], tile[i + 704],
                tile[i + 768], tile[i + 832], tile[i + 896], tile[i + 960],
            ) = double_round((
                tile[i], tile[i + 64], tile[i + 128], tile[i + 192],
                tile[i + 256], tile[i + 320], tile[i + 384], tile[i + 448],
                tile[i + 512], tile[i + 576], tile[i + 640], tile[i + 704],
                tile[i + 768], tile[i + 832], tile[i + 896], tile[i + 960],
            ))
            # fmt: on
    for i in range(size):
        tile[i] += tile[size + i]


@inlined
def pair_blocks(
    tile: Words, key: CipherKey, counter: int, contexts: Contexts, units: Units
) -> None:
    """One block for each of up to LANES (context, unit) pairs, under one key."""
    for word in range(KEY_WORDS):
        value = key[word]
        for i in range(LANES):
            tile[(20 + word) * LANES + i] = value
    for i in range(len(units)):
        tile[28 * LANES + i] = counter
        tile[29 * LANES + i] = contexts[i]
        tile[30 * LANES + i] = contexts[i] >> 32
        tile[31 * LANES + i] = units[i]
    _run(tile, len(units))


@compiled
def derive(key: CipherKey, inputs: Words) -> Words:
    """A block [N, 16] for each row of words in `inputs` [N, W].

    Four words fill ChaCha's counter and nonce. Longer rows cascade: each block's first half keys
    the next. That is a PRF as long as all rows under one key have one length.
    """
    count, width = inputs.shape
    blocks = np.empty((count, BLOCK_WORDS), np.uint32)
    tile = new_tile()
    for first in range(0, count, LANES):
        lanes = min(LANES, count - first)
        for offset in range(0, width, 4):
            for i in range(lanes):
                for word in range(KEY_WORDS):
                    tile[(20 + word) * LANES + i] = tile[word * LANES + i] if offset else key[word]
                for word in range(4):
                    inside = offset + word < width
                    tile[(28 + word) * LANES + i] = (
                        inputs[first + i, offset + word] if inside else np.uint32(0)
                    )
            _run(tile, lanes)
        for i in range(lanes):
            for word in range(BLOCK_WORDS):
                blocks[first + i, word] = tile[word * LANES + i]
    return blocks


@compiled
def add_agreements(
    tile: Words, key: CipherKey, pattern: Words, contexts: Contexts, units: Units, counts: Counts
) -> None:
    """Add to `counts` how many of each pair's keystream bits equal those of `pattern`."""
    for first in range(0, len(units), LANES):
        lane = slice(first, first + LANES)
        lane_counts = counts[: len(units)][lane]
        for word in range(len(pattern)):
            if word % BLOCK_WORDS == 0:
                pair_blocks(tile, key, word // BLOCK_WORDS, contexts[lane], units[lane])
            start, flipped = np.uint64(word % BLOCK_WORDS * LANES), ~pattern[word]
            for i in range(len(lane_counts)):
                lane_counts[i] += popcount(np.uint32(tile[start + np.uint64(i)] ^ flipped))
