"""The picker on a torch device, with the whole step as engines take it."""

from functools import partial

import torch
from torch import Tensor

from ..format.key import Key
from ..format.message import ResponseMark
from .agreement import device_backend
from .cpu_tensors import CpuOnTensors
from .picker import Picker
from .state import Overrides, first_filter, new_state
from .tensors import TensorBackend, TensorOverrides, to_device, to_tensor


class TorchPicker(Picker[Tensor, Tensor, Tensor]):
    """Each step: `commit` the new tokens, `pick` from the final logits, `force` the pick.

    Index arguments are int64 tensors on the picker's device.
    """

    def __init__(
        self, key: Key, slots: int, device: torch.device, *, backend: TensorBackend | None = None
    ) -> None:
        self.device = device
        backend = backend or (CpuOnTensors() if device.type == "cpu" else device_backend(device))
        arrays = new_state(key, slots, key.vocabulary.units)
        state = to_device(arrays, device, doubles=isinstance(backend, CpuOnTensors))
        place = partial(to_tensor, device=device)
        super().__init__(key, backend, state, place, place(first_filter(key)))

    def warm_up(self, vocab_size: int) -> None:
        """Compile now, so that no request waits for it. Overwrites slot 0."""
        slot = torch.zeros(1, dtype=torch.long, device=self.device)
        logits = torch.zeros((1, vocab_size), device=self.device)
        self.start(0, ResponseMark(0, 0, b""))
        self.commit(slot, slot.int()[None], slot.int(), slot.int() + 1, 1)
        self.force(logits, self.pick(logits, slot))
        self.start(0, None)

    def pick(
        self,
        logits: Tensor,
        slots: Tensor,
        drafts: Tensor | None = None,
        overrides: TensorOverrides | None = None,
    ) -> Tensor:
        """Choose each row's context, as if its `drafts` came first, and then its token."""
        nothing = slots.new_empty((len(slots), 0))
        steps = self.state.seen[slots]
        if drafts is not None:
            steps += (drafts >= 0).sum(1)
        contexts = self.choose_contexts(slots, nothing if drafts is None else drafts)
        overrides = overrides or Overrides(nothing, nothing.float())
        return self.choose_tokens(logits.float(), slots, contexts, steps, overrides)

    def force(
        self, logits: Tensor, picked: Tensor, rest: float = -torch.inf, *, in_place: bool = False
    ) -> Tensor:
        """Logits from which any sampler can only draw `picked`."""
        source = logits.float().contiguous()
        out = source if in_place else torch.empty_like(source)
        self._backend.force(source, picked, rest, out)
        return out.to(logits.dtype)
