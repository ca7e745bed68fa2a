"""Which context each unit of a text is scored under."""

import numpy as np

from .arithmetic import fold
from .compiled import Array, compiled


@compiled
def first_sight(seen: Array, value: int) -> bool:
    """Add a nonzero hash to an open-addressing set from `new_set`; False if it was there."""
    slot = (value >> 16) & (len(seen) - 1)
    while seen[slot] != 0:
        if seen[slot] == value:
            return False
        slot = (slot + 1) & (len(seen) - 1)
    seen[slot] = value
    return True


@compiled
def new_set(capacity: int) -> Array:
    size = 16
    while size < 3 * capacity:
        size *= 2
    return np.zeros(size, np.int64)


@compiled
def choose_contexts(units: Array, start: int, stop: int, widths: Array) -> Array:
    """For each of units[start:stop], the narrowest context not yet used in that range.

    Zeros stand in for the units before a text's start.
    """
    contexts = np.zeros(stop - start, np.int64)
    used = new_set(stop - start)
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
