"""The lookahead rule on the CPU. This is the reference that `kernels` is checked against."""

import numpy as np
from numba.extending import register_jitable

from ..arithmetic import fold
from ..arrays import Contexts, Indices, Reals, TokenIds, Units
from ..compiled import compiled
from ..format.prf import new_tile
from ..pick.cpu import Drawn, accept, decide, draw_row, pair_tails
from ..pick.cpu_contexts import contexts_along
from ..pick.state import DRAWS, Drafts, HostState, Picks
from .branches import Branch, HostTree, branch_in, pairs_of
from .formulas import normal_score, rotated, upper_tail
from .table import WAYS, HostTable
from .weights import DRAFT_CHOICES, DRAFT_DEPTH

for _formula in (rotated, upper_tail, normal_score):
    register_jitable(_formula)


@compiled
def pick_in_tree(
    state: HostState,
    table: HostTable,
    tree: HostTree,
    logits: Reals,
    slots: Indices,
    drafts: Drafts[Indices],
    out: Picks[Indices],
) -> None:
    for row, slot in enumerate(slots):
        if slot < 0 or not state.marked[slot]:
            continue
        context = contexts_along(state, slot, slots[:0])[0]
        drawn = draw_row(state, slot, logits[row], context, state.seen[slot])
        for column in range(tree.candidates.shape[1] if len(drawn.tails) else 0):
            if tree.candidate_probabilities[row, column] > 0:
                _follow(state, table, slot, branch_in(state, slot, tree, row, column))
        accept(_decide(table, slot, context, drawn), 0, slots[:0], row, out)


@compiled
def pick_along_drafts(
    state: HostState,
    table: HostTable,
    logits: Reals,
    slots: Indices,
    drafts: Drafts[Indices],
    out: Picks[Indices],
) -> None:
    for sequence, slot in enumerate(slots):
        if slot < 0 or not state.marked[slot]:
            continue
        first, stop = drafts.starts[sequence], drafts.starts[sequence + 1]
        expected, step = drafts.tokens[first + 1 : stop], state.seen[slot]
        contexts = contexts_along(state, slot, expected)
        rows = [
            draw_row(state, slot, logits[first + i], contexts[i], step + i)
            for i in range(stop - first)
        ]
        tokens = np.full((len(rows), DRAFT_CHOICES), -1, np.int64)
        chances = np.zeros((len(rows), DRAFT_CHOICES), np.float32)
        for i, drawn in enumerate(rows):
            _list_choices(drawn, expected[i] if i < len(expected) else -1, tokens[i], chances[i])
        for i, drawn in enumerate(rows):
            if len(drawn.tails) and chances[i, 0] > 0:
                ahead = slice(i + 1, i + 1 + DRAFT_DEPTH)
                branch = Branch(tokens[i, 0], 1.0, contexts[i:], tokens[ahead], chances[ahead])
                _follow(state, table, slot, branch)
            if not accept(_decide(table, slot, contexts[i], drawn), i, expected, sequence, out):
                break


@compiled
def _list_choices(drawn: Drawn, draft: int, tokens: TokenIds, chances: Reals) -> None:
    """The draft, then the other tokens drawn most often, with their shares of the draws."""
    counts = drawn.counts.copy()
    for place in range(len(tokens)):
        best = -1
        for i, token in enumerate(drawn.tokens):
            fits = counts[i] > (counts[best] if best >= 0 else 0) if place else token == draft
            best = i if fits else best
        if best >= 0:
            tokens[place], chances[place] = drawn.tokens[best], counts[best] / DRAWS
            counts[best] = 0


@compiled
def _follow(state: HostState, table: HostTable, slot: int, branch: Branch) -> None:
    """Give the candidate the score of its whole branch."""
    contexts, units, weights = pairs_of(state, table.worth, branch)
    if len(units):
        scores = np.empty(len(units))
        pair_tails(state, slot, new_tile(), contexts, units, scores)
        for i in range(len(units)):
            scores[i] = normal_score(scores[i])
        _rotate(table, slot, contexts, units, weights, scores)


@compiled
def _rotate(
    table: HostTable, slot: int, contexts: Contexts, units: Units, weights: Reals, keyed: Reals
) -> None:
    """Turn these pairs' scores g so that the first becomes z = w . g."""
    keys, scores = table.keys[slot].reshape(-1), table.scores[slot].reshape(-1)
    places, z, length = np.empty(len(units), np.int64), 0.0, 0.0
    for i, context in enumerate(contexts):
        key = fold(context, units[i])
        places[i] = _place(table, slot, context, key)
        if places[i] >= 0 and keys[places[i]] == 0:
            keys[places[i]], scores[places[i]] = key, keyed[i]
        for earlier in range(i):  # a pair that occurs twice has both weights
            if places[i] >= 0 and places[earlier] == places[i]:
                weights[earlier] += weights[i]
                places[i] = -1
    if places[0] < 0:
        return
    for i, place in enumerate(places):
        if place >= 0:
            z, length = z + weights[i] * scores[place], length + weights[i] ** 2
    z, length = z / np.sqrt(length), np.sqrt(length)
    own, own_weight = float(scores[places[0]]), weights[0] / length
    for i, place in enumerate(places):
        if place >= 0:
            scores[place] = rotated(scores[place], weights[i] / length, own, own_weight, z)
    scores[places[0]] = z


@compiled
def _place(table: HostTable, slot: int, context: int, key: int) -> int:
    """Where a pair stands or would be put, among all of a slot's ways; -1 if there is no room."""
    bucket = ((context >> 32) & 0x7FFFFFFF) % table.keys.shape[1]
    for way in range(WAYS):
        if table.keys[slot, bucket, way] == key or table.keys[slot, bucket, way] == 0:
            return int(bucket * WAYS + way)
    return -1


@compiled
def _decide(table: HostTable, slot: int, context: int, drawn: Drawn) -> int:
    """Units race with the scores that the table holds for them."""
    keys, scores = table.keys[slot].reshape(-1), table.scores[slot].reshape(-1)
    for i, unit in enumerate(drawn.units):
        place = _place(table, slot, context, fold(context, unit))
        if place >= 0 and keys[place] != 0:
            drawn.tails[i] = upper_tail(float(scores[place]))
    return decide(drawn)
