"""Which context each unit of a text is scored under."""

from collections.abc import Sequence

import numpy as np

from ..arithmetic import fold
from ..arrays import Contexts, HashSet, Indices, Units
from ..compiled import compiled


class ContextRule:
    """A unit takes the narrowest of these widths whose context no earlier unit has taken."""

    def __init__(self, widths: Sequence[int], common_units: Sequence[int] = ()) -> None:
        """A common unit's context of width 1 counts as taken from the start."""
        self.taken_at_start: Contexts = fold(1, np.array(common_units, np.int64))
        self.widths = tuple(widths)
        self._as_array = np.array(self.widths)

    @property
    def width_mask(self) -> int:
        """The rule for a writer, which goes token by token: bit w is set for each width w."""
        return sum(1 << width for width in self.widths)

    def contexts_of(self, units: Units, start: int, stop: int) -> Contexts:
        """The rule for a reader of units[start:stop]. Zeros stand in before a text's start."""
        return _narrowest_unused(units, start, stop, self._as_array, self.taken_at_start)


@compiled
def first_sight(seen: HashSet, value: int) -> bool:
    """Add a nonzero hash to an open-addressing set from `new_set`; False if it was there."""
    slot = (value >> 16) & (len(seen) - 1)
    while seen[slot] != 0:
        if seen[slot] == value:
            return False
        slot = (slot + 1) & (len(seen) - 1)
    seen[slot] = value
    return True


@compiled
def new_set(capacity: int) -> HashSet:
    size = 16
    while size < 3 * capacity:
        size *= 2
    return np.zeros(size, np.int64)


@compiled
def _narrowest_unused(
    units: Units, start: int, stop: int, widths: Indices, taken: Contexts
) -> Contexts:
    contexts = np.zeros(stop - start, np.int64)
    used = new_set(stop - start + len(taken))
    for context in taken:
        first_sight(used, context)
    for i in range(start, stop):
        context, folded = 1, 0
        for width in widths:
            while folded < width:
                folded += 1
                context = fold(context, units[i - folded] if folded <= i else 0)
            if first_sight(used, context):
                contexts[i - start] = context
                break
    return contexts
