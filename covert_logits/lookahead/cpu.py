"""The lookahead rule on the CPU. This is the reference that `kernels` is checked against."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ..arithmetic import NO_CONTEXT, SILENT, fold
from ..arrays import Contexts, Indices, Reals, TokenIds, Units
from ..compiled import compiled
from ..format.prf import new_tile
from ..pick.cpu import Drawn, accept, decide, draw_row, pair_tails
from ..pick.cpu_contexts import commit, contexts_along, unit_of
from ..pick.state import DRAWS, Drafts, History, HostState, Picks
from .formulas import continuation_weight, normal_score, upper_tail
from .table import AFTER_LETTER, ALONE, ENDS_IN_LETTER, WAYS, HostTable
from .weights import DRAFT_CHOICES, DRAFT_DEPTH

for _formula in (continuation_weight, upper_tail, normal_score):
    register_jitable(_formula)


class HostTree(NamedTuple):
    """A `tree.Tree` as arrays."""

    candidates: TokenIds
    candidate_probabilities: Reals
    tokens: TokenIds
    probabilities: Reals


class _Branch(NamedTuple):
    """One candidate and what may follow it."""

    number: int  # among this step's candidates
    candidate: int
    share: float  # of its unit's probability
    contexts: Contexts  # [depth + 1]
    tokens: TokenIds  # [depth, choices]
    probabilities: Reals


@compiled
def pick_in_tree(
    state: HostState,
    table: HostTable,
    tree: HostTree,
    logits: Reals,
    slots: Indices,
    history: History[Indices],
    drafts: Drafts[Indices],
    out: Picks[Indices],
) -> None:
    commit(state, slots, history)
    for row, slot in enumerate(slots):
        if slot < 0 or not state.marked[slot]:
            continue
        context = contexts_along(state, slot, slots[:0])[0]
        drawn = draw_row(state, slot, logits[row], context, state.seen[slot])
        candidates, chances = tree.candidates[row], tree.candidate_probabilities[row]
        path, refreshed = np.empty(tree.tokens.shape[2], np.int64), False
        for i in range(len(candidates) if len(drawn.tails) else 0):
            if chances[i] <= 0:
                continue
            pooled = 0.0
            for j, other in enumerate(candidates):
                pooled += chances[j] * (unit_of(state, other) == unit_of(state, candidates[i]))
            for level in range(len(path)):
                path[level] = tree.tokens[row, i, level - 1, 0] if level else candidates[i]
            following = tree.tokens[row, i], tree.probabilities[row, i]
            contexts = contexts_along(state, slot, path)
            branch = _Branch(i, candidates[i], chances[i] / pooled, contexts, *following)
            refreshed |= _follow(state, table, slot, branch)
        table.refreshes[slot] += refreshed
        accept(_decide(table, slot, context, drawn), 0, slots[:0], row, out)


@compiled
def pick_along_drafts(
    state: HostState,
    table: HostTable,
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
        refreshed = False
        for i, drawn in enumerate(rows):
            if len(drawn.tails) and chances[i, 0] > 0:
                ahead = slice(i + 1, i + 1 + DRAFT_DEPTH)
                branch = _Branch(i, tokens[i, 0], 1.0, contexts[i:], tokens[ahead], chances[ahead])
                refreshed |= _follow(state, table, slot, branch)
            if not accept(_decide(table, slot, contexts[i], drawn), i, expected, sequence, out):
                break
        table.refreshes[slot] += refreshed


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
def _follow(state: HostState, table: HostTable, slot: int, branch: _Branch) -> bool:
    """Give the candidate the score of its whole branch. False if nothing follows it."""
    room = branch.tokens.size + 2
    contexts, units, weights = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    last_token, before = len(table.worth) - 1, branch.candidate
    # Real contexts are odd, so an even one gives a score that nothing else depends on.
    contexts[0], units[0] = 2 * table.refreshes[slot] + 2, branch.number
    contexts[1], units[1] = branch.contexts[0], unit_of(state, before)
    weights[1], count, reached = table.worth[min(before, last_token), ALONE], 2, 1.0
    for level, choices in enumerate(branch.tokens):
        column = AFTER_LETTER if table.worth[min(before, last_token), ENDS_IN_LETTER] else ALONE
        for choice, token in enumerate(choices):
            weight = continuation_weight(reached * branch.probabilities[level, choice])
            contexts[count], units[count] = branch.contexts[level + 1], unit_of(state, token)
            weights[count] = weight * branch.share * table.worth[min(token, last_token), column]
            count += weight > 0 and units[count] != SILENT and contexts[count] != NO_CONTEXT
        before, reached = choices[0], reached * branch.probabilities[level, 0]
    if units[1] == SILENT or count == 2:
        return False
    scores = np.empty(count)
    pair_tails(state, slot, new_tile(), contexts[:count], units[:count], scores)
    for i in range(count):
        scores[i] = normal_score(scores[i])
    _refresh(
        table, slot, contexts[1:count], units[1:count], weights[1:count], scores[1:], scores[0]
    )
    return True


@compiled
def _refresh(
    table: HostTable,
    slot: int,
    contexts: Contexts,
    units: Units,
    weights: Reals,
    keyed: Reals,
    fresh: float,
) -> None:
    """The first pair takes z = w . g, and the direction w of the others' g is drawn anew."""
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
    for i, place in enumerate(places):
        if place >= 0:
            scores[place] += weights[i] / length * (fresh - z)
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
