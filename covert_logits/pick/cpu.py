"""The pick on the CPU. This is the reference that the device versions are tested against.

See `Backend` for what each operation means.
"""

import numpy as np

from ..arithmetic import KEY_WORDS, NO_CONTEXT, SILENT, filter_bits, fold
from ..arrays import Contexts, Counts, Indices, Reals, TokenIds, Units, Words
from ..compiled import compiled
from ..format.prf import LANES, add_agreements, new_tile, pair_blocks, popcount
from .draws import draw
from .state import (
    CODE_KEY,
    DRAWS,
    FILTER_WORDS,
    FOR_PAIR,
    FOR_STEP,
    PATTERN,
    PRIVATE_KEY,
    SEAL_KEY,
    HostOverrides,
    HostState,
)


@compiled
def commit(
    state: HostState, slots: Indices, tokens: TokenIds, begin: Indices, end: Indices, most: int
) -> None:
    for slot in slots:
        for token in tokens[slot, begin[slot] + state.seen[slot] : end[slot]]:
            if token < 0:
                raise ValueError("The history holds a negative token id, such as a placeholder.")
            state.seen[slot] += 1
            unit = state.units[min(token, len(state.units) - 1)]
            if unit != SILENT:
                context = _unused(state, slot, state.recent[slot], state.seen[:0])
                state.used[slot, (context >> 32) & (FILTER_WORDS - 1)] |= filter_bits(context)
                _push(state.recent[slot], unit)


@compiled
def choose_contexts(state: HostState, slots: Indices, drafts: TokenIds) -> Contexts:
    contexts = np.empty(len(slots), np.int64)
    recent = np.empty(state.recent.shape[1], np.int64)
    pending = np.empty(drafts.shape[1], np.int64)
    for row, slot in enumerate(slots):
        for i in range(len(recent)):
            recent[i] = state.recent[slot, i]
        count = 0
        for token in drafts[row]:
            unit = state.units[min(token, len(state.units) - 1)] if token >= 0 else SILENT
            if unit != SILENT:
                pending[count] = _unused(state, slot, recent, pending[:count])
                count += 1
                _push(recent, unit)
        contexts[row] = _unused(state, slot, recent, pending[:count])
    return contexts


@compiled
def pair_tails(state: HostState, slots: Indices, contexts: Contexts, units: Units) -> Reals:
    tails = np.empty(units.shape)
    tile = new_tile()
    for row, slot in enumerate(slots):
        _tails(state, slot, tile, contexts[row], units[row], tails[row])
    return tails


@compiled
def choose_tokens(
    state: HostState,
    logits: Reals,
    slots: Indices,
    contexts: Contexts,
    steps: Indices,
    overrides: HostOverrides,
) -> TokenIds:
    picked = np.full(len(slots), -1, np.int64)
    tile = new_tile()
    masses = np.empty(logits.shape[1], np.float32)
    tokens, counts, groups, units, weights, same = np.empty((6, DRAWS), np.int64)
    tails = np.empty(DRAWS)
    for row, slot in enumerate(slots):
        if not state.marked[slot]:
            continue
        same[0] = 0
        private_key = state.secrets[slot, PRIVATE_KEY : PRIVATE_KEY + KEY_WORDS]
        pair_blocks(tile, private_key, FOR_STEP, steps[row : row + 1], same[:1])
        offset, plain_draw, tie_break = tile[0], tile[LANES], tile[2 * LANES]
        found = draw(logits[row], offset / 2**32, masses, tokens, counts)
        if found == 0:
            continue
        distinct = _sum_by_unit(state.units, tokens[:found], counts, groups, units, weights)

        # One private draw decides "silent or not", and is the pick wherever no mark can go.
        plain = _nth_draw(counts[:found], plain_draw % DRAWS)
        picked[row] = tokens[plain]
        if groups[plain] < 0 or contexts[row] == NO_CONTEXT:
            continue
        winner = 0
        if distinct > 1:
            same[:distinct] = contexts[row]
            _tails(state, slot, tile, same[:distinct], units[:distinct], tails)
            for entry, unit in enumerate(overrides.units[row]):
                for i in range(distinct if unit != SILENT else 0):
                    if units[i] == unit:
                        tails[i] = overrides.tails[row, entry]
            best = np.inf
            for i in range(distinct):
                if tails[i] < best * weights[i]:  # -log(1 - t) >= t, so most need no logarithm
                    cost = -np.log1p(-tails[i]) / weights[i]
                    if cost < best:
                        winner, best = i, cost
        for i in range(found):
            counts[i] *= groups[i] == winner
        picked[row] = tokens[
            _nth_draw(counts[:found], (np.int64(tie_break) * weights[winner]) >> 32)
        ]
    return picked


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
def _unused(state: HostState, slot: int, recent: Units, pending: Contexts) -> int:
    context = 1
    for i, unit in enumerate(recent):
        context = fold(context, unit)
        if not state.widths & (2 << i):
            continue
        bits = filter_bits(context)
        taken = state.used[slot, (context >> 32) & (FILTER_WORDS - 1)] & bits == bits
        for other in pending:
            taken |= other == context
        if not taken:
            return int(context)
    return NO_CONTEXT


@compiled
def _push(recent: Units, unit: int) -> None:
    for i in range(len(recent) - 1, 0, -1):
        recent[i] = recent[i - 1]
    recent[0] = unit


@compiled
def _tails(
    state: HostState, slot: int, tile: Words, contexts: Contexts, units: Units, out: Reals
) -> None:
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
def _sum_by_unit(
    table: Units, tokens: TokenIds, counts: Counts, groups: Indices, units: Units, weights: Counts
) -> int:
    """Fill in each token's group (-1 if silent) and each group's unit and weight."""
    index = np.full(2 * DRAWS, -1, np.int16)
    distinct = 0
    for i, token in enumerate(tokens):
        unit = table[min(token, len(table) - 1)]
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
