# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Systematic sampling, as in `pick.draws`: one pass sums the logits, and each draw then descends.

Running sums are integers, so they never fall, and no draw can land where there is no mass.
"""

import triton
import triton.language as tl

from .layout import DRAWS, GROUP, GROUP_LEVELS, GROUPS, MINUS_INFINITY, TILE, TILES


@triton.jit
def row_of(logits, stride, vocab_size, row, VECTOR: tl.constexpr):
    """Sizes come in units of VECTOR, which tells the compiler that wide loads are aligned."""
    values = logits + row.to(tl.int64) * stride * VECTOR
    if VECTOR > 1:
        values = tl.multiple_of(values, 16)
    return values, vocab_size * VECTOR


@triton.jit
def _groups(logits, vocab_size, groups):
    tokens = groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    return tokens, tl.load(logits + tokens, tokens < vocab_size, MINUS_INFINITY).to(tl.float32)


@triton.jit
def load_float(pointer, mask, other):
    return tl.where(mask, tl.load(pointer, mask, 0).to(tl.float32, bitcast=True), other)


@triton.jit
def store_float(pointer, value):
    tl.store(pointer, value.to(tl.float32).to(tl.int32, bitcast=True))


@triton.jit
def sum_tile(logits, vocab_size, tile, work, LEVELS: tl.constexpr):
    """The only pass over all logits: a tile's top, its mass under that, and its groups' ends."""
    groups = tile * GROUPS + tl.arange(0, GROUPS)
    values = _groups(logits, vocab_size, groups)[1]
    top = tl.max(tl.max(values, axis=1))
    masses = tl.sum(tl.exp(values - tl.where(top == MINUS_INFINITY, 0.0, top)), axis=1)
    mass = tl.sum(masses)
    shares = tl.where(mass > 0, masses * (1073741824.0 / tl.maximum(mass, 1.0)) + 0.5, 0.0).to(
        tl.int32
    )
    store_float(work + TILES + tile, top)
    store_float(work + TILES + (1 << LEVELS) + tile, mass)
    tl.store(work + TILES + (2 << LEVELS) + groups, tl.cumsum(shares, 0))


@triton.jit
def tile_masses(work, vocab_size, LEVELS: tl.constexpr):
    """The tiles' tops, and masses that add up to more than 0 if the row is a distribution."""
    tiles = tl.arange(0, 1 << LEVELS)
    real = tiles * TILE < vocab_size
    tops = load_float(work + TILES + tiles, real, MINUS_INFINITY)
    masses = load_float(work + TILES + (1 << LEVELS) + tiles, real, 0.0)
    return tops, masses * tl.exp(tops - tl.max(tops))


@triton.jit
def draw(logits, vocab_size, work, masses, offset, LEVELS: tl.constexpr):
    """[DRAWS]: the token at each point."""
    tiles, share = _find_tiles((masses * 1099511627776.0).to(tl.int64), offset, LEVELS)
    groups, share = _find_groups(work + TILES + (2 << LEVELS), tiles * GROUPS, share)
    tops = tl.load(work + TILES + tiles).to(tl.float32, bitcast=True)
    tokens, values = _groups(logits, vocab_size, groups)
    mass = tl.exp(values - tops[:, None])
    # The last possible token that starts at or before the point.
    begun = tl.cumsum(mass, 1) - mass <= (share * tl.sum(mass, axis=1))[:, None]
    return tl.max(tl.where(begun & (mass > 0), tokens, 0), axis=1)


@triton.jit
def largest(logits, vocab_size, tops):
    tokens, values = _groups(logits, vocab_size, tl.argmax(tops, 0) * GROUPS + tl.arange(0, GROUPS))
    token = tl.min(tl.where(values == tl.max(tops), tokens, vocab_size))
    return tl.where(token < vocab_size, token, 0)


@triton.jit
def _find_tiles(masses, offset, LEVELS: tl.constexpr):
    """Each point's tile, and the share of that tile's mass before it."""
    ends, total = tl.cumsum(masses, 0), tl.sum(masses)
    spacing = total.to(tl.float64) / DRAWS
    points = ((tl.arange(0, DRAWS).to(tl.float64) + offset) * spacing).to(tl.int64)
    points = tl.minimum(points, total - 1)
    tiles = tl.zeros((DRAWS,), tl.int32)
    for level in tl.static_range(LEVELS):
        step = 1 << (LEVELS - 1 - level)
        tiles += tl.where(tl.gather(ends, tiles + (step - 1), 0) <= points, step, 0)
    mass = tl.gather(masses, tiles, 0)
    before = points - (tl.gather(ends, tiles, 0) - mass)
    return tiles, before.to(tl.float64) / mass.to(tl.float64)


@triton.jit
def _find_groups(ends, groups, share):
    """The same, within the tiles that begin with `groups`."""
    high = tl.load(ends + groups + (GROUPS - 1))
    exact = share * high.to(tl.float64)
    points, low = tl.minimum(exact.to(tl.int32), high - 1), high * 0
    for level in tl.static_range(GROUP_LEVELS):
        step = GROUPS >> (level + 1)
        end = tl.load(ends + groups + (step - 1))
        passed = end <= points
        groups += tl.where(passed, step, 0)
        low, high = tl.where(passed, end, low), tl.where(passed, high, end)
    return groups, (exact - low.to(tl.float64)).to(tl.float32) / (high - low).to(tl.float32)
