"""What may follow each candidate, by a predictor that reads the model's hidden states."""

import threading
from typing import Any, Protocol

import torch
from torch import Tensor

from .releases import CACHE_NAME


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
