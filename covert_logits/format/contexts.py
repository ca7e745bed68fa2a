"""Which context each unit of a text is scored under."""

from collections.abc import Sequence

import numpy as np

from ..arithmetic import fold
from ..arrays import Contexts, HashSet, Indices, Units
from ..compiled import kernel, subroutine


class ContextRule:
    """A unit takes the narrowest of these widths whose context no earlier unit has taken."""

    def __init__(self, widths: Sequence[int], common_units: Sequence[int] = ()) -> None:
        """A common unit's context of width 1 counts as taken from the start."""
        self.taken_at_start: Contexts = fold(1, np.array(common_units, np.int64))
        self.widths = tuple(widths)
        self._as_array = np.array(self.widths)

    @property
    def identity(self) -> tuple[tuple[int, ...], bytes]:
        return self.widths, self.taken_at_start.tobytes()

    @property
    def width_mask(self) -> int:
        """The rule for a writer, which goes token by token: bit w is set for each width w."""
        return sum(1 << width for width in self.widths)

    def contexts_of(self, units: Units, start: int, stop: int) -> Contexts:
        """The rule for a reader of units[start:stop]. Zeros stand in before a text's start."""
        return self.contexts_in(units, np.array([start]), np.array([stop]))

    def contexts_in(self, units: Units, starts: Indices, stops: Indices) -> Contexts:
        """Likewise, for several stretches, one after the other."""
        sizes, taken = (stops - starts).tolist(), self.taken_at_start
        contexts, used = np.zeros(sum(sizes), np.int64), new_set(max(sizes) + len(taken))
        _narrowest_unused(units, starts, stops, self._as_array, taken, used, contexts)
        return contexts


@subroutine
def first_sight(seen: HashSet, value: int) -> bool:
    """Add a nonzero hash to an open-addressing set from `new_set`; False if it was there."""
    slot = (value >> 16) & (len(seen) - 1)
    while seen[slot] != 0:
        if seen[slot] == value:
            return False
        slot = (slot + 1) & (len(seen) - 1)
    seen[slot] = value
    return True


def new_set(capacity: int) -> HashSet:
    """A small one is sparser, since a collision costs more than clearing it does."""
    return np.zeros(1 << max(3 * capacity, min(8 * capacity, 1 << 14)).bit_length(), np.int64)


@kernel
def _narrowest_unused(
    units: Units,
    starts: Indices,
    stops: Indices,
    widths: Indices,
    taken: Contexts,
    room: HashSet,
    contexts: Contexts,
) -> None:
    done = 0
    for row in range(len(starts)):
        size = len(room)
        while size > 16 * (stops[row] - starts[row] + len(taken) + 1):
            size //= 2
        used = room[:size]
        for slot in range(size):
            used[slot] = 0
        for i in range(len(taken)):
            first_sight(used, taken[i])
        for i in range(starts[row], stops[row]):
            context, folded = 1, 0
            for attempt in range(len(widths)):
                while folded < widths[attempt]:
                    folded += 1
                    context = fold(context, units[i - folded] if folded <= i else 0)
                if first_sight(used, context):
                    contexts[done] = context
                    break
            done += 1
