"""A stretch of weighted units as (context, unit) pairs, which is what gets scored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arithmetic import NO_CONTEXT
from ..arrays import Contexts, Flags, Indices, Reals, Units, Weights
from ..compiled import compiled
from ..format.contexts import ContextRule
from .weights import WeightedUnits


class Pairs(NamedTuple):
    """Distinct pairs, so their pseudorandom bits are independent."""

    contexts: Contexts
    units: Units
    weights: Weights  # negative for a rival
    owners: Indices  # index in `WeightedUnits.units`
    chances: Reals | None = None

    def only(self, kept: Flags) -> "Pairs":
        return Pairs._make(None if column is None else column[kept] for column in self)


def pairs_in(weighted: WeightedUnits, rule: ContextRule, start: int, stop: int) -> Pairs:
    """The pairs of units[start:stop], with contexts counted from `start`."""
    chosen = rule.contexts_of(weighted.units, start, stop)
    contexts, entries, owners = _entries_with_context(chosen, start, weighted.first)
    chances = None if weighted.entry_chances is None else weighted.entry_chances[entries]
    units, weights = weighted.entry_units[entries], weighted.entry_weights[entries]
    return Pairs(contexts, units, weights, owners, chances)


def all_pairs(weighted: WeightedUnits, rule: ContextRule) -> Pairs:
    return pairs_in(weighted, rule, 0, len(weighted.units))


def joined(parts: Sequence[Pairs]) -> Pairs:
    columns = zip(*parts, strict=True)
    return Pairs._make(None if column[0] is None else np.concatenate(column) for column in columns)


@compiled
def _entries_with_context(
    chosen: Contexts, start: int, first: Indices
) -> tuple[Contexts, Indices, Indices]:
    size = first[start + len(chosen)] - first[start]
    contexts, entries, owners = np.empty((3, size), np.int64)
    count = 0
    for i in range(start, start + len(chosen)):
        for entry in range(first[i], first[i + 1] if chosen[i - start] != NO_CONTEXT else 0):
            contexts[count], entries[count], owners[count] = chosen[i - start], entry, i
            count += 1
    return contexts[:count], entries[:count], owners[:count]
