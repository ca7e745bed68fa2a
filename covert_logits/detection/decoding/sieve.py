"""Narrowing millions of messages down to those worth ranking.

The signs of the surest outputs hold two thirds of the evidence. The code is linear, so a message's
bits at those places cost one look-up for each of its digits, in a table that is one vector.
"""

import numpy as np

from ...arrays import Bits, Indices, Messages, Reals, Words
from ...compiled import kernel
from ...format import words
from ...vectors import (
    WIDTH,
    count,
    entry,
    lane_numbers,
    least,
    load,
    permuted,
    popcounts,
    put,
    repeated,
    store,
    where,
)

COLUMNS = 128  # four words
_DIGIT_BITS = WIDTH.bit_length() - 1
_DIGITS = -(-32 // _DIGIT_BITS)  # in a word
_SAMPLE, _INDEX_BITS = 4096, 40


class Sieve:
    """For at least WIDTH messages."""

    def __init__(self, messages: Messages, generator: Bits) -> None:
        self._generator = generator
        self._by_word = np.ascontiguousarray(messages.T)
        self._sample = messages[:: max(1, len(messages) // _SAMPLE)].T.copy()

    def best(self, outputs: Reals, kept: int) -> Indices:
        """The indices of the `kept` messages that match the most signs."""
        surest = np.argpartition(-np.abs(outputs), COLUMNS - 1)[:COLUMNS]
        rows = words.from_bits(np.vstack([outputs[surest] < 0, self._generator[:, surest]]))
        sample = np.sort(_within(self._sample, rows, COLUMNS))
        place = (
            len(sample) * kept // self._by_word.shape[1] * 5 // 4
        )  # so that one pass mostly does
        limit = int(sample[min(place, len(sample) - 1)]) >> _INDEX_BITS
        while len(found := _within(self._by_word, rows, limit)) < kept and limit < COLUMNS:
            limit += 1
        if len(found) > kept:
            found = np.partition(found, kept)[:kept]
        return found & ((1 << _INDEX_BITS) - 1)


def _within(by_word: Words, rows: Words, limit: int) -> Indices:
    """For each message with at most `limit` mismatches: their number, above its index."""
    tables = np.zeros((len(by_word) * _DIGITS, 4, WIDTH), np.uint32)
    found = np.empty(by_word.shape[1] + 1, np.int64)  # only what is written takes memory
    _fill_tables(rows, tables)
    return found[: _sift(by_word, len(rows) - 1, tables, limit, found)]


@kernel
def _fill_tables(rows: Words, tables: Words) -> None:
    """rows[0] has the signs, and the others what each message bit adds to them."""
    for part in range(4):
        store(tables, part * WIDTH, rows[0, part])
        for bit in range(len(rows) - 1):
            first = ((bit // 32 * _DIGITS + bit % 32 // _DIGIT_BITS) * 4 + part) * WIDTH
            for digit in range(WIDTH):
                if digit >> (bit % 32 % _DIGIT_BITS) & 1:
                    put(tables, first + digit, entry(tables, first + digit) ^ rows[1 + bit, part])


@kernel
def _sift(by_word: Words, bits: int, tables: Words, limit: int, found: Indices) -> int:
    size, done = by_word.shape[1], 0
    for step in range(-(-size // WIDTH)):
        first = step * WIDTH if (step + 1) * WIDTH <= size else size - WIDTH
        a = b = c = d = repeated(np.uint32(0))
        for word in range(len(by_word)):
            digits, left = load(by_word, word * size + first), bits - 32 * word
            for digit in range(_DIGITS if left >= 32 else -(-left // _DIGIT_BITS)):
                at = (word * _DIGITS + digit) * 4 * WIDTH
                a ^= permuted(load(tables, at), digits)
                b ^= permuted(load(tables, at + WIDTH), digits)
                c ^= permuted(load(tables, at + 2 * WIDTH), digits)
                d ^= permuted(load(tables, at + 3 * WIDTH), digits)
                digits >>= _DIGIT_BITS
        mismatches = popcounts(a) + popcounts(b) + popcounts(c) + popcounts(d)
        while count(mismatches < limit + 1):
            best = least(mismatches * WIDTH + lane_numbers())
            own, lane = best // WIDTH, best % WIDTH
            mismatches = where((lane_numbers() ^ lane) > 0, mismatches, 2 * COLUMNS)
            put(found, done, own << _INDEX_BITS | (first + lane))
            done += first + lane >= step * WIDTH  # the last vector overlaps the one before
    return done
