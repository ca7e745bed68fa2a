"""Where in a long text to test."""

import math
from typing import NamedTuple

from . import budget
from .decoding.certify import LIST_SIZE

NARROWEST, WIDTHS = 96, 7
WINDOW_LIST_SIZE = 16


class Window(NamedTuple):
    """A stretch of units, its share of the budget, and how many messages to list for it."""

    start: int
    stop: int
    share: float
    list_size: int


def windows(length: int) -> list[Window]:
    """The whole text, then overlapping windows of doubling widths."""
    widths = [w for i in range(WIDTHS) if (w := NARROWEST << i) <= length * 3 // 4]
    counts = [1 + math.ceil((length - width) / (width // 3)) for width in widths]
    whole_share, *shares = budget.window_shares(counts)
    # A short text's seals are cheap to test, so a longer list takes about the same time.
    found = [Window(0, length, whole_share, LIST_SIZE * min(4, max(1, 256 // max(length, 1))))]
    for width, count, share in zip(widths, counts, shares, strict=True):
        starts = (i * (length - width) // (count - 1) for i in range(count))
        found += [Window(start, start + width, share, WINDOW_LIST_SIZE) for start in starts]
    return found
