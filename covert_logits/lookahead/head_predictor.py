"""A trained head and its memory of each sequence, for any engine.

Shapes are fixed, and nothing here waits for the device.
"""

from torch import Tensor

from .head import Head
from .heads.parts import CHOICES, Step

__all__ = ["CHOICES", "HeadPredictor"]


class HeadPredictor:
    def __init__(self, head: Head, slots: int) -> None:
        self._head, self._network = head, head.network
        self._memory = head.network.new_memory(slots)

    def slot_state(self, slot: int | slice) -> list[Tensor]:
        """Views of all that a sequence needs to go on in another slot. Zeros start a new one."""
        return [part[slot] for part in self._memory]

    def read_prompts(self, slots: Tensor, tokens: Tensor) -> None:
        """Optional, before these slots' first live `observe`: lets the head copy from the prompt.

        `tokens` [rows, any length] end with each prompt's last, and are padded with -1 on the left.
        Only the last `head.shape.memory` count.
        """
        self._network.read_prompts(self._memory, slots, tokens)

    def observe(
        self, slots: Tensor, steps: Tensor, tokens: Tensor, states: Tensor, live: Tensor
    ) -> None:
        """`states` follow `tokens`, each of which is its row's generated token number `steps`."""
        states = states.to(self._memory[0])
        self._network.observe(self._memory, Step(slots, steps, live), tokens, states)

    def predict(
        self, slots: Tensor, steps: Tensor, candidates: Tensor, temperature: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """Tokens and probabilities [rows, width, 1, CHOICES] that follow each candidate."""
        scale = self._head.sharpness / temperature
        tokens, probabilities = self._network.follow(self._memory, slots, steps, candidates, scale)
        return tokens[:, :, None], probabilities[:, :, None]
