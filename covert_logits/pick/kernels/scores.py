# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator, assignment"
"""The keyed numbers: ChaCha20 blocks, and a pair's tail from its agreeing bits."""

import triton
import triton.language as tl

from .layout import (
    CODE_KEY,
    FOR_PAIR,
    PATTERN,
    PRIVATE_KEY,
    SEAL_KEY,
    SIGMA_0,
    SIGMA_1,
    SIGMA_2,
    SIGMA_3,
)
from .shared import count_ones, double_round


@triton.jit
def block(key, counter, contexts, units):
    zero = (units * 0).to(tl.uint32)
    start = (zero + SIGMA_0, zero + SIGMA_1, zero + SIGMA_2, zero + SIGMA_3)
    for i in tl.static_range(8):
        start = start + (zero + _word(key + i),)
    low, high = contexts.to(tl.uint32), (contexts >> 32).to(tl.uint32)
    start = start + ((zero + counter).to(tl.uint32), zero + low, zero + high, units.to(tl.uint32))
    mixed = start
    for _ in range(10):
        mixed = double_round(mixed)
    words = ()
    for i in tl.static_range(16):
        words = words + (mixed[i] + start[i],)
    return words


@triton.jit
def pair_tails(
    secrets, survival, contexts, units,
    PATTERN_WORDS: tl.constexpr, SEAL_WORDS: tl.constexpr, NOISE_MASK: tl.constexpr,
):  # fmt: skip
    words = block(secrets + PRIVATE_KEY, FOR_PAIR, contexts, units)
    spread = (words[0].to(tl.float64) + 0.5) / 4294967296.0
    count = count_ones(words[1] & NOISE_MASK)
    words = block(secrets + SEAL_KEY, 0, contexts, units)
    for i in tl.static_range(SEAL_WORDS):
        count += count_ones(words[i])
    for counter in tl.static_range((PATTERN_WORDS + 15) // 16):
        words = block(secrets + CODE_KEY, counter, contexts, units)
        for i in tl.static_range(16):
            if 16 * counter + i < PATTERN_WORDS:
                count += 32 - count_ones(words[i] ^ _word(secrets + PATTERN + 16 * counter + i))
    more = tl.load(survival + count.to(tl.int32) + 1)
    return more + (tl.load(survival + count.to(tl.int32)) - more) * spread


@triton.jit
def _word(pointer):
    return tl.load(pointer).to(tl.uint32, bitcast=True)
