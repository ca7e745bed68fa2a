"""ChaCha20 on the CPU, many blocks at a time, in the tiles of `tiles.py`."""

from collections.abc import Callable

import numpy as np
from numba.core.types import Integer
from numba.extending import intrinsic

from ..arithmetic import BLOCK_WORDS, KEY_WORDS
from ..arrays import CipherKey, Contexts, Counts, Units, Words
from ..compiled import compiled, kernel, subroutine
from ..vectors import WIDTH, entry, load, popcounts, put, repeated, store
from .tiles import COUNTER, KEY, LANES_AT_ONCE, NONCE, TILE_WORDS, local_tile, run_rounds
from .tiles import LANES as LANES


def _popcount(typing_context: object, word: Integer) -> object:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


# `count_ones` as one instruction.
popcount: Callable[[int | np.integer], int] = intrinsic(_popcount)


@compiled
def new_tile() -> Words:
    """It starts on a cache line."""
    room = np.empty(TILE_WORDS + 16, np.uint32)
    return room[-np.int64(room.ctypes.data) % 64 // 4 :]


@subroutine
def run(tile: Words, lanes: int) -> None:
    """Turn the inputs of the first so many lanes into blocks."""
    for first in range(0, lanes, LANES_AT_ONCE):
        run_rounds(tile, first)


@kernel
def pair_blocks(
    tile: Words, key: CipherKey, counter: int, contexts: Contexts, units: Units
) -> None:
    """One block for each of up to LANES (context, unit) pairs, under one key."""
    for first in range(0, len(units), WIDTH):
        for word in range(KEY_WORDS):
            store(tile, KEY + word * LANES + first, key[word])
        store(tile, COUNTER + first, counter)
    for i in range(len(units)):
        tile[NONCE + i] = contexts[i]
        tile[NONCE + LANES + i] = contexts[i] >> 32
        tile[NONCE + 2 * LANES + i] = units[i]
    run(tile, len(units))


def derive(key: CipherKey, inputs: Words) -> Words:
    """A block [N, 16] for each row of words in `inputs` [N, W].

    Four words fill ChaCha's counter and nonce. Longer rows cascade: each block's first half keys
    the next. That is a PRF as long as all rows under one key have one length.
    """
    blocks = np.empty((len(inputs), BLOCK_WORDS), np.uint32)
    derive_into(key, np.ascontiguousarray(inputs), blocks)
    return blocks


@kernel
def derive_into(key: CipherKey, inputs: Words, blocks: Words) -> None:
    (count, width), tile = inputs.shape, local_tile()
    for first in range(0, count, LANES):
        lanes = count - first if count - first < LANES else LANES
        for offset in range(0, width, 4):
            for at in range(0, KEY_WORDS * LANES, WIDTH):
                store(
                    tile, KEY + at, load(tile, at) if offset else repeated(entry(key, at // LANES))
                )
            for at in range(0, 4 * LANES, WIDTH):
                store(tile, COUNTER + at, 0)
            for word in range(offset, width if width < offset + 4 else offset + 4):
                for i in range(lanes):
                    put(
                        tile,
                        COUNTER + (word - offset) * LANES + i,
                        entry(inputs, (first + i) * width + word),
                    )
            run(tile, lanes)
        for i in range(lanes):
            for word in range(BLOCK_WORDS):
                put(blocks, (first + i) * BLOCK_WORDS + word, entry(tile, word * LANES + i))


@kernel
def add_agreements(
    tile: Words, key: CipherKey, pattern: Words, contexts: Contexts, units: Units, counts: Counts
) -> None:
    """Add to `counts` how many of each pair's keystream bits equal those of `pattern`."""
    for first in range(0, len(units), LANES):
        own = units[first : first + LANES]
        for word in range(0, len(pattern), BLOCK_WORDS):
            pair_blocks(tile, key, word // BLOCK_WORDS, contexts[first:], own)
            part = pattern[word : word + BLOCK_WORDS]
            for lane in range(0, len(own), WIDTH):
                agreeing = repeated(np.uint32(0))
                for i in range(len(part)):
                    agreeing += popcounts(load(tile, i * LANES + lane) ^ ~part[i])
                store(tile, lane, agreeing)
            for i in range(len(own)):
                counts[first + i] += tile[i]
