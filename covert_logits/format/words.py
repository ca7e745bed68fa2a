"""Bit strings as rows of 32-bit words."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Bits, Words


def word_count(bits: int) -> int:
    return max(1, -(-bits // 32))


def from_bits(bits: Bits) -> Words:
    """[N, B] zeros and ones to [N, word_count(B)] words."""
    padded = np.zeros((len(bits), 32 * word_count(bits.shape[1])), np.uint8)
    padded[:, : bits.shape[1]] = bits
    return np.packbits(padded, axis=1, bitorder="little").view("<u4")


def from_integers(values: Iterable[int], bits: int) -> Words:
    width = word_count(bits)
    data = bytearray().join(value.to_bytes(4 * width, "little") for value in values)
    return np.frombuffer(data, "<u4").reshape(-1, width)


def to_integer(words: Words) -> int:
    return int.from_bytes(words.astype("<u4").tobytes(), "little")
