"""The pick on the CPU. This is the reference that the device kernels are checked against."""

from typing import NamedTuple

import numpy as np

from ..arithmetic import KEY_WORDS, NO_CONTEXT, SILENT
from ..arrays import Contexts, Counts, Indices, Reals, TokenIds, Units, Words
from ..compiled import compiled
from ..format.prf import LANES, add_agreements, new_tile, pair_blocks, popcount
from .cpu_contexts import commit, contexts_along, unit_of
from .draws import draw
from .state import (
    CODE_KEY,
    DRAWS,
    FOR_PAIR,
    FOR_STEP,
    MARKED,
    PATTERN,
    PRIVATE_KEY,
    SEAL_KEY,
    SECRETS,
    SLOT,
    Drafts,
    History,
    HostState,
    Picks,
)


class Drawn(NamedTuple):
    """The candidates of one row of logits."""

    tokens: TokenIds
    counts: Counts  # of each token, among the draws
    groups: Indices  # each token's place in the next three, or -1 if it is silent
    units: Units
    weights: Counts
    tails: Reals  # empty if the key has nothing to choose
    plain: int  # an unkeyed draw
    tie_break: int


def start(state: HostState, staged: Words) -> None:
    slots = staged[:, SLOT]
    state.marked[slots], state.secrets[slots] = staged[:, MARKED], staged[:, SECRETS:]
    state.seen[slots], state.recent[slots], state.used[slots] = 0, 0, state.used_at_start


@compiled
def pick(
    state: HostState,
    logits: Reals,
    slots: Indices,
    history: History[Indices],
    drafts: Drafts[Indices],
    out: Picks[Indices],
) -> None:
    commit(state, slots, history)
    for sequence, slot in enumerate(slots):
        if slot < 0 or not state.marked[slot]:
            continue
        first, stop = drafts.starts[sequence], drafts.starts[sequence + 1]
        expected = drafts.tokens[first + 1 : stop]
        contexts = contexts_along(state, slot, expected)
        for i in range(stop - first):
            drawn = draw_row(state, slot, logits[first + i], contexts[i], state.seen[slot] + i)
            if not accept(decide(drawn), i, expected, sequence, out):
                break


@compiled
def accept(token: int, place: int, expected: TokenIds, sequence: int, out: Picks[Indices]) -> bool:
    """Note a sequence's next token, and say whether it is the draft that later rows count on."""
    out.tokens[sequence, place:] = -1
    out.tokens[sequence, place], out.counts[sequence] = token, place + 1
    return bool(place < len(expected) and token >= 0 and token == expected[place])


@compiled
def draw_row(state: HostState, slot: int, logits: Reals, context: int, step: int) -> Drawn:
    """`step` indexes the private randomness, so it must be new for each of a slot's tokens."""
    tile, scratch = new_tile(), np.empty((6, DRAWS), np.int64)
    tokens, counts, groups, units = scratch[0], scratch[1], scratch[2], scratch[3]
    weights, same = scratch[4], scratch[5]
    same[0], same[1] = step, 0
    private_key = state.secrets[slot, PRIVATE_KEY : PRIVATE_KEY + KEY_WORDS]
    pair_blocks(tile, private_key, FOR_STEP, same[:1], same[1:2])
    offset, plain_draw, tie_break = tile[0], tile[LANES], int(np.int64(tile[2 * LANES]))
    found = draw(logits, offset / 2**32, np.empty(len(logits), np.float32), tokens, counts)
    tokens, counts, groups = tokens[:found], counts[:found], groups[:found]
    distinct = _sum_by_unit(state, tokens, counts, groups, units, weights)
    plain = -1
    if found:
        # One private draw decides "silent or not", and is the pick wherever no mark can go.
        place = _nth_draw(counts, plain_draw % DRAWS)
        plain = tokens[place]
        if groups[place] < 0 or context == NO_CONTEXT or found == 1:
            distinct = 0
    elif state.always_picks:
        plain = _largest(logits)
    same[:distinct], tails = context, np.empty(distinct)
    pair_tails(state, slot, tile, same[:distinct], units[:distinct], tails)
    return Drawn(tokens, counts, groups, units[:distinct], weights, tails, plain, tie_break)


@compiled
def decide(drawn: Drawn) -> int:
    """The race of the units, and then a private draw among the winner's tokens."""
    if not len(drawn.tails):
        return drawn.plain
    winner, best = 0, np.inf
    for i, tail in enumerate(drawn.tails):
        if tail < best * drawn.weights[i]:  # -log(1 - t) >= t, so most need no logarithm
            cost = -np.log1p(-tail) / drawn.weights[i]
            if cost < best:
                winner, best = i, cost
    counts = drawn.counts.copy()
    for i in range(len(counts)):
        counts[i] *= drawn.groups[i] == winner
    return int(drawn.tokens[_nth_draw(counts, (drawn.tie_break * drawn.weights[winner]) >> 32)])


@compiled
def pair_tails(
    state: HostState, slot: int, tile: Words, contexts: Contexts, units: Units, out: Reals
) -> None:
    """For each pair, an exactly uniform number: small where it suits the message."""
    secrets = state.secrets[slot]
    agreements = np.zeros(len(units), np.int32)
    ones = np.full(state.seal_words, 0xFFFFFFFF, np.uint32)
    add_agreements(tile, secrets[CODE_KEY:], secrets[PATTERN:], contexts, units, agreements)
    add_agreements(tile, secrets[SEAL_KEY:], ones, contexts, units, agreements)
    for first in range(0, len(units), LANES):
        lane = slice(first, first + LANES)
        pair_blocks(tile, secrets[PRIVATE_KEY:], FOR_PAIR, contexts[lane], units[lane])
        for i in range(min(LANES, len(units) - first)):
            count = agreements[first + i] + popcount(np.int64(tile[LANES + i]) & state.noise_mask)
            more, at_least = state.survival[count + 1], state.survival[count]
            out[first + i] = more + (at_least - more) * (tile[i] + 0.5) / 2**32


@compiled
def force(logits: Reals, picked: TokenIds, rest: float, out: Reals) -> None:
    for row, token in enumerate(picked):
        source, target = logits[row], out[row]
        if token < 0:
            for i in range(len(target)):
                target[i] = source[i]
        else:
            target[:] = rest
            target[token] = 0


@compiled
def _sum_by_unit(
    state: HostState,
    tokens: TokenIds,
    counts: Counts,
    groups: Indices,
    units: Units,
    weights: Counts,
) -> int:
    """Fill in each token's group (-1 if silent) and each group's unit and weight."""
    index = np.full(2 * DRAWS, -1, np.int16)
    distinct = 0
    for i, token in enumerate(tokens):
        unit = unit_of(state, token)
        groups[i] = -1
        if unit == SILENT:
            continue
        place = unit & (len(index) - 1)
        while index[place] >= 0 and units[index[place]] != unit:
            place = (place + 1) & (len(index) - 1)
        if index[place] < 0:
            index[place], units[distinct], weights[distinct] = distinct, unit, 0
            distinct += 1
        groups[i] = index[place]
        weights[index[place]] += counts[i]
    return distinct


@compiled
def _nth_draw(counts: Counts, n: int) -> int:
    i, passed = 0, counts[0]
    while passed <= n:
        i += 1
        passed += counts[i]
    return i


@compiled
def _largest(logits: Reals) -> int:
    token, best = 0, -np.inf
    for i, logit in enumerate(logits):
        if logit > best:  # never NaN
            token, best = i, logit
    return token
