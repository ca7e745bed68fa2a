# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Triton kernels for `fused`. Triton reads annotations as types of its own, so few appear here."""

from types import FunctionType
from typing import Any

import triton
import triton.language as tl

from .. import arithmetic
from . import state

_scope: dict[str, Any] = {"tl": tl, "Any": tl.tensor, "__name__": __name__}


def _shared(function: Any) -> Any:
    """Compile a function of `arithmetic`, with the ones that it calls compiled too."""
    _scope[function.__name__] = triton.jit(FunctionType(function.__code__, _scope))
    return _scope[function.__name__]


quarter_round = _shared(arithmetic.quarter_round)
double_round = _shared(arithmetic.double_round)
count_ones = _shared(arithmetic.count_ones)
fold = _shared(arithmetic.fold)
filter_bits = _shared(arithmetic.filter_bits)

RECENT = tl.constexpr(arithmetic.MAX_CONTEXT_WIDTH)
SIGMA_0, SIGMA_1, SIGMA_2, SIGMA_3 = map(tl.constexpr, arithmetic.SIGMA)
DRAWS, FILTER_WORDS = tl.constexpr(state.DRAWS), tl.constexpr(state.FILTER_WORDS)
CODE_KEY, SEAL_KEY = tl.constexpr(state.CODE_KEY), tl.constexpr(state.SEAL_KEY)
PRIVATE_KEY, PATTERN = tl.constexpr(state.PRIVATE_KEY), tl.constexpr(state.PATTERN)
FOR_PAIR, FOR_STEP = tl.constexpr(state.FOR_PAIR), tl.constexpr(state.FOR_STEP)
BLOCK, TILE, SLICE = tl.constexpr(128), tl.constexpr(32), tl.constexpr(16)
MINUS_INFINITY = tl.constexpr(float("-inf"))


@triton.jit
def _unit_of(table, table_size, token):
    return tl.load(table + token, mask=(token >= 0) & (token < table_size), other=0)


@triton.jit
def _unused(used, recent, pending, WIDTHS: tl.constexpr):
    context = tl.full((), 1, tl.int64)
    chosen = tl.zeros((), tl.int64)
    for i in tl.static_range(RECENT):
        if WIDTHS >> (i + 1):
            context = fold(context, tl.sum(tl.where(tl.arange(0, RECENT) == i, recent, 0)))
            if (WIDTHS >> (i + 1)) & 1:
                bits = filter_bits(context)
                word = tl.load(used + ((context >> 32) & (FILTER_WORDS - 1)), volatile=True)
                free = ((word & bits) != bits) & (tl.sum((pending == context).to(tl.int32)) == 0)
                chosen = tl.where((chosen == 0) & free, context, chosen)
    return chosen


@triton.jit
def _push(recent, unit):
    place = tl.arange(0, RECENT)
    older = tl.sum(tl.where(place[:, None] == place[None, :] + 1, recent[None, :], 0), axis=1)
    return tl.where(unit != 0, tl.where(place == 0, unit, older), recent)


@triton.jit
def commit(
    table, table_size, seen, recents, filters, slots, tokens, stride, begin, end,
    WIDTHS: tl.constexpr,
):  # fmt: skip
    slot = tl.load(slots + tl.program_id(0))
    used, recent_at = filters + slot * FILTER_WORDS, recents + slot * RECENT + tl.arange(0, RECENT)
    recent, first, count = tl.load(recent_at), tl.load(begin + slot), tl.load(seen + slot)
    stop = tl.load(end + slot)
    while first + count < stop:
        unit = _unit_of(table, table_size, tl.load(tokens + slot * stride + first + count))
        context = tl.where(unit != 0, _unused(used, recent, recent * 0, WIDTHS), 0)
        tl.atomic_or(used + ((context >> 32) & (FILTER_WORDS - 1)), filter_bits(context))
        tl.debug_barrier()
        recent = _push(recent, unit)
        count += 1
    tl.store(recent_at, recent)
    tl.store(seen + slot, count)


@triton.jit
def choose_contexts(
    table, table_size, recents, filters, slots, drafts, out,
    DEPTH: tl.constexpr, ROOM: tl.constexpr, WIDTHS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0)
    slot = tl.load(slots + row)
    used = filters + slot * FILTER_WORDS
    recent = tl.load(recents + slot * RECENT + tl.arange(0, RECENT))
    pending = tl.zeros((ROOM,), tl.int64)
    for i in range(DEPTH):
        unit = _unit_of(table, table_size, tl.load(drafts + row * DEPTH + i))
        context = _unused(used, recent, pending, WIDTHS)
        pending = tl.where((tl.arange(0, ROOM) == i) & (unit != 0), context, pending)
        recent = _push(recent, unit)
    tl.store(out + row, _unused(used, recent, pending, WIDTHS))


