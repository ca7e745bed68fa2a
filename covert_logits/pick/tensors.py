"""The pick's arrays as torch tensors, and the CPU version on such tensors."""

from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .backend import Backend
from .state import HostState, Overrides, State

TensorState = State[Tensor, Tensor, Tensor]
TensorOverrides = Overrides[Tensor, Tensor]
TensorBackend = Backend[Tensor, Tensor, Tensor]


def to_tensor(array: NDArray[np.generic], device: torch.device) -> Tensor:
    """On the CPU, the tensor shares the array's memory."""
    tensor = torch.from_numpy(array.view(np.int32) if array.dtype == np.uint32 else array)
    if device.type == "cuda":  # a copy from pageable memory would wait for the stream
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def to_device(state: HostState, device: torch.device, *, doubles: bool = False) -> TensorState:
    """Not every device has float64, so only the CPU version keeps `doubles`."""
    if not doubles:
        state = state._replace(survival=state.survival.astype(np.float32))
    parts = (to_tensor(part, device) if isinstance(part, np.ndarray) else part for part in state)
    return cast(TensorState, State._make(parts))
