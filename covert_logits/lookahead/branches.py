"""A candidate's branch as weighted pairs, on the CPU: for writing, and for a reader's replay."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ..arithmetic import NO_CONTEXT, SILENT
from ..arrays import Contexts, Reals, Scores, TokenIds, Units
from ..compiled import compiled
from ..pick.cpu_contexts import contexts_along, unit_of
from ..pick.state import HostState
from .formulas import continuation_weight
from .table import AFTER_LETTER, ALONE, ENDS_IN_LETTER

register_jitable(continuation_weight)


class HostTree(NamedTuple):
    """A `tree.Tree` as arrays."""

    candidates: TokenIds
    candidate_probabilities: Reals
    tokens: TokenIds
    probabilities: Reals


class Branch(NamedTuple):
    """One candidate and what may follow it."""

    candidate: int
    share: float  # of its unit's probability
    contexts: Contexts  # [depth + 1]
    tokens: TokenIds  # [depth, choices]
    probabilities: Reals


@compiled
def branch_in(state: HostState, slot: int, tree: HostTree, row: int, column: int) -> Branch:
    """For a candidate that has a chance."""
    candidates, chances = tree.candidates[row], tree.candidate_probabilities[row]
    candidate, tokens, pooled = candidates[column], tree.tokens[row, column], 0.0
    for i, other in enumerate(candidates):
        pooled += chances[i] * (unit_of(state, other) == unit_of(state, candidate))
    path = np.empty(len(tokens), np.int64)
    for level in range(len(path)):
        path[level] = tokens[level - 1, 0] if level else candidate
    share, contexts = chances[column] / pooled, contexts_along(state, slot, path)
    return Branch(candidate, share, contexts, tokens, tree.probabilities[row, column])


@compiled
def pairs_of(state: HostState, worth: Reals, branch: Branch) -> tuple[Contexts, Units, Scores]:
    """The candidate's own pair, then the later ones, with their weights. Empty if none follow."""
    room = branch.tokens.size + 1
    contexts, units, weights = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    last_token, before = len(worth) - 1, branch.candidate
    contexts[0], units[0] = branch.contexts[0], unit_of(state, before)
    weights[0], count, reached = worth[min(before, last_token), ALONE], 1, 1.0
    for level, choices in enumerate(branch.tokens):
        column = AFTER_LETTER if worth[min(before, last_token), ENDS_IN_LETTER] else ALONE
        for choice, token in enumerate(choices):
            weight = continuation_weight(reached * branch.probabilities[level, choice])
            contexts[count], units[count] = branch.contexts[level + 1], unit_of(state, token)
            weights[count] = weight * branch.share * worth[min(token, last_token), column]
            count += weight > 0 and units[count] != SILENT and contexts[count] != NO_CONTEXT
        before, reached = choices[0], reached * branch.probabilities[level, 0]
    if units[0] == SILENT or count == 1:
        count = 0
    return contexts[:count], units[:count], weights[:count]
