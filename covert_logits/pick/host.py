"""`cpu` as a backend for torch tensors. Those of another device are copied to the host."""

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..arrays import Indices, Reals, Words
from . import cpu, cpu_contexts
from .backend import TensorState
from .state import SLOT, Drafts, History, HostState, Picks, State

Step = Callable[[Reals, Indices, History[Indices], Drafts[Indices], Picks[Indices]], None]


class Host:
    def __init__(self, arrays: HostState) -> None:
        self.arrays, self.state = arrays, as_tensors(arrays)
        self._rows = np.arange(len(arrays.seen) + 1)

    def reserve(self, rows: int, vocab_size: int) -> None:
        """It works on one row at a time."""

    def start(self, staged: Words) -> Tensor:
        cpu.start(self.arrays, staged)
        return torch.from_numpy(staged[:, SLOT].astype(np.int64))

    def commit(self, slots: Tensor, history: History[Tensor]) -> None:
        cpu_contexts.commit(self.arrays, ints(slots), _history(history))

    def pick(
        self,
        logits: Tensor,
        slots: Tensor,
        history: History[Tensor],
        drafts: Drafts[Tensor] | None,
        out: Picks[Tensor] | None,
    ) -> Picks[Tensor]:
        return self.run(partial(cpu.pick, self.arrays), logits, slots, history, drafts, out)

    def run(
        self,
        step: Step,
        logits: Tensor,
        slots: Tensor,
        history: History[Tensor],
        drafts: Drafts[Tensor] | None,
        out: Picks[Tensor] | None,
    ) -> Picks[Tensor]:
        """Call a compiled function that takes the arguments of `cpu.pick`."""
        rows, count = Drafts(self._rows, self._rows, 0), slots.shape[0]
        if drafts:
            rows = Drafts(ints(drafts.starts), ints(drafts.tokens), drafts.most)
        tokens, counts = np.empty((count, rows.most + 1), np.int64), np.zeros(count, np.int32)
        tokens.fill(-1)
        if out:
            tokens[:], counts[:] = map(_array, out)
        picks = Picks(tokens, cast(Indices, counts))
        step(reals(logits), ints(slots), _history(history), rows, picks)
        return Picks(_beside(logits, picks.tokens), _beside(logits, picks.counts))

    def force(self, logits: Tensor, picked: Tensor, rest: float) -> Tensor:
        source = reals(logits)
        cpu.force(source, ints(picked), rest, out := np.empty_like(source))
        forced = _beside(logits, out)
        return forced if logits.dtype == torch.float32 else forced.to(logits.dtype)


def as_tensors(arrays: HostState, device: torch.device | None = None) -> TensorState:
    """On the CPU, the tensors share the arrays' memory."""
    signed = arrays._replace(secrets=arrays.secrets.view(np.int32))
    return State._make(
        torch.from_numpy(part).to(device) if isinstance(part, np.ndarray) else part
        for part in signed
    )


def ints(tensor: Tensor) -> Indices:
    return np.ascontiguousarray(_array(tensor), np.int64)


def reals(tensor: Tensor) -> Reals:
    return np.ascontiguousarray(_array(tensor if tensor.dtype == torch.float32 else tensor.float()))


def _history(history: History[Tensor]) -> History[Indices]:
    """The tokens keep their type, since a server's are too many to convert."""
    tokens, begin, end = history
    return History(np.ascontiguousarray(_array(tokens)), ints(begin), ints(end))


def _array(tensor: Tensor) -> NDArray[np.generic]:
    # Forcing takes several times as long, which shows in a step of a few microseconds.
    return tensor.numpy(force=tensor.requires_grad or not tensor.is_cpu)


def _beside(like: Tensor, array: NDArray[np.generic]) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor if like.is_cpu else tensor.to(like.device)
