"""`cpu` as a backend for torch tensors, whose memory it works on in place."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from ..arrays import Indices, Reals
from . import cpu
from .state import HostState, Overrides, State
from .tensors import TensorOverrides, TensorState


class CpuOnTensors:
    def __init__(self) -> None:
        self._viewed: tuple[TensorState, HostState] | None = None

    def commit(
        self,
        state: TensorState,
        slots: Tensor,
        tokens: Tensor,
        begin: Tensor,
        end: Tensor,
        most: int,
    ) -> None:
        cpu.commit(self._view(state), _ints(slots), _ints(tokens), _ints(begin), _ints(end), most)

    def choose_contexts(self, state: TensorState, slots: Tensor, drafts: Tensor) -> Tensor:
        return torch.from_numpy(cpu.choose_contexts(self._view(state), _ints(slots), _ints(drafts)))

    def choose_tokens(
        self,
        state: TensorState,
        logits: Tensor,
        slots: Tensor,
        contexts: Tensor,
        steps: Tensor,
        overrides: TensorOverrides,
    ) -> Tensor:
        rows = _ints(slots), _ints(contexts), _ints(steps)
        replaced = Overrides(_ints(overrides.units), _reals(overrides.tails))
        return torch.from_numpy(
            cpu.choose_tokens(self._view(state), _reals(logits), *rows, replaced)
        )

    def pair_tails(
        self, state: TensorState, slots: Tensor, contexts: Tensor, units: Tensor
    ) -> Tensor:
        return torch.from_numpy(
            cpu.pair_tails(self._view(state), _ints(slots), _ints(contexts), _ints(units))
        )

    def force(self, logits: Tensor, picked: Tensor, rest: float, out: Tensor) -> None:
        cpu.force(_reals(logits), _ints(picked), rest, _reals(out))

    def _view(self, state: TensorState) -> HostState:
        """Viewing takes as long as a small step, so the last view is kept."""
        if self._viewed is None or self._viewed[0] is not state:
            parts = (part.numpy() if isinstance(part, Tensor) else part for part in state)
            arrays = cast(HostState, State._make(parts))
            self._viewed = state, arrays._replace(secrets=arrays.secrets.view(np.uint32))
        return self._viewed[1]


def _ints(tensor: Tensor) -> Indices:
    return tensor.contiguous().numpy()


def _reals(tensor: Tensor) -> Reals:
    return tensor.contiguous().numpy(force=True)
