"""Constants as Triton needs them, and the places in the scratch arrays."""

import triton.language as tl

from ... import arithmetic
from .. import state

RECENT = tl.constexpr(arithmetic.MAX_CONTEXT_WIDTH)
SIGMA_0, SIGMA_1, SIGMA_2, SIGMA_3 = map(tl.constexpr, arithmetic.SIGMA)
DRAWS, FILTER_WORDS = tl.constexpr(state.DRAWS), tl.constexpr(state.FILTER_WORDS)
CODE_KEY, SEAL_KEY = tl.constexpr(state.CODE_KEY), tl.constexpr(state.SEAL_KEY)
PRIVATE_KEY, PATTERN = tl.constexpr(state.PRIVATE_KEY), tl.constexpr(state.PATTERN)
FOR_PAIR, FOR_STEP = tl.constexpr(state.FOR_PAIR), tl.constexpr(state.FOR_STEP)
SLOT, MARKED, SECRETS = map(tl.constexpr, (state.SLOT, state.MARKED, state.SECRETS))
MINUS_INFINITY = tl.constexpr(float("-inf"))

# A row of logits is cut into tiles, and a tile into groups.
GROUP, GROUP_LEVELS = tl.constexpr(16), tl.constexpr(8)
GROUPS = tl.constexpr(1 << GROUP_LEVELS.value)
TILE = tl.constexpr(GROUP.value * GROUPS.value)
# So many pairs are scored at once, one for each thread. Most rows have no more.
CHUNK = tl.constexpr(128)

# A row's notes, as int64. OWNER is its slot, or -1 if it is unmarked. DRAFT follows the row, and
# RIVALS counts the distinct tokens in the race: 0 if the key has nothing to choose.
OWNER, CONTEXT, STEP, DRAFT, RIVALS, PLAIN, TIE_BREAK, PICK, NOTES = map(tl.constexpr, range(9))
# A row's work, as 32-bit words. First, for each distinct token drawn: its id, its first draw, its
# unit, and that unit's weight and tail. Then the tiles' tops and masses, and their groups' ends.
TOKENS, FIRST_DRAWS, UNITS, WEIGHTS, TAILS, TILES = (
    tl.constexpr(i * (state.DRAWS + 32)) for i in range(6)
)
