"""A rewritten text that remembers where its characters came from."""

import re
from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...arrays import Indices


class View(NamedTuple):
    text: str
    edits: tuple[Indices, ...] = ()  # for each rewrite, [2, points]: offsets after and before it

    def original(self, offsets: Indices) -> Indices:
        """Where offsets into this view's text lie in the text as given."""
        places = offsets.astype(np.float64)
        for after, before in reversed(self.edits):
            places = np.interp(places, after, before)
        return np.rint(places).astype(np.int64)

    def rewrite(
        self, pattern: re.Pattern[str], change: str | Callable[[re.Match[str]], str]
    ) -> "View":
        points, growth = array("q", (0, 0)), 0

        def replace(match: re.Match[str]) -> str:
            nonlocal growth
            new = change if isinstance(change, str) else change(match)
            if len(new) != len(match[0]):
                start, end = match.span()
                points.extend((start + growth, start, start + growth + len(new), end))
                growth += len(new) - len(match[0])
            return new

        text = pattern.sub(replace, self.text)
        if len(points) == 2:
            return View(text, self.edits)
        points.extend((len(text), len(self.text)))
        return View(text, (*self.edits, np.array(points).reshape(-1, 2).T))
