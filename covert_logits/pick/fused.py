"""The pick in Triton: two launches a step, or three with drafts, and nothing read by the host."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..arrays import Words
from .host import as_tensors
from .kernels import layout, steps
from .state import FILTER_WORDS, PATTERN, Drafts, History, HostState, Picks

_TILE: int = layout.TILE.value
_VECTOR = 8  # logits in the widest load


class Surveyed(NamedTuple):
    """A batch of logits whose sums and contexts are in the scratch arrays."""

    arguments: tuple[Tensor, int, int, Tensor, Tensor]  # logits, stride, size, notes, work
    shape: tuple[int, int, int]  # VECTOR, LEVELS, WORK


class Fused:
    def __init__(self, arrays: HostState, device: torch.device) -> None:
        self.state = state = as_tensors(arrays, device)
        self._device = state.seen.device
        self.key_arguments = state.units, state.secrets, state.survival, int(state.always_picks)
        self.key_layout = state.secrets.shape[1] - PATTERN, state.seal_words, state.noise_mask
        self.table_size = len(state.units)
        self._notes, self._work = state.seen.new_empty((0, 0)), state.secrets.new_empty((0, 0))
        self._outgrown: list[Tensor] = []  # a captured graph may still use them

    def reserve(self, rows: int, vocab_size: int) -> tuple[int, int]:
        """Make room for such logits. Returns the kernels' LEVELS and WORK."""
        tiles = -(-vocab_size // _TILE)
        levels = max((tiles - 1).bit_length(), 5)
        width = layout.TILES.value + (2 << levels) + tiles * layout.GROUPS.value
        if rows > self._notes.shape[0] or rows * width > self._work.numel():
            self._outgrown += [self._notes, self._work]
            rows = max(rows, 2 * self._notes.shape[0])
            self._notes = self._notes.new_zeros((rows, layout.NOTES.value))
            self._work = self._work.new_zeros((rows, width))
        return levels, width

    def start(self, staged: Words) -> Tensor:
        state, rows = self.state, torch.from_numpy(staged.view(np.int32))
        if self._device.type == "cuda":  # a copy from pageable memory would wait for the stream
            rows = rows.pin_memory()
        slots, words = state.seen.new_empty(len(staged)), state.secrets.shape[1]
        with self.on_device():
            steps.start[len(staged), FILTER_WORDS // _TILE](
                rows.to(self._device, non_blocking=True), state.secrets, state.marked, state.seen,
                state.recent, state.used, state.used_at_start, slots, words, room_for(words),
            )  # fmt: skip
        return slots

    def commit(self, slots: Tensor, history: History[Tensor]) -> None:
        with self.on_device():
            self.survey(self._work.new_empty((len(slots), 0)).float(), slots, history, None)

    def survey(
        self, logits: Tensor, slots: Tensor, history: History[Tensor], drafts: Drafts[Tensor] | None
    ) -> Surveyed:
        """Launch the first kernel of any step."""
        state, (rows, vocab_size), sequences = self.state, logits.shape, slots.shape[0]
        vector = 1 if vocab_size % _VECTOR else _VECTOR
        stride, inner = logits.stride()
        if inner != 1 or (
            vector > 1 and ((rows > 1 and stride % vector) or logits.data_ptr() % 16)
        ):
            logits, stride = logits.clone(memory_format=torch.contiguous_format), vocab_size
        shape = vector, *self.reserve(rows, vocab_size)
        arguments = logits, stride // vector, vocab_size // vector, self._notes, self._work
        starts, expected, most = drafts or (None, None, 0)
        tokens = history.tokens if history.tokens.stride(1) == 1 else history.tokens.contiguous()
        steps.survey[(sequences + rows * -(-vocab_size // _TILE),)](
            *arguments, sequences, slots.contiguous(), starts, expected,
            tokens, tokens.stride(0), tokens.shape[1], history.begin, history.end,
            state.units, state.marked, state.seen, state.recent, state.used,
            self.table_size, state.widths, most, *shape,
        )  # fmt: skip
        return Surveyed(arguments, shape)

    def pick(
        self,
        logits: Tensor,
        slots: Tensor,
        history: History[Tensor],
        drafts: Drafts[Tensor] | None,
        out: Picks[Tensor] | None,
    ) -> Picks[Tensor]:
        with self.on_device():
            arguments, shape = self.survey(logits, slots, history, drafts)
            picks, keeps = out or self.new_picks(slots, drafts), int(out is not None)
            steps.pick[(logits.shape[0],)](
                *arguments, *self.key_arguments, *((None, None) if drafts else picks), keeps,
                self.table_size, *shape, *self.key_layout,
            )  # fmt: skip
            if drafts:
                steps.accept[(slots.shape[0],)](
                    self._notes, drafts.starts, *picks, keeps,
                    drafts.most, room_for(drafts.most + 1), num_warps=1,
                )  # fmt: skip
        return picks

    def new_picks(self, slots: Tensor, drafts: Drafts[Tensor] | None) -> Picks[Tensor]:
        count, width = slots.shape[0], drafts.most + 1 if drafts else 1
        return Picks(self._notes.new_empty((count, width)), self._work.new_empty(count))

    def force(self, logits: Tensor, picked: Tensor, rest: float) -> Tensor:
        source, (rows, vocab_size) = logits.contiguous(), logits.shape
        out = torch.empty_like(source)
        with self.on_device():
            steps.force[rows, -(-vocab_size // _TILE)](source, picked, out, vocab_size, rest)
        return out

    def on_device(self) -> AbstractContextManager[None]:
        """Triton launches on the current device, which needn't be ours."""
        return torch.accelerator.device_index(self._device.index)


def room_for(count: int) -> int:
    """Triton's vectors have a power of two as their length."""
    return 1 << max(count - 1, 1).bit_length()
