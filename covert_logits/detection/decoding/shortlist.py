"""Payloads that are known in advance, and the search among them.

The choice of payloads, like the search, must not depend on seal bits. A ledger's numbers, times
and callers don't.
"""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...arrays import Bits, Flags, Indices, Messages, Reals, Scores, Words
from ...compiled import compiled
from ...format import words
from ...format.message import Codebook
from ...format.polar import design_amplitude
from ...format.prf import popcount
from .scores import pattern_scores

# Every nonce multiplies the messages. Past this many, the decoder's list is only sifted.
MAX_MESSAGES_WITH_NONCES = 1 << 22
_SIEVE_FROM = 8192
_SIEVE_COLUMNS, _SIEVE_KEEPS = 128, 1 / 128


class Shortlist:
    """For one key. With `exclusive`, nothing else is tested."""

    def __init__(
        self, payloads: Words | None, messages: Messages | None, *, exclusive: bool = False
    ) -> None:
        """`messages` has each payload with every nonce. Without nonces, it alone is enough."""
        self.payloads, self.messages, self.exclusive = payloads, messages, exclusive
        self._codewords: Words | None = None

    @classmethod
    def of(cls, codebook: Codebook, payloads: Words, *, exclusive: bool = False) -> Self:
        nonces = 1 << codebook.key.nonce_bits
        listable = nonces == 1 or len(payloads) * nonces <= MAX_MESSAGES_WITH_NONCES
        messages = codebook.with_nonces(payloads, range(nonces)) if listable else None
        return cls(payloads, messages, exclusive=exclusive)

    @property
    def count(self) -> int:
        """Of payloads."""
        rows = self.messages if self.payloads is None else self.payloads
        return 0 if rows is None else len(rows)

    def best(self, codebook: Codebook, outputs: Reals, count: int) -> tuple[Messages, Scores]:
        """The messages that agree best with the code's `outputs`, and their log-likelihoods."""
        assert self.messages is not None
        messages, kept = self.messages, max(4 * count, int(len(self.messages) * _SIEVE_KEEPS))
        if len(messages) <= _SIEVE_FROM:
            if self._codewords is None:
                self._codewords = codebook.codewords(messages)
            codewords = self._codewords
        else:
            messages = messages[_sieve(messages, codebook.key.generator, outputs, kept)]
            codewords = codebook.codewords(messages)
        amplitude = design_amplitude(len(self.messages).bit_length(), len(outputs))
        beliefs = amplitude * pattern_scores(codewords, outputs)
        best = np.argpartition(-beliefs, min(count, len(beliefs)) - 1)[:count]
        return messages[best], beliefs[best]

    def holds(self, codebook: Codebook, messages: Messages) -> Flags:
        """Judged by 64 bits at most. A rare mistake moves a share, and can't harm the bound."""
        asked = _low_bits(codebook.payload_words(messages) if self.messages is None else messages)
        places = np.searchsorted(self._sorted, asked).clip(max=len(self._sorted) - 1)
        return np.asarray(self._sorted[places] == asked)

    @cached_property
    def _sorted(self) -> NDArray[np.unsignedinteger]:
        rows = self.payloads if self.messages is None else self.messages
        assert rows is not None
        return np.sort(_low_bits(rows))


def _low_bits(rows: Words) -> NDArray[np.unsignedinteger]:
    return rows[:, 0] if rows.shape[1] == 1 else np.ascontiguousarray(rows[:, :2]).view("<u8")[:, 0]


def _sieve(messages: Messages, generator: Bits, outputs: Reals, count: int) -> Indices:
    """The `count` messages whose codewords best match the signs of the surest outputs.

    Those hold two thirds of the evidence, and the code is linear, so a message costs one look-up
    for each of its bytes.
    """
    surest = np.argpartition(-np.abs(outputs), _SIEVE_COLUMNS - 1)[:_SIEVE_COLUMNS]
    rows = words.from_bits(np.vstack([generator[:, surest], outputs[surest] < 0])).view(np.uint64)
    mismatches = _mismatches(messages.view(np.uint8), rows[:-1], rows[-1])
    return _fewest(mismatches, count)


@compiled
def _mismatches(
    message_bytes: NDArray[np.uint8], rows: NDArray[np.uint64], signs: NDArray[np.uint64]
) -> NDArray[np.uint8]:
    size = (len(rows) + 7) // 8
    tables = np.zeros((max(size, 4), 256, 2), np.uint64)
    tables[0, 0] = signs
    for bit in range(len(rows)):
        place, step = bit // 8, 1 << bit % 8
        for lower in range(step):
            tables[place, step + lower] = tables[place, lower] ^ rows[bit]
    counts = np.empty(len(message_bytes), np.uint8)
    for i in range(len(counts)):
        low = high = np.uint64(0)
        for place in range(4):  # unrolled, for the usual 32 bits
            byte = message_bytes[i, place]
            low, high = low ^ tables[place, byte, 0], high ^ tables[place, byte, 1]
        for place in range(4, size):
            byte = message_bytes[i, place]
            low, high = low ^ tables[place, byte, 0], high ^ tables[place, byte, 1]
        counts[i] = popcount(low) + popcount(high)
    return counts


@compiled
def _fewest(values: NDArray[np.uint8], count: int) -> Indices:
    """The indices of the `count` smallest, in linear time."""
    tallies = np.zeros((4, 256), np.int64)  # so that equal neighbours don't wait for each other
    for i in range(len(values)):
        tallies[i & 3, values[i]] += 1
    tally = tallies.sum(0)
    limit, ties = 0, min(count, len(values))
    while tally[limit] < ties:
        ties -= tally[limit]
        limit += 1
    chosen, found = np.empty(min(count, len(values)), np.int64), 0
    for i in range(len(values)):
        if values[i] <= limit and (values[i] < limit or ties > 0):
            ties -= values[i] == limit
            chosen[found] = i
            found += 1
    return chosen
