"""The lookahead rule run again along a text, with the writer's own kind of predictor.

That shows what the text alone can't: the pairs that would have followed each rival. The rule's
rotations depend on the text and the predictions only, so no secret is needed to list them.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ...arithmetic import NO_CONTEXT, SILENT, fold
from ...arrays import Contexts, Indices, Reals, Scores, TokenIds, Units
from ...compiled import compiled
from ...format.key import Key
from ...lookahead.branches import HostTree, branch_in, pairs_of
from ...lookahead.table import worth_of
from ...pick.cpu_contexts import commit, contexts_along, unit_of
from ...pick.state import HostState, new_state
from ..pairs import Pairs, joined
from ..weights import DirectionsFor, WeightedUnits
from .directions import Directions, unrotated

_NEGLIGIBLE = 1e-6  # a stretch with only such weights would have no variance
_worth_of = lru_cache(maxsize=8)(worth_of)


class _Rotations(NamedTuple):
    """In the rule's order: [rotations, lanes], with the candidate first and weights of 0 last."""

    names: Contexts  # of pairs: fold(context, unit)
    weights: Scores


def replayed(
    key: Key, ids: TokenIds, trees: HostTree, raced: WeightedUnits
) -> tuple[WeightedUnits, DirectionsFor]:
    """`raced` are the weights without lookahead, and row i of `trees` is the step of ids[i]."""
    steps, columns = trees.candidate_probabilities.nonzero()
    shape = len(steps), 1 + int(np.prod(trees.tokens.shape[2:]))
    step_contexts, (contexts, units) = np.empty(len(ids), np.int64), np.zeros((2, *shape), np.int64)
    state, weights = new_state(key, 1, key.vocabulary.units), np.zeros(shape)
    state.marked[0], worth = 1, _worth_of(key.vocabulary)
    _follow(state, worth, ids, trees, steps, columns, step_contexts, contexts, units, weights)
    made = weights[:, 0] > 0
    rotations = _Rotations(fold(contexts, units)[made], weights[made])

    owners = np.arange(len(raced.units)).repeat(np.diff(raced.first))
    where = step_contexts[raced.positions[owners]]
    in_races = Pairs(where, raced.entry_units, raced.entry_weights, owners, raced.entry_chances)
    lanes = weights.nonzero()
    owners = raced.positions.searchsorted(steps[lanes[0]])
    zeros = np.zeros(len(owners), np.float32)
    in_branches = Pairs(contexts[lanes], units[lanes], zeros, owners, zeros)
    pairs = _distinct(joined([in_races, in_branches]))
    directions_for = partial(_directions, rotations)
    means = unrotated(pairs.weights, directions_for(pairs)).astype(np.float32)
    pairs = pairs._replace(weights=means).only(np.abs(means) > _NEGLIGIBLE)
    first = pairs.owners.searchsorted(np.arange(len(raced.units) + 1))
    entries = pairs.units, pairs.weights, pairs.chances, pairs.contexts
    return WeightedUnits(raced.positions, raced.units, first, *entries), directions_for


def _distinct(pairs: Pairs) -> Pairs:
    """Each pair's first entry, by owner. A pair that counted twice would break the error bound."""
    kept = np.sort(np.unique(fold(pairs.contexts, pairs.units), return_index=True)[1])
    kept = kept[pairs.contexts[kept] != NO_CONTEXT]
    return pairs.only(kept[pairs.owners[kept].argsort(kind="stable")])


def _directions(rotations: _Rotations, pairs: Pairs) -> Directions:
    """The rotations among these pairs, which may be a window's."""
    names = fold(pairs.contexts, pairs.units)
    order = names.argsort()
    entries = order[names.searchsorted(rotations.names, sorter=order).clip(max=len(names) - 1)]
    weights = rotations.weights * (names[entries] == rotations.names)
    entries, weights = entries[weights[:, 0] > 0], weights[weights[:, 0] > 0]
    # A pair that occurs twice in a branch has both weights in its first lane.
    first = (entries[:, :, None] == entries[:, None]).argmax(2)
    merged = np.zeros_like(weights)
    np.add.at(merged, (np.arange(len(first))[:, None], first), weights)
    return Directions(entries, merged / np.linalg.norm(merged, axis=1, keepdims=True))


@compiled
def _follow(
    state: HostState,
    worth: Reals,
    ids: TokenIds,
    trees: HostTree,
    steps: Indices,
    columns: Indices,
    step_contexts: Contexts,
    contexts: Contexts,
    units: Units,
    weights: Scores,
) -> None:
    """Write each step's context, and the pairs of each branch (`steps`, `columns`) that raced."""
    zero, row = np.zeros(1, np.int64), 0
    for step in range(len(ids)):
        commit(state, zero, ids[None], zero, zero + step)
        step_contexts[step] = contexts_along(state, 0, zero[:0])[0]
        raced = unit_of(state, ids[step]) != SILENT and step_contexts[step] != NO_CONTEXT
        while row < len(steps) and steps[row] == step:
            found = pairs_of(state, worth, branch_in(state, 0, trees, step, columns[row]))
            for lane in range(len(found[0]) if raced else 0):
                contexts[row, lane], units[row, lane] = found[0][lane], found[1][lane]
                weights[row, lane] = found[2][lane]
            row += 1
