"""A stretch of weighted units as (context, unit) pairs, which is what gets scored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arithmetic import NO_CONTEXT
from ..arrays import Contexts, Indices, Units, Weights
from ..compiled import compiled
from ..format.contexts import ContextRule
from .weights import WeightedUnits


class Pairs(NamedTuple):
    """Distinct pairs, so their pseudorandom bits are independent."""

    contexts: Contexts
    units: Units
    weights: Weights
    owners: Indices  # index in `WeightedUnits.units`


def pairs_in(weighted: WeightedUnits, rule: ContextRule, start: int, stop: int) -> Pairs:
    """The pairs of units[start:stop], with contexts counted from `start`."""
    contexts = rule.contexts_of(weighted.units, start, stop)
    entries = weighted.first, weighted.entry_units, weighted.entry_weights
    return Pairs(*_entries_with_context(contexts, start, *entries))


def all_pairs(weighted: WeightedUnits, rule: ContextRule) -> Pairs:
    return pairs_in(weighted, rule, 0, len(weighted.units))


def joined(parts: Sequence[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


@compiled
def _entries_with_context(
    chosen: Contexts, start: int, first: Indices, entry_units: Units, entry_weights: Weights
) -> tuple[Contexts, Units, Weights, Indices]:
    size = first[start + len(chosen)] - first[start]
    contexts, units = np.empty(size, np.int64), np.empty(size, np.int64)
    weights, owners = np.empty(size, np.float32), np.empty(size, np.int64)
    count = 0
    for i in range(start, start + len(chosen)):
        for entry in range(first[i], first[i + 1]):
            contexts[count], units[count] = chosen[i - start], entry_units[entry]
            weights[count], owners[count] = entry_weights[entry], i
            count += chosen[i - start] != NO_CONTEXT and weights[count] != 0
    return contexts[:count], units[:count], weights[:count], owners[:count]
