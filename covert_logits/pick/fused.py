"""The pick as five Triton launches a step, with no value read back by the host.

See `Backend` for what each operation means.
"""

import torch
import triton
from torch import Tensor

from . import kernels
from .state import DRAWS, PATTERN
from .tensors import TensorOverrides, TensorState

_BLOCK, _TILE = kernels.BLOCK.value, kernels.TILE.value


def commit(
    state: TensorState, slots: Tensor, tokens: Tensor, begin: Tensor, end: Tensor, most: int
) -> None:
    history = tokens if tokens.stride(1) == 1 else tokens.contiguous()
    with _on(slots):
        kernels.commit[(len(slots),)](
            *_table(state), state.seen, state.recent, state.used, slots.contiguous(),
            history, history.stride(0), begin, end, state.widths, num_warps=1,
        )  # fmt: skip


def choose_contexts(state: TensorState, slots: Tensor, drafts: Tensor) -> Tensor:
    contexts, depth = slots.new_empty(len(slots)), drafts.shape[1]
    with _on(slots):
        kernels.choose_contexts[(len(slots),)](
            *_table(state), state.recent, state.used, slots.contiguous(), drafts.contiguous(),
            contexts, depth, triton.next_power_of_2(depth + 2), state.widths, num_warps=1,
        )  # fmt: skip
    return contexts


def pair_tails(state: TensorState, slots: Tensor, contexts: Tensor, units: Tensor) -> Tensor:
    rows, count = units.shape
    tails: Tensor = state.survival.new_empty((rows, count))
    with _on(slots):
        kernels.pair_tails[rows, triton.cdiv(count, _BLOCK)](
            state.secrets, state.survival, slots.contiguous(), contexts.contiguous(),
            units.contiguous(), tails, count, *_layout(state),
        )  # fmt: skip
    return tails


def choose_tokens(
    state: TensorState,
    logits: Tensor,
    slots: Tensor,
    contexts: Tensor,
    steps: Tensor,
    overrides: TensorOverrides,
) -> Tensor:
    logits = logits if logits.stride(1) == 1 else logits.contiguous()
    rows, vocab_size = logits.shape
    tiles = triton.cdiv(vocab_size, _BLOCK * _TILE)
    blocks = triton.next_power_of_2(tiles * _TILE)
    tops, picked = logits.new_empty((rows, blocks)), slots.new_empty(rows)
    masses = logits.new_empty((rows, blocks), dtype=torch.float64)
    with _on(slots):
        kernels.block_masses[rows, tiles](
            logits, logits.stride(0), vocab_size, tops, masses, blocks
        )
        kernels.pick[(rows,)](
            *_table(state), state.secrets, state.survival, state.marked,
            logits, logits.stride(0), vocab_size, slots.contiguous(), contexts, steps,
            overrides.units.contiguous(), overrides.tails.contiguous(),
            tops, masses, slots.new_empty((rows, DRAWS)), picked,
            overrides.units.shape[1], blocks, blocks.bit_length() - 1, *_layout(state),
            num_warps=16,
        )  # fmt: skip
    return picked


def force(logits: Tensor, picked: Tensor, rest: float, out: Tensor) -> None:
    rows, vocab_size = logits.shape
    grid = rows, triton.cdiv(vocab_size, _BLOCK * _TILE)
    with _on(logits):
        kernels.force[grid](logits, picked, out, vocab_size, rest)


def _table(state: TensorState) -> tuple[Tensor, int]:
    return state.units, len(state.units)


def _layout(state: TensorState) -> tuple[int, int, int]:
    return state.secrets.shape[1] - PATTERN, state.seal_words, state.noise_mask


def _on(tensor: Tensor) -> torch.accelerator.device_index:
    """Triton launches on the current device, which needn't be the tensor's."""
    return torch.accelerator.device_index(tensor.device.index)
