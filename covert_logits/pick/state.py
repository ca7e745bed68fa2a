"""The arrays that a pick reads and writes. Each sequence owns one *slot*, their first axis."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arithmetic import MAX_CONTEXT_WIDTH

if TYPE_CHECKING:  # the device kernels load without numba
    from ..compiled import Array
    from ..key import Key

# The candidates are this many evenly spaced draws from the distribution.
DRAWS = 512
# A Bloom filter remembers used contexts. A false hit skips a context, which is still exact.
FILTER_WORDS = 1 << 14
# Offsets in a row of `State.secrets`.
CODE_KEY, SEAL_KEY, PRIVATE_KEY, PATTERN = 0, 8, 16, 24
# Block counters under the private key.
FOR_PAIR, FOR_STEP = 0, 1
# Private coin flips among the agreements part two responses that share a nonce.
NOISE_SHARE = 0.01


class State(NamedTuple):
    """numpy arrays on the CPU, torch tensors on a device."""

    units: Any  # [tokens + 1] of each id; the last is for all ids past the end
    widths: int  # bit w is set for each context width w
    survival: Any  # [bits + 2]: the chance of at least this many agreements
    seal_words: int
    noise_mask: int
    secrets: Any  # [slots, PATTERN + pattern words]
    marked: Any  # [slots]
    seen: Any  # [slots] generated tokens taken in so far
    recent: Any  # [slots, MAX_CONTEXT_WIDTH] units, newest first
    used: Any  # [slots, FILTER_WORDS]


class Overrides(NamedTuple):
    """Per row, upper tails that replace those of some units. SILENT marks an empty entry."""

    units: Any  # [rows, entries]
    tails: Any  # [rows, entries]


def new_state(key: Key, slots: int, units: Array) -> State:
    pattern_bits = key.code_bits + key.presence_bits
    noise_bits = min(31, round(NOISE_SHARE * (pattern_bits + key.seal_bits)))
    return State(
        units=units,
        widths=sum(1 << width for width in key.context_widths),
        survival=_binomial_survival(pattern_bits + key.seal_bits + noise_bits),
        seal_words=key.seal_bits // 32,
        noise_mask=(1 << noise_bits) - 1,
        secrets=np.zeros((slots, PATTERN + pattern_bits // 32), np.uint32),
        marked=np.zeros(slots, np.int64),
        seen=np.zeros(slots, np.int64),
        recent=np.zeros((slots, MAX_CONTEXT_WIDTH), np.int64),
        used=np.zeros((slots, FILTER_WORDS), np.int64),
    )


@cache
def _binomial_survival(bits: int) -> Array:
    survival, outcomes = np.zeros(bits + 2), 0
    for count in range(bits, -1, -1):
        outcomes += math.comb(bits, count)
        survival[count] = outcomes / (1 << bits)
    return survival


def to_tensor(array: Array, device: Any) -> Any:
    """On the CPU, an integer tensor shares the array's memory."""
    import torch

    tensor = torch.from_numpy(array.view(np.int32) if array.dtype == np.uint32 else array)
    if tensor.is_floating_point():
        tensor = tensor.float()
    if device.type == "cuda":  # a copy from pageable memory would wait for the stream
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_device(state: State, device: Any) -> State:
    return State(*(part if isinstance(part, int) else to_tensor(part, device) for part in state))
