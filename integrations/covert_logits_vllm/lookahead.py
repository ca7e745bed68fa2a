"""Lookahead with trained heads, through preemption and recycled slots."""

from typing import Any

import torch
from torch import Tensor

from covert_logits.lookahead.head import FINGERPRINT_TOKENS, Head
from covert_logits.lookahead.head_predictor import HeadPredictor
from covert_logits.lookahead.rule import WIDTH, LookaheadRule, Tree, likeliest
from covert_logits.pick.picker import Picker


class ServerLookahead:
    states: Tensor  # the last layer's, for the logits rows of the current step

    def __init__(self, path: str, picker: Picker, vllm_config: Any) -> None:
        self._picker, self._model_name = picker, vllm_config.model_config.model
        self._head = Head.load(path).to(picker.device, vllm_config.model_config.dtype)
        self._predictor = HeadPredictor(self._head, len(picker.state.seen))
        self._rule = LookaheadRule(picker)
        self._suspended: dict[str, list[Tensor]] = {}

    def require_model(self, model: Any) -> None:
        tokens = torch.arange(FINGERPRINT_TOKENS, device=self._picker.device)
        self._head.require_model(model.embed_input_ids(tokens), self._model_name)

    def start(self, slot: int) -> None:
        for part in self._slot_state(slot):
            part.zero_()

    def suspend(self, request_id: str, slot: int) -> None:
        """The table of replaced scores can't be rebuilt from the tokens, so it is set aside."""
        self._suspended[request_id] = [part.clone() for part in self._slot_state(slot)]

    def resume(self, request_id: str, slot: int) -> None:
        for part, saved in zip(self._slot_state(slot), self.forget(request_id), strict=False):
            part.copy_(saved)

    def forget(self, request_id: str) -> list[Tensor]:
        return self._suspended.pop(request_id, [])

    def pick(
        self, logits: Tensor, slots: Tensor, last_tokens: Tensor, temperatures: Tensor, live: Tensor
    ) -> Tensor:
        steps = self._picker.state.seen[slots]
        last_tokens = last_tokens.clamp(0, self._head.shape.vocab_size - 1)
        self._predictor.observe(slots, steps, last_tokens, self.states, live)
        candidates, chances = likeliest(logits, WIDTH)
        following = self._predictor.predict(slots, steps, candidates, temperatures[:, None, None])
        return self._rule.pick(logits, slots, Tree(candidates, chances, *following), live)

    def _slot_state(self, slot: int) -> list[Tensor]:
        return [*self._rule.slot_state(slot), *self._predictor.slot_state(slot)]
