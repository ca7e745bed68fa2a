"""Lookahead on a server, through preemption and recycled slots."""

import torch
from torch import Tensor

from ..pick.state import History, Picks
from ..pick.torch_picker import TorchPicker
from .head import Head
from .head_predictor import HeadPredictor
from .rule import LookaheadRule
from .tree import WIDTH, Tree, likeliest, offers_choice

ALL_SLOTS = slice(None)


class SlotLookahead:
    """By itself it looks ahead along speculative drafts, with `rule.step`."""

    def __init__(self, picker: TorchPicker) -> None:
        self.rule = LookaheadRule(picker)
        self._memory = self.rule.memory()
        self._suspended: dict[str, list[Tensor]] = {}

    def start(self, slots: Tensor, history: History[Tensor]) -> None:
        for part in self._memory:
            part.index_fill_(0, slots, 0)

    def suspend(self, request_id: str, slot: int) -> None:
        """The table of replaced scores can't be rebuilt from the tokens, so it is set aside."""
        self._suspended[request_id] = [part[slot].clone() for part in self._memory]

    def resume(self, request_id: str, slot: int) -> None:
        for part, saved in zip(self._memory, self.forget(request_id), strict=False):
            part[slot] = saved

    def forget(self, request_id: str) -> list[Tensor]:
        return self._suspended.pop(request_id, [])


class HeadLookahead(SlotLookahead):
    def __init__(self, picker: TorchPicker, head: Head) -> None:
        super().__init__(picker)
        self.head, self._predictor = head, HeadPredictor(head, len(picker.state.seen))
        self._memory += self._predictor.slot_state(ALL_SLOTS)

    def start(self, slots: Tensor, history: History[Tensor]) -> None:
        """The history holds each prompt before its answer."""
        super().start(slots, history)
        back = torch.arange(-self.head.shape.memory, 0, device=slots.device)
        places = history.begin[slots, None] + back
        prompts = history.tokens[slots[:, None], places.clamp(min=0)].long()
        self._predictor.read_prompts(slots, prompts.masked_fill(places < 0, -1))

    def pick(
        self,
        logits: Tensor,
        slots: Tensor,
        history: History[Tensor],
        states: Tensor,
        positions: Tensor,
        temperatures: Tensor,
        out: Picks[Tensor] | None = None,
    ) -> Tensor:
        """`states` are the last layer's, at `positions` in the history, and gave the logits."""
        rows = slots.clamp(min=0)
        ends = history.end[rows].long()
        steps, live = ends - history.begin[rows], positions + 1 == ends  # not a prefill's chunk
        last_tokens = (
            history.tokens[rows, positions].long().clamp(0, self.head.shape.vocab_size - 1)
        )
        self._predictor.observe(rows, steps, last_tokens, states, live)
        candidates, chances = likeliest(logits, WIDTH)
        following = self._predictor.predict(rows, steps, candidates, temperatures[rows, None, None])
        tree = Tree(candidates, chances * (live & offers_choice(chances))[:, None], *following)
        return self.rule.pick(logits, slots, tree, history, out)
