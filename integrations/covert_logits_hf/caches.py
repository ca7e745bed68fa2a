"""Attention caches that append in place, and have room past their end for branches."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import Cache
from transformers.cache_utils import DynamicLayer

Rows = Tensor | slice
_LEAST_ROOM = 64


class RoomyLayer(DynamicLayer):
    """`keys` and `values` are the beginnings of longer buffers. The stock layer copies itself."""

    keys: Tensor
    values: Tensor

    def __init__(self, room: int = 0) -> None:
        super().__init__()
        self._room = max(room, _LEAST_ROOM)
        self._buffers: list[Tensor] = []

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        known = self.get_seq_length()
        if not known:
            self.lazy_initialization(keys, values)
            self.keys, self.values, self._buffers = keys[:, :, :0], values[:, :, :0], []
        self.keys, self.values = self.write(slice(None), known, keys, values)
        return self.keys, self.values

    def write(self, rows: Rows, start: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Put entries at `start`, which may be past the end. Returns all entries up to them."""
        stop = start + keys.shape[2]
        all_keys, all_values = self._reserve(stop)
        all_keys[rows, :, start:stop], all_values[rows, :, start:stop] = keys, values
        return all_keys[rows, :, :stop], all_values[rows, :, :stop]

    def take_in(self, order: Tensor | None) -> None:
        """Sort the entries past the end by `order` [rows, entries], and append the first."""
        known = self.get_seq_length()
        if order is not None:
            order = order.to(self.keys.device)[:, None, :, None]
            for spare in (buffer[:, :, known:] for buffer in self._buffers):
                index = order.expand(-1, spare.shape[1], -1, spare.shape[3])
                spare[:, :, : order.shape[2]] = spare.gather(2, index)
        self.keys, self.values = (buffer[:, :, : known + 1] for buffer in self._buffers)

    def _reserve(self, length: int) -> list[Tensor]:
        # Reordering a cache's rows gives it new tensors.
        if not self._buffers or not _share_memory(self.keys, self._buffers[0]):
            self._move([self.keys, self.values], length)
        elif length > self._buffers[0].shape[2]:
            self._move(self._buffers, length)
        return self._buffers

    def _move(self, parts: list[Tensor], length: int) -> None:
        # Zeros, since attention multiplies even the entries that it masks.
        more = length - parts[0].shape[2] + max(self._room, length // 8)
        known = self.get_seq_length()
        self._buffers = [torch.nn.functional.pad(part, (0, 0, 0, more)) for part in parts]
        self.keys, self.values = (buffer[:, :, :known] for buffer in self._buffers)


class _PastTheEnd(DynamicLayer):
    def __init__(self, layer: RoomyLayer, rows: Rows, skipped: int) -> None:
        super().__init__()
        self._layer, self._rows = layer, rows
        self._length: int = layer.get_seq_length() + skipped

    def get_seq_length(self) -> int:
        return self._length

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start, self._length = self._length, self._length + keys.shape[2]
        return self._layer.write(self._rows, start, keys, values)


def past_the_end(cache: Cache, rows: Rows, skipped: int) -> Cache:
    """For one pass that reads a roomy cache and `skipped` entries after it, and writes on there."""
    return Cache(layers=[_PastTheEnd(layer, rows, skipped) for layer in cache.layers])


def make_roomy(cache: Cache, room: int = 0) -> Callable[[], None]:
    """Replace the layers of full attention. The result puts them back, with what was appended."""
    replaced = {i: layer for i, layer in enumerate(cache.layers) if type(layer) is DynamicLayer}
    for index, layer in replaced.items():
        cache.layers[index] = roomy = RoomyLayer(room)
        roomy.__dict__.update(vars(layer))
        layer.keys = layer.values = None  # or it would hold a second copy

    def restore() -> None:
        for index, layer in replaced.items():
            roomy, cache.layers[index] = cache.layers[index], layer
            if roomy.is_initialized:
                layer.lazy_initialization(roomy.keys, roomy.values)
                layer.update(roomy.keys, roomy.values)

    return restore


def attention_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """From [rows, queries, entries] flags to the mask that `sdpa` and `eager` both take."""
    bias = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return bias.masked_fill_(~visible, torch.finfo(dtype).min)[:, None]


def _share_memory(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
