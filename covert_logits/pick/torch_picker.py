"""The one door to the pick for engines, on any torch device."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ..format.key import Key
from ..format.message import Codebook, ResponseMark
from .backend import Backend
from .host import Host
from .state import MARKED, SECRETS, SLOT, Drafts, History, Picks, new_state


class TorchPicker:
    """A batch of sequences, each in a slot. `Backend` explains the arguments.

    With `fused`, the pick runs on the device, in Triton; `agreement.checked_picker` makes sure of
    those kernels first. Without, it runs on the host.
    """

    def __init__(
        self,
        key: Key,
        slots: int,
        device: torch.device,
        *,
        fused: bool = False,
        always_picks: bool = False,
    ) -> None:
        self.codebook, self.device = Codebook(key), device
        arrays = new_state(key, slots, key.vocabulary.units, always_picks=always_picks)
        self.backend: Backend
        if fused:
            from .fused import Fused

            self.backend = Fused(arrays, device)
        else:
            self.backend = Host(arrays)
        self.state = self.backend.state
        zeros = torch.zeros_like(self.state.seen)
        self.no_history = History(zeros[:, None], zeros, zeros)

    def start(self, marks: Mapping[int, ResponseMark | None]) -> Tensor:
        """Give these slots to new sequences, in one write. None leaves one unmarked."""
        staged = np.zeros((len(marks), SECRETS + self.state.secrets.shape[1]), np.uint32)
        for row, (slot, mark) in zip(staged, marks.items(), strict=True):
            row[SLOT] = slot
            if mark is not None:
                row[MARKED], row[SECRETS:] = 1, mark.secrets(self.codebook)
        return self.backend.start(staged)

    def rewind(self, slot: int) -> None:
        """Forget a slot's tokens; the next step reads its history from the start."""
        for array in (self.state.seen, self.state.recent):
            array[slot : slot + 1] = 0  # a single entry would be copied to the device, and wait
        self.state.used[slot] = self.state.used_at_start

    def commit(self, slots: Tensor, history: History[Tensor]) -> None:
        self.backend.commit(slots, history)

    def pick(self, logits: Tensor, slots: Tensor, history: History[Tensor] | None = None) -> Tensor:
        """A token for each row of final logits; -1 if it is unmarked or no distribution."""
        return self.step(logits, slots, history).tokens.view(-1)

    def step(
        self,
        logits: Tensor,
        slots: Tensor,
        history: History[Tensor] | None = None,
        drafts: Drafts[Tensor] | None = None,
        out: Picks[Tensor] | None = None,
    ) -> Picks[Tensor]:
        """Like `pick`, for sequences that may have drafts."""
        return self.backend.pick(logits, slots, history or self.no_history, drafts, out)

    def force(self, logits: Tensor, picked: Tensor, rest: float = -torch.inf) -> Tensor:
        """Logits from which any sampler can only draw `picked`."""
        return self.backend.force(logits, picked, rest)
