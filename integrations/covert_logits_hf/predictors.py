"""What may follow each candidate, by a predictor that reads the model's hidden states."""

import threading
from typing import Any, Protocol

import torch
from torch import Tensor

from covert_logits.lookahead.head import Head
from covert_logits.lookahead.head_predictor import HeadPredictor

from .releases import CACHE_NAME
from .sampling import Sampling


class Predictor(Protocol):
    def observe(self, input_ids: Tensor) -> None:
        """Called at every step, after the model's forward pass."""

    def predict(self, rows: Tensor, candidates: Tensor, depth: int) -> tuple[Tensor, Tensor]:
        """A `Tree`'s tokens and probabilities, for these rows of the batch."""
        ...


class Tap:
    """The loop's latest forward pass, seen through a hook on the model's decoder."""

    cache: Any
    hidden: Tensor

    def __init__(self, model: Any) -> None:
        self._follows_any_cache = True
        self._mask: Tensor | None = None
        self._thread = threading.get_ident()  # other threads may be using the model too
        self._hook = model.get_decoder().register_forward_hook(self._record, with_kwargs=True)

    def expect_pass(self) -> None:
        """The next pass is the loop's, even if it has a new cache."""
        self._follows_any_cache = True

    def mask(self, length: int) -> Tensor:
        """[batch, length]: which positions so far aren't padding."""
        if not isinstance(self._mask, Tensor) or self._mask.shape != (len(self.hidden), length):
            return torch.ones(
                (len(self.hidden), length), dtype=torch.bool, device=self.hidden.device
            )
        return self._mask.bool()

    def close(self) -> None:
        self._hook.remove()

    def _record(self, module: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        if threading.get_ident() != self._thread or not hasattr(output, "last_hidden_state"):
            return
        # Lookahead runs the model on other caches, and so may a processor, as for guidance.
        if self._follows_any_cache or output.get(CACHE_NAME) is self.cache:
            self.cache, self.hidden = output.get(CACHE_NAME), output.last_hidden_state
            self._mask, self._follows_any_cache = kwargs.get("attention_mask"), False


class TrainedPredictor:
    def __init__(self, head: Head, tap: Tap, sampling: Sampling) -> None:
        self._head, self._tap, self._temperature = head, tap, sampling.temperature
        self._predictor: HeadPredictor | None = None

    def observe(self, input_ids: Tensor) -> None:
        states = self._tap.hidden[:, -1]
        rows = torch.arange(len(states), device=states.device)
        if self._predictor is None:
            self._predictor, self._steps = HeadPredictor(self._head, len(rows)), rows * 0
            tokens = rows * 0  # nothing has been generated, and this memory is never read
        else:
            tokens, self._steps = input_ids[:, -1], self._steps + 1
        self._predictor.observe(rows, self._steps, tokens, states, rows >= 0)

    def predict(self, rows: Tensor, candidates: Tensor, depth: int) -> tuple[Tensor, Tensor]:
        assert self._predictor is not None
        return self._predictor.predict(rows, self._steps[rows], candidates, self._temperature)
