"""Payloads that are known in advance, and the search among them.

The choice of payloads, like the search, must not depend on seal bits. A ledger's numbers, times
and callers don't.
"""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...arrays import Flags, Messages, Reals, Scores, Words
from ...format import words
from ...format.message import Codebook
from ...format.polar import design_amplitude
from .scores import pattern_scores
from .sieve import Sieve

# Every nonce multiplies the messages. Past this many, the decoder's list is only sifted.
MAX_MESSAGES_WITH_NONCES = 1 << 22
_SIEVE_FROM, _SIEVE_KEEPS = 8192, 1 / 128


class Shortlist:
    """For one key. With `exclusive`, nothing else is tested."""

    def __init__(
        self, payloads: Words | None, messages: Messages | None, *, exclusive: bool = False
    ) -> None:
        """`messages` has each payload with every nonce. Without nonces, it alone is enough."""
        self.payloads, self.messages, self.exclusive = payloads, messages, exclusive
        self._codewords: Words | None = None
        self._sieve: Sieve | None = None

    @classmethod
    def of(cls, codebook: Codebook, payloads: Words, *, exclusive: bool = False) -> Self:
        nonces = 1 << codebook.key.nonce_bits
        listable = nonces == 1 or len(payloads) * nonces <= MAX_MESSAGES_WITH_NONCES
        messages = codebook.with_nonces(payloads, range(nonces)) if listable else None
        return cls(payloads, messages, exclusive=exclusive)

    def extended(self, codebook: Codebook, payloads: Words, new: Words) -> "Shortlist":
        """For `payloads`, which are this one's and the `new` ones. Only those are permuted."""
        nonces = 1 << codebook.key.nonce_bits
        if self.messages is None or len(payloads) * nonces > MAX_MESSAGES_WITH_NONCES:
            return Shortlist.of(codebook, payloads)
        added = codebook.with_nonces(new, range(nonces))
        return Shortlist(payloads, np.concatenate([self.messages, added]))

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
            self._sieve = self._sieve or Sieve(messages, codebook.key.generator)
            messages = messages.take(self._sieve.best(outputs, kept), axis=0)
            codewords = codebook.codewords(messages)
        amplitude = design_amplitude(len(self.messages).bit_length(), len(outputs))
        beliefs = amplitude * pattern_scores(codewords, outputs)
        best = np.argpartition(-beliefs, min(count, len(beliefs)) - 1)[:count]
        return messages[best], beliefs[best]

    def holds(self, codebook: Codebook, messages: Messages) -> Flags:
        """Judged by 64 bits at most. A rare mistake moves a share, and can't harm the bound."""
        asked = _low_bits(messages if self.payloads is None else codebook.payload_words(messages))
        places = np.searchsorted(self._sorted, asked).clip(max=len(self._sorted) - 1)
        return np.asarray(self._sorted[places] == asked)

    @cached_property
    def _sorted(self) -> NDArray[np.unsignedinteger]:
        rows = self.messages if self.payloads is None else self.payloads
        assert rows is not None
        return _low_bits(words.distinct(np.ascontiguousarray(rows[:, :2])))


def _low_bits(rows: Words) -> NDArray[np.unsignedinteger]:
    return rows[:, 0] if rows.shape[1] == 1 else np.ascontiguousarray(rows[:, :2]).view("<u8")[:, 0]