@triton.jit
def _block(key, counter, contexts, units):
    """The rounds' result and their input; each word of the block is the sum of the two."""
    zero = (units * 0).to(tl.uint32)
    start = (
        zero + SIGMA_0, zero + SIGMA_1, zero + SIGMA_2, zero + SIGMA_3,
        zero + _word(key), zero + _word(key + 1), zero + _word(key + 2), zero + _word(key + 3),
        zero + _word(key + 4), zero + _word(key + 5), zero + _word(key + 6), zero + _word(key + 7),
        zero + counter, zero + contexts.to(tl.uint32), zero + (contexts >> 32).to(tl.uint32),
        units.to(tl.uint32),
    )  # fmt: skip
    words = start
    for _ in range(10):
        words = double_round(words)
    return words, start


@triton.jit
def _word(pointer):
    return tl.load(pointer).to(tl.uint32, bitcast=True)


@triton.jit
def _tails(
    secrets, survival, contexts, units,
    PATTERN_WORDS: tl.constexpr, SEAL_WORDS: tl.constexpr, NOISE_MASK: tl.constexpr,
):  # fmt: skip
    words, start = _block(secrets + PRIVATE_KEY, FOR_PAIR, contexts, units)
    spread = ((words[0] + start[0]).to(tl.float32) + 0.5) / 4294967296.0
    count = count_ones((words[1] + start[1]) & NOISE_MASK)
    words, start = _block(secrets + SEAL_KEY, 0, contexts, units)
    for i in tl.static_range(SEAL_WORDS):
        count += count_ones(words[i] + start[i])
    for counter in tl.static_range((PATTERN_WORDS + 15) // 16):
        words, start = _block(secrets + CODE_KEY, counter, contexts, units)
        for i in tl.static_range(16):
            if 16 * counter + i < PATTERN_WORDS:
                pattern = _word(secrets + PATTERN + 16 * counter + i)
                count += 32 - count_ones((words[i] + start[i]) ^ pattern)
    more = tl.load(survival + count.to(tl.int32) + 1)
    return more + (tl.load(survival + count.to(tl.int32)) - more) * spread


@triton.jit
def pair_tails(
    secrets, survival, slots, contexts, units, out, count,
    PATTERN_WORDS: tl.constexpr, SEAL_WORDS: tl.constexpr, NOISE_MASK: tl.constexpr,
):  # fmt: skip
    row, pair = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = row * count + pair, pair < count
    secrets += tl.load(slots + row) * (PATTERN + PATTERN_WORDS)
    context, unit = tl.load(contexts + at, inside, 0), tl.load(units + at, inside, 0)
    tails = _tails(secrets, survival, context, unit, PATTERN_WORDS, SEAL_WORDS, NOISE_MASK)
    tl.store(out + at, tails, inside)


@triton.jit
def block_masses(logits, stride, vocab_size, tops, masses, BLOCKS: tl.constexpr):
    """The only pass over all logits: each block's largest, and its mass relative to that."""
    row, block = tl.program_id(0).to(tl.int64), tl.program_id(1) * TILE + tl.arange(0, TILE)
    token = block[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    values = tl.load(logits + row * stride + token, token < vocab_size, MINUS_INFINITY)
    top = tl.max(values, axis=1)
    mass = tl.sum(tl.exp(values - tl.where(top == MINUS_INFINITY, 0.0, top)[:, None]), axis=1)
    tl.store(tops + row * BLOCKS + block, top)
    tl.store(masses + row * BLOCKS + block, mass.to(tl.float64))


@triton.jit
def _draw(logits, vocab_size, tops, ends, offset, BLOCKS: tl.constexpr, LEVELS: tl.constexpr):
    """The token at each point, and whether the row is a distribution. `ends` starts as masses."""
    block = tl.arange(0, BLOCKS)
    real = block * BLOCK < vocab_size
    block_tops = tl.load(tops + block, real, MINUS_INFINITY)
    top = tl.max(block_tops)
    masses = tl.load(ends + block, real, 0.0) * tl.exp(block_tops - top)
    total = tl.sum(masses)
    last_block = tl.max(tl.where(masses > 0, block, 0))
    tl.debug_barrier()
    tl.store(ends + block, tl.cumsum(masses, 0))
    tl.debug_barrier()

    points = (tl.arange(0, DRAWS).to(tl.float64) + offset) * (total / DRAWS)
    found = tl.zeros((DRAWS,), tl.int32)
    for level in tl.static_range(LEVELS):
        step = BLOCKS >> (level + 1)
        found += tl.where(tl.load(ends + found + step - 1, volatile=True) <= points, step, 0)
    found = tl.minimum(found, last_block)
    left = (points - tl.load(ends + found - 1, found > 0, 0.0, volatile=True)).to(tl.float32)
    # The last possible token that starts at or before the point.
    tokens = found * BLOCK
    for first in range(0, BLOCK, SLICE):
        token = found[:, None] * BLOCK + first + tl.arange(0, SLICE)[None, :]
        mass = tl.exp(tl.load(logits + token, token < vocab_size, MINUS_INFINITY) - top)
        begun = (tl.cumsum(mass, 1) - mass <= left[:, None]) & (mass > 0)
        tokens = tl.maximum(tokens, tl.max(tl.where(begun, token, 0), axis=1))
        left -= tl.sum(mass, axis=1)
    return tokens, total > 0


@triton.jit
def pick(
    table, table_size, secrets, survival, marked, logits, stride, vocab_size, slots, contexts,
    steps, override_units, override_tails, tops, masses, drawn_units, out,
    OVERRIDES: tl.constexpr, BLOCKS: tl.constexpr, LEVELS: tl.constexpr,
    PATTERN_WORDS: tl.constexpr, SEAL_WORDS: tl.constexpr, NOISE_MASK: tl.constexpr,
):  # fmt: skip
    row, draw = tl.program_id(0).to(tl.int64), tl.arange(0, DRAWS)
    slot, context, step = tl.load(slots + row), tl.load(contexts + row), tl.load(steps + row)
    secrets += slot * (PATTERN + PATTERN_WORDS)
    words, start = _block(secrets + PRIVATE_KEY, FOR_STEP, step, step * 0)
    offset = (words[0] + start[0]).to(tl.float64) / 4294967296.0
    plain_draw = ((words[1] + start[1]) & (DRAWS - 1)).to(tl.int32)
    tie_break = (words[2] + start[2]).to(tl.int64)
    tops, masses = tops + row * BLOCKS, masses + row * BLOCKS
    tokens, valid = _draw(logits + row * stride, vocab_size, tops, masses, offset, BLOCKS, LEVELS)

    units = _unit_of(table, table_size, tokens)
    tl.store(drawn_units + row * DRAWS + draw, units)
    tl.debug_barrier()
    weights = tl.zeros((DRAWS,), tl.int32)
    for first in range(0, DRAWS, SLICE):
        others = tl.load(drawn_units + row * DRAWS + first + tl.arange(0, SLICE), volatile=True)
        weights += tl.sum((units[:, None] == others[None, :]).to(tl.int32), axis=1)
    tails = _tails(secrets, survival, context, units, PATTERN_WORDS, SEAL_WORDS, NOISE_MASK)
    for entry in range(OVERRIDES):
        replaced = units == tl.load(override_units + row * OVERRIDES + entry)
        tails = tl.where(replaced, tl.load(override_tails + row * OVERRIDES + entry), tails)
    cost = -tl.log(tl.maximum(1 - tails.to(tl.float64), 1e-30)) / weights
    winner = tl.argmin(tl.where(units == 0, 1e30, cost), 0)
    won = (units == tl.sum(tl.where(draw == winner, units, 0))).to(tl.int32)
    keyed_draw = tl.sum((tl.cumsum(won, 0) <= (tie_break * tl.sum(won)) >> 32).to(tl.int32))

    unkeyed = (tl.sum(tl.where(draw == plain_draw, units, 0)) == 0) | (context == 0)
    token = tl.sum(tl.where(draw == tl.where(unkeyed, plain_draw, keyed_draw), tokens, 0))
    tl.store(out + row, tl.where(valid & (tl.load(marked + slot) != 0), token, -1))


@triton.jit
def force(logits, picked, out, vocab_size, rest):
    row = tl.program_id(0).to(tl.int64)
    token = tl.program_id(1) * TILE * BLOCK + tl.arange(0, TILE * BLOCK)
    chosen, at = tl.load(picked + row), row * vocab_size + token
    kept = tl.load(logits + at, (token < vocab_size) & (chosen < 0), rest)
    tl.store(out + at, tl.where(token == chosen, 0.0, kept), token < vocab_size)
