"""Assistants that cost nothing to run, for statistics over many keys."""

from functools import cache

import numpy as np

from covert_logits.detection.assistance.protocol import Predictions
from covert_logits.detection.assistance.sampling import StatedSettings
from covert_logits.format.message import ResponseMark

from .support import SMOL, embed, seeded_key

CHOICES = 6


@cache
def words():
    """Whole words with distinct units, so that a text tokenizes back to the same ids."""
    vocabulary = seeded_key(SMOL).vocabulary
    tokens = enumerate(vocabulary.tokens[:4000])
    return np.array([i for i, t in tokens if t[:1] == b" " and t[1:].isalpha() and t.islower()])


class ToyModel:
    """A low-entropy language model: what follows depends on the last two tokens and the topic."""

    name, settings, max_length, holds_a_model = "toy", StatedSettings(), 4096, False

    def __init__(self):
        self.calls = []

    def following(self, history):
        rng = np.random.default_rng([history[0], *history[-2:]])
        logits = np.sort(rng.standard_normal(CHOICES) * rng.choice([1.5, 12, 12]))[::-1]
        return rng.choice(words(), CHOICES, replace=False), logits - np.logaddexp.reduce(logits)

    def answer(self, key, payload, length, seed=0, prompt=None):
        """With `payload` None, the answer is marked under an unrelated key."""
        opening = self.opening(prompt and [{"content": prompt}])

        def next_logits(ids):
            logits, (tokens, log_p) = np.full(4000, -np.inf), self.following(opening + ids)
            logits[tokens] = log_p
            return logits

        if payload is None:
            key, payload = seeded_key(SMOL, "unrelated", for_server=True), seed
        return embed(key, ResponseMark.seeded(key, payload, seed), next_logits, length)

    def vocabulary(self, of_keys):
        return of_keys[0]

    def opening(self, messages):
        return [len(messages[-1]["content"]) if messages else 0, 1]

    def predict(self, passages):
        self.calls.append(passages)
        return [self._predict(*passage) for passage in passages]

    def _predict(self, context, ids):
        rows = [self.following(context + ids[:i]) for i in range(len(ids))]
        top_ids, top = map(np.array, zip(*rows, strict=True))
        own = np.where(top_ids == np.array(ids)[:, None], top, -15).max(1)
        return Predictions(own, top_ids, top)


class ErraticAssist(ToyModel):
    """Its probabilities are noise, and it names some tokens twice, the text's own among them."""

    def _predict(self, context, ids):
        rng = np.random.default_rng(len(ids))
        top_ids = np.column_stack([ids, ids, rng.integers(250, 270, (len(ids), 3))])
        top = np.log(np.sort(rng.dirichlet([0.3] * 5, len(ids)))[:, ::-1] + 1e-9)
        return Predictions(top[:, 2], top_ids, top)
