"""Where in a long text to test."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Flags, Indices, Scores
from . import budget
from .decoding.certify import LIST_SIZE

NARROWEST, WIDTHS = 96, 7
WINDOW_LIST_SIZE = 16
_BATCH_UNITS = 1 << 15


class Window(NamedTuple):
    """A stretch of units, and its share of the budget."""

    start: int
    stop: int
    share: float


@dataclass(frozen=True)
class Windows:
    """As columns, since a long text has a hundred thousand."""

    starts: Indices
    stops: Indices
    shares: Scores

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> Window:
        return Window(int(self.starts[row]), int(self.stops[row]), float(self.shares[row]))

    def only(self, kept: Flags | slice) -> "Windows":
        return Windows(self.starts[kept], self.stops[kept], self.shares[kept])

    def in_batches(self) -> Iterator["Windows"]:
        """Each is small enough for the processor's cache."""
        ends, first = np.add.accumulate(self.stops - self.starts), 0
        while first < len(self):
            stop = int(ends.searchsorted(ends[first] + _BATCH_UNITS))
            yield self.only(slice(first, stop))
            first = stop


def windows(length: int) -> Windows:
    """The whole text, then overlapping windows of doubling widths."""
    widths = [w for i in range(WIDTHS) if (w := NARROWEST << i) <= length * 3 // 4]
    counts = [1 + math.ceil((length - width) / (width // 3)) for width in widths]
    spread = zip(widths, counts, strict=True)
    starts = np.array([0, *(i * (length - w) // (n - 1) for w, n in spread for i in range(n))])
    lengths, shares = np.array([length, *widths]), np.array(budget.window_shares(counts))
    return Windows(starts, starts + lengths.repeat([1, *counts]), shares.repeat([1, *counts]))


def whole_list_size(length: int) -> int:
    """A short text's seals are cheap to test, so a longer list takes about the same time."""
    return LIST_SIZE * min(4, max(1, 256 // max(length, 1)))
