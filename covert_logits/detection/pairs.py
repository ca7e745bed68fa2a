"""A stretch of weighted units as (context, unit) pairs, which is what gets scored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arithmetic import NO_CONTEXT
from ..arrays import Contexts, Flags, Indices, Reals, Units, Weights
from ..compiled import kernel
from ..format.contexts import ContextRule
from .weights import WeightedUnits


class Pairs(NamedTuple):
    """Distinct pairs, so their pseudorandom bits are independent."""

    contexts: Contexts
    units: Units
    weights: Weights  # negative for a rival
    owners: Indices  # index in `WeightedUnits.units`
    chances: Reals | None = None

    def only(self, kept: Flags | Indices | slice) -> "Pairs":
        return Pairs._make(None if column is None else column[kept] for column in self)


class Stretches(NamedTuple):
    """Several stretches' pairs: those of stretch i are pairs[bounds[i] : bounds[i + 1]]."""

    pairs: Pairs
    bounds: Indices

    @classmethod
    def of(cls, pairs: Pairs) -> "Stretches":
        return cls(pairs, np.array([0, len(pairs.units)]))

    @property
    def sizes(self) -> Indices:
        return self.bounds[1:] - self.bounds[:-1]

    def stretch(self, row: int) -> Pairs:
        return self.pairs.only(slice(self.bounds[row], self.bounds[row + 1]))

    def only(self, kept: Flags) -> "Stretches":
        bounds = np.append(0, self.sizes[kept].cumsum())
        return Stretches(self.pairs.only(kept.repeat(self.sizes)), bounds)


def stretches_in(
    weighted: WeightedUnits, rule: ContextRule, starts: Indices, stops: Indices
) -> Stretches:
    """The pairs of each units[start:stop], with contexts counted from `start` unless given."""
    given, first = weighted.entry_contexts, weighted.first
    if given is None:
        chosen = rule.contexts_in(weighted.units, starts, stops)
    else:
        chosen = np.ones(np.sum(stops - starts), np.int64)
    columns = np.empty((3, np.add.reduce(first[stops] - first[starts])), np.int64)
    bounds = np.zeros(len(starts) + 1, np.int64)
    _entries_with_context(chosen, starts, stops, first, columns, bounds)
    contexts, entries, owners = columns[:, : bounds[-1]]
    contexts = contexts if given is None else given[entries]
    chances = None if weighted.entry_chances is None else weighted.entry_chances[entries]
    units, weights = weighted.entry_units[entries], weighted.entry_weights[entries]
    return Stretches(Pairs(contexts, units, weights, owners, chances), bounds)


def pairs_in(weighted: WeightedUnits, rule: ContextRule, start: int, stop: int) -> Pairs:
    return stretches_in(weighted, rule, np.array([start]), np.array([stop])).pairs


def all_pairs(weighted: WeightedUnits, rule: ContextRule) -> Pairs:
    return pairs_in(weighted, rule, 0, len(weighted.units))


def joined(parts: Sequence[Pairs]) -> Pairs:
    columns = zip(*parts, strict=True)
    return Pairs._make(None if column[0] is None else np.concatenate(column) for column in columns)


@kernel
def _entries_with_context(
    chosen: Contexts, starts: Indices, stops: Indices, first: Indices, out: Indices, bounds: Indices
) -> None:
    """The rows of `out` get each entry's context, its index, and its owner."""
    done = count = 0
    for row in range(len(starts)):
        for i in range(starts[row], stops[row]):
            entry = first[i]
            while entry < first[i + 1] and chosen[done] != NO_CONTEXT:
                out[0, count], out[1, count], out[2, count] = chosen[done], entry, i
                count, entry = count + 1, entry + 1
            done += 1
        bounds[row + 1] = count
