# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""From a row's draws to its pick. Only distinct tokens are scored, and most rows have few."""

import triton
import triton.language as tl

from .layout import (
    CHUNK,
    DRAWS,
    FIRST_DRAWS,
    PLAIN,
    RIVALS,
    TAILS,
    TIE_BREAK,
    TOKENS,
    UNITS,
    WEIGHTS,
)
from .scores import pair_tails

SLICE = tl.constexpr(16)
LOST = tl.constexpr(0x7FFFFFFFFFFFFFFF)


@triton.jit
def list_distinct(work, tokens, units):
    """Equal tokens are neighbours, so each run becomes an entry. Returns how many there are."""
    draws = tl.arange(0, DRAWS)
    new = (draws == 0) | (tokens != tl.gather(tokens, tl.maximum(draws - 1, 0), 0))
    entries, count = tl.cumsum(new.to(tl.int32), 0) - 1, tl.sum(new.to(tl.int32))
    tl.store(work + TOKENS + entries, tokens, new)
    tl.store(work + UNITS + entries, units.to(tl.int32, bitcast=True), new)
    tl.store(work + FIRST_DRAWS + entries, draws, new)
    tl.store(work + FIRST_DRAWS + count, DRAWS)
    tl.debug_barrier()
    return count


@triton.jit
def load_entries(work, entries, count):
    """Their units, and how often each was drawn. Past `count`, both are 0."""
    inside, first = entries < count, work + FIRST_DRAWS + entries
    units = tl.load(work + UNITS + entries, inside, 0).to(tl.uint32, bitcast=True)
    return units, tl.load(first + 1, inside, 0) - tl.load(first, inside, 0)


@triton.jit
def score(
    work, count, secrets, survival, context,
    PATTERN_WORDS: tl.constexpr, SEAL_WORDS: tl.constexpr, NOISE_MASK: tl.constexpr,
):  # fmt: skip
    for first in range(0, count, CHUNK):
        entries = first + tl.arange(0, CHUNK)
        units = load_entries(work, entries, count)[0]
        pooled = tl.zeros((SLICE, CHUNK), tl.int32)
        for other in range(0, count, SLICE):
            others, drawn = load_entries(work, other + tl.arange(0, SLICE), count)
            pooled += tl.where(others[:, None] == units[None, :], drawn[:, None], 0)
        tails = pair_tails(secrets, survival, context, units, PATTERN_WORDS, SEAL_WORDS, NOISE_MASK)
        tl.store(work + WEIGHTS + entries, tl.sum(pooled, axis=0))
        tl.store(work + TAILS + entries, tails.to(tl.float32).to(tl.int32, bitcast=True))


@triton.jit
def decide(work, notes, replace: tl.constexpr, held):
    """`replace(held, units, tails)`, if given, puts other tails in place of the keyed ones."""
    token, count = tl.load(notes + PLAIN), tl.load(notes + RIVALS).to(tl.int32)
    if count > 0:
        best = tl.full((CHUNK,), LOST, tl.int64)
        for first in range(0, count, CHUNK):
            entries = first + tl.arange(0, CHUNK)
            units = load_entries(work, entries, count)[0]
            tails = tl.load(work + TAILS + entries).to(tl.float32, bitcast=True).to(tl.float64)
            if replace is not None:
                tails = replace(held, units, tails)
            clocks = tl.abs(tl.log(tl.maximum(1 - tails, 1e-30))).to(tl.float32)
            costs = clocks / tl.load(work + WEIGHTS + entries).to(tl.float32)
            # Positive floats compare like their bits, so one minimum finds the cost's unit too.
            ranked = (costs.to(tl.int32, bitcast=True).to(tl.int64) << 32) | units.to(tl.int64)
            best = tl.minimum(best, tl.where(units != 0, ranked, LOST))
        token = _among_winners(work, count, tl.min(best).to(tl.uint32), tl.load(notes + TIE_BREAK))
    return token


@triton.jit
def _among_winners(work, count, winner, tie_break):
    entries = tl.arange(0, DRAWS)
    units, drawn = load_entries(work, entries, count)
    tokens, won = tl.load(work + TOKENS + entries), tl.where(units == winner, drawn, 0)
    ends, nth = tl.cumsum(won, 0), ((tie_break * tl.sum(won)) >> 32).to(tl.int32)
    return tl.sum(tl.where((ends - won <= nth) & (nth < ends), tokens, 0)).to(tl.int64)
