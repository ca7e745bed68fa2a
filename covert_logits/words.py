"""Bit strings as rows of 32-bit words. Bit j is bit j % 32 of word j // 32."""

from collections.abc import Iterable

import numpy as np

from .compiled import Array


def word_count(bits: int) -> int:
    return max(1, -(-bits // 32))


def from_bits(bits: Array) -> Array:
    """[N, B] zeros and ones to [N, word_count(B)] words."""
    padded = np.zeros((len(bits), 32 * word_count(bits.shape[1])), np.uint8)
    padded[:, : bits.shape[1]] = bits
    return np.packbits(padded, axis=1, bitorder="little").view("<u4")


def from_integers(values: Iterable[int], bits: int) -> Array:
    width = word_count(bits)
    data = bytearray().join(value.to_bytes(4 * width, "little") for value in values)
    return np.frombuffer(data, "<u4").reshape(-1, width)


def to_integer(words: Array) -> int:
    return int.from_bytes(words.astype("<u4").tobytes(), "little")
