"""Bit strings as rows of 32-bit words."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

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
    """In rising order. Rows that already are so come back as the same array."""
    values = _as_values(rows)
    if values.dtype.kind == "u" and (values[1:] > values[:-1]).all():
        return rows
    values = np.sort(values)  # many times faster than `unique`
    return _as_rows(values[np.append(True, values[1:] != values[:-1])[: len(values)]], rows)


def merged(known: Words, rows: Words) -> tuple[Words, Words]:
    """`distinct` of both, and what is new in it. `known` must be from `distinct`."""
    if not len(known):
        return (rows := distinct(rows)), rows
    old, values = _as_values(known), _as_values(distinct(rows))
    places = old.searchsorted(values)
    is_new = old[places.clip(max=len(old) - 1)] != values
    if not is_new.any():
        return known, known[:0]
    return _as_rows(np.insert(old, places[is_new], values[is_new]), known), _as_rows(
        values[is_new], known
    )


def _as_values(rows: Words) -> NDArray[np.uint64]:
    """One number for each row; or, past 64 bits, one string of bytes."""
    size = 4 * rows.shape[1]
    return np.ascontiguousarray(rows).view(f"<u{size}" if size <= 8 else f"S{size}")[:, 0]


def _as_rows(values: NDArray[np.uint64], like: Words) -> Words:
    return values.view("<u4").reshape(-1, like.shape[1])


def to_integer(words: Words) -> int:
    return int.from_bytes(words.astype("<u4").tobytes(), "little")
