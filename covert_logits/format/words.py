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


def from_decimal(listed: str, bits: int) -> Words:
    """From numbers with commas between them."""
    if bits > 64 or not listed:
        return from_integers(map(int, filter(None, listed.split(","))), bits)
    return (
        np.fromstring(listed, "<u8", sep=",")
        .view("<u4")
        .reshape(-1, 2)[:, : word_count(bits)]
        .copy()
    )


def distinct(rows: Words) -> Words:
    if rows.shape[1] > 2 or not len(rows):
        return np.unique(rows, axis=0)
    values = np.sort(rows.view(f"<u{4 * rows.shape[1]}")[:, 0])  # many times faster than `unique`
    kept = values[np.append(True, values[1:] != values[:-1])]
    return np.asarray(kept.view("<u4").reshape(-1, rows.shape[1]))


def to_integer(words: Words) -> int:
    return int.from_bytes(words.astype("<u4").tobytes(), "little")
