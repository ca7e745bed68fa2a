"""Our reimplementations of three multi-bit schemes, from their published descriptions.

All hash raw token ids. Each skips a context that it has seen, in the encoder and the detector, and
pads the first contexts, so that it marks from the first token as we do.
"""

from functools import cache
from itertools import combinations

import numpy as np
from scipy.special import gammaincc

LAYERS = 10
_HALF, _SLOT, _COIN, _NOISE = range(4)


def mix(*parts):
    """A 64-bit hash (SplitMix64) of broadcast integer arrays."""
    h = np.zeros(1, np.uint64)
    for part in parts:
        h = (h ^ np.asarray(part).astype(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        h = (h ^ (h >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        h = (h ^ (h >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        h ^= h >> np.uint64(31)
    return h


def contexts(ids, width):
    """[..., length + 1]: the hash of the context before each position, and after the last."""
    padded = np.pad(np.asarray(ids, np.int64), [(0, 0)] * (np.ndim(ids) - 1) + [(width, 0)])
    return mix(*(padded[..., i : padded.shape[-1] - width + i + 1] for i in range(width)))


def to_bits(payloads, bits):
    return np.array([[payload >> i & 1 for i in range(bits)] for payload in payloads])


def from_bits(bits):
    return sum(int(bit) << i for i, bit in enumerate(bits))


class Peer:
    width = 2

    def __init__(self, bits):
        self.bits = bits

    def reweigh(self, generated, tokens, chances, payloads):
        """The distribution over `tokens` [rows, k] to sample from."""
        seen = contexts(generated, self.width)
        fresh = (seen[:, :-1] != seen[:, -1:]).all(1, keepdims=True)
        return np.where(fresh, self.marked(seen[:, -1:], tokens, chances, payloads), chances)

    def detect(self, ids):
        """A guess at the payload, and its certified p-value (1 if the scheme has none)."""
        hashes, first = np.unique(contexts(ids, self.width)[:-1], return_index=True)
        return self.decode(hashes[:, None], np.asarray(ids)[first, None])


class BiMark(Peer):
    def codewords(self, payloads):
        return to_bits(payloads, self.bits)

    def slots(self, context):
        """[rows, LAYERS]: the code bit that each layer carries."""
        return (mix(_SLOT, context) % np.uint64(self.bits)).astype(int).repeat(LAYERS, axis=1)

    def marked(self, context, tokens, chances, payloads):
        carried = np.take_along_axis(self.codewords(payloads), self.slots(context), axis=1)
        signs = 2.0 * (carried ^ self.coins(context)) - 1
        for layer in range(LAYERS):
            half = self.in_half(layer, tokens)
            q = np.clip((chances * half).sum(1, keepdims=True), 1e-12, 1 - 1e-12)
            shift = signs[:, layer, None] * (np.minimum(1 / q, 2) - 1)
            chances = np.maximum(chances * np.where(half, 1 + shift, 1 - shift * q / (1 - q)), 0)
            chances /= chances.sum(1, keepdims=True)
        return chances

    def votes(self, context, tokens, length):
        ones = self.in_half(np.arange(LAYERS), tokens) ^ self.coins(context)
        return np.bincount(self.slots(context).ravel(), 2.0 * ones.ravel() - 1, length)

    def decode(self, context, tokens):
        return from_bits(self.votes(context, tokens, self.bits) > 0), 1.0

    def in_half(self, layer, tokens):
        return (mix(_HALF, layer, tokens) & np.uint64(1)).astype(int)

    def coins(self, context):
        return (mix(_COIN, np.arange(LAYERS), context) & np.uint64(1)).astype(int)


@cache
def reed_muller(bits):
    """All codewords of RM(2, 5), or of its subcode of lowest degree with this many bits."""
    points = to_bits(range(32), 5)
    terms = [term for degree in range(3) for term in combinations(range(5), degree)][:bits]
    generator = np.array([points[:, list(term)].prod(1) for term in terms])
    return (to_bits(range(1 << bits), bits) @ generator % 2).astype(np.float32)


class WeaveMark(BiMark):
    def __init__(self, bits):
        super().__init__(bits)
        self.block_bits = min(bits, 16)
        self.blocks = bits // self.block_bits

    def codewords(self, payloads):
        shifts = range(0, self.bits, self.block_bits)
        values = [[p >> shift & (1 << self.block_bits) - 1 for shift in shifts] for p in payloads]
        return reed_muller(self.block_bits)[values].reshape(len(payloads), -1).astype(int)

    def slots(self, context):
        return (mix(_SLOT, np.arange(LAYERS), context) % np.uint64(32 * self.blocks)).astype(int)

    def decode(self, context, tokens):
        """Maximum likelihood over all of a block's codewords."""
        votes = self.votes(context, tokens, 32 * self.blocks).reshape(-1, 32).astype(np.float32)
        best = (votes @ reed_muller(self.block_bits).T).argmax(1)
        return from_bits(to_bits(best.tolist(), self.block_bits).ravel()), 1.0


class ChunkedGumbel(Peer):
    width = 3

    def chunk(self, context):
        return (mix(_SLOT, context) % np.uint64(self.bits // 8)).astype(int)

    def uniform(self, context, tokens, values):
        return ((mix(_NOISE, context, tokens, values) >> np.uint64(12)) + 0.5) / 2**52

    def marked(self, context, tokens, chances, payloads):
        chunks = np.array([list(p.to_bytes(self.bits // 8, "little")) for p in payloads])
        values = np.take_along_axis(chunks, self.chunk(context), axis=1)
        merit = chances / -np.log(self.uniform(context, tokens, values))
        return np.eye(tokens.shape[1])[merit.argmax(1)]

    def decode(self, context, tokens):
        owner = self.chunk(context) == np.arange(self.bits // 8)
        sums = owner.T @ -np.log1p(-self.uniform(context, tokens, np.arange(256)))
        tails = np.where(owner.any(0), gammaincc(np.maximum(owner.sum(0), 1), sums.max(1)), 1)
        guess = int.from_bytes(bytes(sums.argmax(1).tolist()), "little")
        return guess, min(1.0, tails.max() * sums.size)


PEERS = {"chunked Gumbel": ChunkedGumbel, "WeaveMark": WeaveMark, "BiMark": BiMark}
