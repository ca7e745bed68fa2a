"""Windows of a long text that aren't tested, because their like has given nothing.

Leaving a test out can't cause an error, and its share goes to no other.
"""

from collections.abc import Sequence

import numpy as np

from ..arithmetic import fold
from ..arrays import Flags, Indices
from .decoding.certify import Checks
from .pairs import Stretches
from .weights import Effort, WeightedUnits, WeightedView
from .windows import Windows

_LONG = 16_384  # units; a shorter text has little to save
_RUN_DOUBLINGS = 5  # a run is 32 units, which is wider than any context
_SEARCHED, _PROMISING = 1, 2
# A window with this p-value may certify when it is cut otherwise. Few unmarked texts have one.
_NEAR_MISS = 0.5


class Repeats:
    """In one reading: repetitive windows that have the same pairs get the same result."""

    def __init__(self, weighted: WeightedUnits) -> None:
        self._applies = len(weighted.units) > _LONG
        self._missed: set[int] = set()
        self._digests: dict[int, int] = {}

    def fresh(self, stretches: Stretches, batch: Windows) -> Flags:
        """Which of the windows have a pair, and are worth a test."""
        self._digests, fresh = {}, stretches.sizes > 0
        if not self._applies:
            return fresh
        for row in np.flatnonzero(2 * stretches.sizes < batch.stops - batch.starts).tolist():
            contexts, units, weights, _, chances = stretches.stretch(row)
            columns = (c.tobytes() for c in (contexts, units, weights, chances) if c is not None)
            self._digests[row] = hash((batch.shares[row], *columns))
            fresh[row] &= self._digests[row] not in self._missed
        return fresh

    def note(self, tested: Flags, checks: Checks, alpha: float) -> None:
        """`tested` is what `fresh` returned last."""
        if self._digests:
            missed = tested.nonzero()[0][~checks.certified(alpha)].tolist()
            self._missed.update(self._digests[row] for row in missed if row in self._digests)


class EarlierViews:
    """Under one key: a repair leaves most of a long text as an earlier view had it.

    Runs of weighted units are hashed into a table. A changed unit makes 32 new runs, and is missed
    only if all of them fall on taken slots. A view takes at most a quarter of the slots.
    """

    def __init__(self, readings: Sequence[WeightedView]) -> None:
        longest = max((len(one.weighted.units) for one in readings), default=0)
        # An assistant's readings are all of one view, and differ in how they test it.
        self._applies = (
            longest > _LONG and len(readings) > 1 and all(r.effort == Effort() for r in readings)
        )
        self._table = np.zeros(1 << (4 * longest * self._applies).bit_length(), np.uint8)
        self._slots: Indices = np.empty(0, np.int64)

    def untried(self, weighted: WeightedUnits, found: Windows) -> Windows:
        """Those with a change, a near miss or a mark, whose spans must come from one view."""
        if not self._applies:
            return found
        self._slots = (_runs(weighted) >> 16) & (len(self._table) - 1)
        new_before = np.append(0, np.cumsum(self._table[self._slots] != _SEARCHED))
        self._table[self._slots] |= _SEARCHED
        return found.only(new_before[found.stops] > new_before[found.starts])

    def note(self, batch: Windows, checks: Checks, alpha: float) -> None:
        """`batch` is of the reading that `untried` saw last."""
        if not self._applies:
            return
        for row in checks.certified(max(alpha, _NEAR_MISS)).nonzero()[0]:
            start, stop, _ = batch[row]
            if stop - start < len(self._slots):  # the whole text says nothing about where
                self._table[self._slots[start:stop]] |= _PROMISING


def _runs(weighted: WeightedUnits) -> Indices:
    """A hash of the run that ends at each unit."""
    runs = fold(fold(1, weighted.units), weighted.entry_weights.view(np.int32).astype(np.int64))
    for doubling in range(_RUN_DOUBLINGS):
        length = 1 << doubling
        runs[length:] = fold(runs[length:], runs[:-length])
    return np.asarray(runs)
