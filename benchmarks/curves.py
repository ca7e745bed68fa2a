"""Recovery against length: every text is cut, turned into text, and read again."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from covert_logits.detection.assistance.protocol import Predictions
from covert_logits_hf import ModelAssist

from .report import interval, resample
from .setup import model_and_tokenizer

TARGET_LENGTHS = (58, 68, 125, 150, 300)


@dataclass(frozen=True)
class Curve:
    lengths: np.ndarray
    bit_errors: np.ndarray  # [texts, lengths], of the best guess
    p_values: np.ndarray

    def recovered(self, alpha=None):
        """With no alpha, whether the guess is right."""
        return (self.bit_errors == 0) & (self.p_values <= (alpha or 1))

    def at(self, length, alpha=None):
        return self.recovered(alpha)[:, np.abs(self.lengths - length).argmin()]

    def tokens(self, level, alpha=None, seed=0):
        return self.crossing(self.recovered(alpha), level, seed)

    def crossing(self, values, level, seed=0):
        """The length from which on the mean stays above `level`, with bootstrap replicates."""

        def length(rows):
            means = rows.mean(0)
            last = max(np.flatnonzero(means < level - 1e-9), default=-1)
            if last in (-1, len(means) - 1):
                return self.lengths[0] if last < 0 else np.inf
            return np.interp(level, means[last : last + 2], self.lengths[last : last + 2])

        return resample(length, values, seed)

    def describe(self, estimates):
        return interval(estimates, 0) if np.isfinite(estimates[0]) else f"over {self.lengths[-1]}"


class PrefixAssist(ModelAssist):
    """A causal model's predictions for a text also serve each of its beginnings."""

    known: ClassVar = {}

    def __init__(self, name, **settings):
        model, tokenizer = model_and_tokenizer(name)
        super().__init__(model, tokenizer=tokenizer, **settings)

    def predict(self, passages):
        return [self._predictions(passage) for passage in passages]

    def _predictions(self, passage):
        count = len(passage.ids)
        earlier = self.known.setdefault((self.name, *passage.context), [])
        for ids, predictions in earlier:
            if ids[:count] == passage.ids:
                return Predictions(*(part[:count] for part in predictions))
        earlier.append((passage.ids, *super().predict([passage])))
        return earlier[-1][1]


@cache
def curve_of(cell):
    longest = cell.length
    steps = np.geomspace(longest / 12, longest, 24).round().astype(int)
    lengths = np.unique([*steps, *(n for n in TARGET_LENGTHS if n <= longest)])
    read, rows = cell.reader(), []
    for ids, payload in zip(cell.ids, cell.payloads, strict=True):
        found = [read(cell.key.vocabulary.decode(ids[:n])) for n in lengths[::-1]][::-1]
        rows.append([(((guess or 0) ^ payload).bit_count() / cell.bits, p) for guess, p in found])
    return Curve(lengths, *np.moveaxis(rows, 2, 0))
