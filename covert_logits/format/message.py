"""From a payload and a nonce to a message, its codeword and its seal key, and back."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ..arithmetic import BLOCK_WORDS, KEY_WORDS
from ..arrays import CipherKey, Indices, Messages, Words
from ..compiled import kernel
from ..vectors import entry, put
from . import words
from .key import Key
from .prf import derive, derive_into

FEISTEL_ROUNDS = 10
_FORWARD, _BACKWARD = np.arange(FEISTEL_ROUNDS), np.arange(FEISTEL_ROUNDS - 1, -1, -1)
_CACHED_ROWS = 1024  # so many blocks stay in the processor's cache


class Codebook:
    """A key's messages. Arrays of them have the shape [N, words]."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.code_key = key.subkey("code")
        self.seal_master = key.subkey("seal")
        self._permutation_key = key.subkey("permutation")
        self._all_bits = words.from_integers([(1 << key.message_bits) - 1], key.message_bits)[0]
        self._payload_bits = words.from_integers([(1 << key.payload_bits) - 1], key.message_bits)[0]

    def messages(self, payloads: Sequence[int], nonces: Sequence[int]) -> Messages:
        """The message of each payload with each nonce; the nonce varies fastest."""
        return self.with_nonces(words.from_integers(payloads, self.key.message_bits), nonces)

    def with_nonces(self, payloads: Words, nonces: Sequence[int]) -> Messages:
        """Like `messages`, for payloads that are rows of words already."""
        bits, shift = self.key.message_bits, self.key.payload_bits
        high = words.from_integers((nonce << shift for nonce in nonces), bits)
        plain = (payloads[:, None] | high).reshape(-1, payloads.shape[1])
        return _feistel(self._permutation_key, plain, self._all_bits, _FORWARD)

    def payloads(self, messages: Messages) -> list[int]:
        return [words.to_integer(row) for row in self.payload_words(messages)]

    def payload_words(self, messages: Messages) -> Words:
        plain = _feistel(self._permutation_key, messages, self._all_bits, _BACKWARD)
        return np.asarray(plain & self._payload_bits)

    def codewords(self, messages: Messages) -> Words:
        codewords = np.zeros((len(messages), self.key.code_bits // 32), np.uint32)
        _encode(np.ascontiguousarray(messages), self.code_tables, codewords)
        return codewords

    def patterns(self, messages: Messages) -> Words:
        """What a pair's code stream is compared with: the codeword, then the presence ones."""
        if not self.key.presence_bits:
            return self.codewords(messages)
        ones = np.full((len(messages), self.key.presence_bits // 32), 0xFFFFFFFF, np.uint32)
        return np.concatenate([self.codewords(messages), ones], axis=1)

    def seal_keys(self, messages: Messages) -> CipherKey:
        return derive(self.seal_master, messages)[:, :KEY_WORDS].copy()

    @cached_property
    def code_tables(self) -> Words:
        """[message bytes, 256, code words]: what each byte of a message adds to its codeword."""
        rows = words.from_bits(self.key.generator)[:, : self.key.code_bits // 32]
        tables = np.zeros(((len(rows) + 7) // 8, 256, rows.shape[1]), np.uint32)
        for bit in range(8):
            own, step = rows[bit::8, None], 1 << bit
            tables[: len(own), step : 2 * step] = tables[: len(own), :step] ^ own
        return tables


class ResponseMark(NamedTuple):
    """What one response carries, and the seed of its private randomness."""

    payload: int
    nonce: int
    seed: bytes

    @classmethod
    def seeded(cls, key: Key, payload: int, seed: int, row: int = 0) -> Self:
        """Rows of one seed get different nonces, as far as the nonce's length allows."""
        first = int(key.subkey("nonce", f"{seed} {payload}".encode())[0])
        return cls(payload, (first + row) % (1 << key.nonce_bits), f"{seed} {row}".encode())

    def message(self, codebook: Codebook) -> Messages:
        return codebook.messages([self.payload], [self.nonce])

    def secrets(self, codebook: Codebook) -> Words:
        """The response's row of `State.secrets`."""
        message = self.message(codebook)
        private_key = codebook.key.subkey("private", message.tobytes() + self.seed)
        seal_key, pattern = codebook.seal_keys(message)[0], codebook.patterns(message)[0]
        return np.concatenate([codebook.code_key, seal_key, private_key, pattern])


def _feistel(key: CipherKey, messages: Messages, all_bits: Words, rounds: Indices) -> Messages:
    result = messages.copy()
    for first in range(0, len(result), _CACHED_ROWS):
        part = result[first : first + _CACHED_ROWS]
        inputs = np.empty((len(part), part.shape[1] + 1), np.uint32)
        blocks = np.empty((len(part), BLOCK_WORDS), np.uint32)
        _run_feistel(key, all_bits, rounds, inputs, blocks, part)
    return result


@kernel
def _run_feistel(
    key: CipherKey,
    all_bits: Words,
    rounds: Indices,
    inputs: Words,
    blocks: Words,
    messages: Messages,
) -> None:
    """Even rounds change the odd bits as a function of the even ones; odd rounds, the reverse."""
    width = messages.shape[1]
    for step in range(len(rounds)):
        kept = np.uint32(0x55555555 << (rounds[step] & 1))
        for i in range(len(messages)):
            put(inputs, i * (width + 1), rounds[step])
            word = 0
            while word < width:
                put(inputs, i * (width + 1) + word + 1, entry(messages, i * width + word) & kept)
                word += 1
        derive_into(key, inputs, blocks)
        for i in range(len(messages)):
            word = 0
            while word < width:
                change = entry(blocks, i * BLOCK_WORDS + word) & ~kept & entry(all_bits, word)
                put(messages, i * width + word, entry(messages, i * width + word) ^ change)
                word += 1


@kernel
def _encode(messages: Messages, tables: Words, codewords: Words) -> None:
    """`tables` is `Codebook.code_tables`."""
    words = codewords.shape[1]
    for i in range(len(messages)):
        for place in range(len(tables)):
            byte = (
                entry(messages, i * messages.shape[1] + (place >> 2)) >> (8 * (place & 3))
            ) & 255
            for word in range(words):
                added = entry(tables, (256 * place + byte) * words + word)
                put(codewords, i * words + word, entry(codewords, i * words + word) ^ added)
