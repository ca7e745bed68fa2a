"""A trained head and its memory of each sequence, for any engine."""

import torch
from torch import Tensor

from .head import Head

CHOICES = 3


class HeadPredictor:
    def __init__(self, head: Head, slots: int) -> None:
        self._head = head
        shape, like = head.shape, head.center
        self._memories = like.new_zeros((slots, shape.memory, 2 * shape.width))
        self._states = like.new_zeros((slots, shape.hidden_size))

    def slot_state(self, slot: int | slice) -> list[Tensor]:
        return [self._memories[slot], self._states[slot]]

    def observe(
        self, slots: Tensor, steps: Tensor, tokens: Tensor, states: Tensor, live: Tensor
    ) -> None:
        """`states` follow `tokens`, each of which is its row's generated token number `steps`."""
        head, states = self._head, states.to(self._states)
        memory = head.memories(head.encode(self._states[slots], tokens), states)
        place = slots, (steps - 1) % head.shape.memory
        self._memories[place] = torch.where(live[:, None], memory, self._memories[place])
        self._states[slots] = torch.where(live[:, None], states, self._states[slots])

    def predict(
        self, slots: Tensor, steps: Tensor, candidates: Tensor, temperature: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """Tokens and probabilities [rows, width, 1, CHOICES] that follow each candidate."""
        head, size = self._head, self._head.shape.memory
        ages = (steps[:, None] - 1 - torch.arange(size, device=steps.device)) % size + 1
        ages = (ages * (ages <= steps[:, None]))[:, None].float()
        encoded = head.encode(self._states[slots, None], candidates)
        logits = head.forward(encoded, self._memories[slots], ages).float()
        probabilities, rows = (logits * (head.sharpness / temperature)).softmax(2).topk(CHOICES)
        return head.token_of[rows][:, :, None], probabilities[:, :, None]
