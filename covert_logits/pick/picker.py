"""What an engine calls: a batch of sequences on one torch device."""

from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..key import Key
from ..message import Codebook, Mark
from . import cpu
from .agreement import device_backend
from .state import Overrides, new_state, to_device, to_tensor


class Picker:
    """Each step: `commit` the new tokens, `pick` from the final logits, `force` the pick.

    Index arguments are int64 tensors on the picker's device. See `cpu` for their meaning.
    """

    def __init__(
        self, key: Key, slots: int, device: torch.device, *, backend: ModuleType | None = None
    ) -> None:
        self.codebook = Codebook(key)
        self.device = device
        self._backend = backend or (cpu if device.type == "cpu" else device_backend(device))
        arrays = new_state(key, slots, key.vocabulary.units)
        self.state = to_device(arrays, device)
        # On the CPU the tensors share the arrays' memory.
        self._backend_state = arrays if self._backend is cpu else self.state

    def warm_up(self, vocab_size: int) -> None:
        """Compile now, so that no request waits for it. Overwrites slot 0."""
        slot = torch.zeros(1, dtype=torch.long, device=self.device)
        logits = torch.zeros((1, vocab_size), device=self.device)
        self.start(0, Mark(0, 0, b""))
        self.commit(slot, slot.int()[None], slot.int(), slot.int() + 1, 1)
        self.force(logits, self.pick(logits, slot))
        self.start(0, None)

    def start(self, slot: int, mark: Mark | None) -> None:
        """Give a slot to a new sequence. None leaves it unmarked."""
        self.rewind(slot)
        self.state.marked[slot].fill_(mark is not None)
        if mark is not None:
            self.state.secrets[slot] = to_tensor(mark.secrets(self.codebook), self.device)

    def rewind(self, slot: int) -> None:
        """Forget a slot's tokens; the next `commit` reads its history from the start."""
        for array in (self.state.seen, self.state.recent, self.state.used):
            array[slot].zero_()

    def commit(self, slots: Tensor, tokens: Tensor, begin: Tensor, end: Tensor, most: int) -> None:
        self._call(self._backend.commit, self._backend_state, slots, tokens, begin, end, most)

    def contexts_after(self, slots: Tensor, drafts: Tensor) -> Tensor:
        return self._call(self._backend.contexts_after, self._backend_state, slots, drafts)

    def pair_tails(self, slots: Tensor, contexts: Tensor, units: Tensor) -> Tensor:
        return self._call(self._backend.pair_tails, self._backend_state, slots, contexts, units)

    def pick(
        self,
        logits: Tensor,
        slots: Tensor,
        drafts: Tensor | None = None,
        overrides: Overrides | None = None,
    ) -> Tensor:
        nothing = slots.new_empty((len(slots), 0))
        steps = self.state.seen[slots]
        if drafts is not None:
            steps += (drafts >= 0).sum(1)
        contexts = self.contexts_after(slots, nothing if drafts is None else drafts)
        overrides = overrides or Overrides(nothing, nothing.float())
        if self._backend is cpu:
            overrides = Overrides(*map(_array, overrides))
        arguments = logits.float(), slots, contexts, steps, overrides
        return self._call(self._backend.pick, self._backend_state, *arguments)

    def force(
        self, logits: Tensor, picked: Tensor, rest: float = -torch.inf, *, in_place: bool = False
    ) -> Tensor:
        """Logits from which any sampler can only draw `picked`."""
        source = logits.float().contiguous()
        out = source if in_place else torch.empty_like(source)
        self._call(self._backend.force, source, picked, rest, out)
        return out.to(logits.dtype)

    def _call(self, operation: Any, *arguments: Any) -> Tensor:
        if self._backend is cpu:
            result = operation(*(_array(a) if isinstance(a, Tensor) else a for a in arguments))
            return torch.from_numpy(np.empty(0) if result is None else result)
        tensor: Tensor = operation(*arguments)
        return tensor


def _array(tensor: Tensor) -> np.ndarray[Any, Any]:
    return tensor.contiguous().numpy(force=True)
