"""Following each sequence's tokens on the CPU, to know the context of its next one."""

import numpy as np

from ..arithmetic import NO_CONTEXT, SILENT, filter_bits, fold
from ..arrays import Contexts, Indices, TokenIds, Units
from ..compiled import compiled, inlined
from .state import FILTER_WORDS, History, HostState


@inlined
def unit_of(state: HostState, token: int) -> int:
    return int(state.units[min(token, len(state.units) - 1)]) if token >= 0 else SILENT


@compiled
def commit(state: HostState, slots: Indices, history: History[Indices]) -> None:
    """Take in the tokens that are new."""
    for slot in slots:
        if slot < 0 or not state.marked[slot]:
            continue
        first = history.begin[slot] + state.seen[slot]
        for token in history.tokens[slot, first : history.end[slot]]:
            if token < 0:
                raise ValueError("The history holds a negative token id, such as a placeholder.")
            state.seen[slot] += 1
            unit = unit_of(state, token)
            if unit != SILENT:
                context = _unused(state, slot, state.recent[slot], state.seen[:0])
                state.used[slot, (context >> 32) & (FILTER_WORDS - 1)] |= filter_bits(context)
                _push(state.recent[slot], unit)


@compiled
def contexts_along(state: HostState, slot: int, tokens: TokenIds) -> Contexts:
    """[tokens + 1]: the context of each of these next tokens, and of the one after them."""
    contexts, pending = np.empty(len(tokens) + 1, np.int64), np.zeros(len(tokens), np.int64)
    recent = state.recent[slot].copy()
    for i in range(len(contexts)):
        contexts[i] = _unused(state, slot, recent, pending)
        if i < len(tokens) and unit_of(state, tokens[i]) != SILENT:
            pending[i] = contexts[i]
            _push(recent, unit_of(state, tokens[i]))
    return contexts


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
