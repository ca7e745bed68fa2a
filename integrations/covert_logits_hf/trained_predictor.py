"""What may follow each candidate, by a trained head."""

import torch
from torch import Tensor

from covert_logits.lookahead.head import Head
from covert_logits.lookahead.head_predictor import HeadPredictor

from .predictors import Tap
from .sampling import Sampling


class TrainedPredictor:
    def __init__(self, head: Head, tap: Tap, sampling: Sampling) -> None:
        self._head, self._tap, self._temperature = head, tap, sampling.temperature
        self._predictor: HeadPredictor | None = None

    def observe(self, input_ids: Tensor) -> None:
        states = self._tap.hidden[:, -1]
        if self._predictor is None:
            self._rows = rows = torch.arange(len(states), device=states.device)
            self._predictor = HeadPredictor(self._head, len(rows))
            self._steps, self._live = rows * 0, rows >= 0
            prompts = input_ids.masked_fill(~self._tap.mask(input_ids.shape[1]), -1)
            self._predictor.read_prompts(rows, prompts)
            tokens = rows * 0  # nothing has been generated, and these are never read
        else:
            tokens, self._steps = input_ids[:, -1], self._steps + 1
        self._predictor.observe(self._rows, self._steps, tokens, states, self._live)

    def predict(self, rows: Tensor, candidates: Tensor, depth: int) -> tuple[Tensor, Tensor]:
        assert self._predictor is not None
        return self._predictor.predict(rows, self._steps[rows], candidates, self._temperature)
