"""Lookahead with trained heads on a server, through preemption and recycled slots."""

from torch import Tensor

from ..pick.torch_picker import TorchPicker
from .head import Head
from .head_predictor import HeadPredictor
from .rule import LookaheadRule
from .tree import WIDTH, Tree, likeliest, offers_choice


class SlotLookahead:
    def __init__(self, head: Head, picker: TorchPicker) -> None:
        self.head, self._picker = head, picker
        self._predictor = HeadPredictor(head, len(picker.state.seen))
        self._rule = LookaheadRule(picker)
        self._suspended: dict[str, list[Tensor]] = {}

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
        self,
        logits: Tensor,
        states: Tensor,
        slots: Tensor,
        last_tokens: Tensor,
        temperatures: Tensor,
        live: Tensor,
    ) -> Tensor:
        """`states` are the last layer's, which gave the logits. Only `live` rows are kept."""
        steps = self._picker.state.seen[slots]
        last_tokens = last_tokens.clamp(0, self.head.shape.vocab_size - 1)
        self._predictor.observe(slots, steps, last_tokens, states, live)
        candidates, chances = likeliest(logits, WIDTH)
        following = self._predictor.predict(slots, steps, candidates, temperatures[:, None, None])
        looking = offers_choice(chances)
        tree = Tree(candidates, chances * looking[:, None], *following)
        return self._rule.pick(logits, slots, tree, live & looking)

    def _slot_state(self, slot: int) -> list[Tensor]:
        return [*self._rule.slot_state(slot), *self._predictor.slot_state(slot)]
