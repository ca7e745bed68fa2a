"""Decode one stretch of text, and bound the chance that a result is wrong.

Code bits propose messages and divide the error budget among them. Only seal bits certify: for a
message that was not embedded, they are independent of the text and of everything else here.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .compiled import Array, compiled
from .errors import InputError
from .key import Key
from .list_decoder import ListDecoder
from .message import Codebook, encode
from .polar import design_amplitude
from .prf import derive
from .scores import pair_scores, pattern_scores, seal_scores, stream_sums
from .tails import energy, log_tail
from .track import Pairs

LIST_SIZE = 256
MAX_KNOWN_MESSAGES = 1 << 22
PRESENCE_SHARE = 0.1


class Known(NamedTuple):
    """Messages to try one by one, in place of decoding."""

    messages: Array
    codewords: Array


class Outcome(NamedTuple):
    """The messages that were tested in full, with the best total agreement first."""

    messages: Array
    log_p: Array  # certified, for each message
    z: float  # the first message's total agreement
    log_p_marked: float  # for "some message is there"


class Certifier:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.codebook = Codebook(key)
        self.widths = np.array(key.context_widths)

    def known(self, payloads: Sequence[int]) -> Known:
        if not 0 < len(payloads) << self.key.nonce_bits <= MAX_KNOWN_MESSAGES:
            raise InputError(
                f"With {self.key.nonce_bits} nonce bits, `candidates` takes 1 to "
                f"{MAX_KNOWN_MESSAGES >> self.key.nonce_bits} payloads, not {len(payloads)}. "
                "Leave it out to decode any payload."
            )
        messages = self.codebook.messages(payloads, range(1 << self.key.nonce_bits))
        return Known(messages, self.codebook.codewords(messages))

    def sums(self, pairs: Pairs) -> Array:
        words = (self.key.code_bits + self.key.presence_bits) // 32
        return stream_sums(self.codebook.code_key, pairs, words)

    def propose(
        self, sums: Array, weights: Array, list_size: int, known: Known | None
    ) -> tuple[Array, Array]:
        """Messages, and shares of the error budget that add up to one."""
        n = self.key.code_bits
        if n == 0:
            messages = (known or self._every_message).messages
            return messages, np.full(len(messages), 1 / len(messages))
        outputs = sums[:n] / math.sqrt(energy(weights))
        if known is None:
            llr = 2 * design_amplitude(self.key.message_bits, n) * outputs
            return self._decoder.decode(llr, list_size)
        amplitude = design_amplitude(len(known.messages).bit_length(), n)
        beliefs = amplitude * pattern_scores(known.codewords, outputs)
        best = np.argpartition(-beliefs, min(list_size, len(beliefs)) - 1)[:list_size]
        shares = np.exp(beliefs[best] - beliefs.max()) + 1e-300
        return known.messages[best], shares / shares.sum()

    def test(
        self, pairs: Pairs, share: float, list_size: int = LIST_SIZE, known: Known | None = None
    ) -> Outcome:
        """Test pairs that have this share of the whole search's error budget."""
        key, codebook = self.key, self.codebook
        sums = self.sums(pairs)
        messages, shares = self.propose(sums, pairs.weights, list_size, known)
        log_shares = np.log(shares * (share * (1 - PRESENCE_SHARE)))
        amplitude = design_amplitude(key.message_bits, key.code_bits) if key.code_bits else 1.0
        messages, log_p, total = _test_seals(
            codebook.seal_master, codebook.generator, key.seal_bits // 32, amplitude,
            messages, log_shares, sums, *pairs[:3],
        )  # fmt: skip
        bits = len(sums) + key.seal_bits
        log_share = math.log(share * PRESENCE_SHARE / (2 if key.presence_bits else 1))
        log_tried = math.log(len(known.messages)) if known else key.message_bits * math.log(2)
        marked = _log_p(total, pairs.weights, bits, log_share - log_tried)
        if key.presence_bits:
            presence = -sums[key.code_bits :].sum()
            marked = min(marked, _log_p(presence, pairs.weights, key.presence_bits, log_share))
        z = total / math.sqrt(bits * energy(pairs.weights))
        return Outcome(messages, log_p, z, marked)

    def pair_scores(self, pairs: Pairs, message: Array) -> Array:
        """Each pair's standard normal score for `message` [1, words]."""
        codebook = self.codebook
        pattern, seal_key = codebook.patterns(message)[0], codebook.seal_keys(message)[0]
        return pair_scores(codebook.code_key, pattern, seal_key, self.key.seal_bits // 32, pairs)

    def z(self, pairs: Pairs, message: Array) -> float:
        """The total agreement with a message, standard normal in unrelated text."""
        if not len(pairs.units):
            return 0.0
        total = (self.pair_scores(pairs, message) * pairs.weights).sum()
        return float(total / math.sqrt(energy(pairs.weights)))

    @cached_property
    def _decoder(self) -> ListDecoder:
        return ListDecoder(self.key.generator)

    @cached_property
    def _every_message(self) -> Known:
        return self.known(range(1 << self.key.payload_bits))


@compiled
def _test_seals(
    seal_master: Array,
    generator: Array,
    words: int,
    amplitude: float,
    messages: Array,
    log_shares: Array,
    sums: Array,
    contexts: Array,
    units: Array,
    weights: Array,
) -> tuple[Array, Array, float]:
    """Returns the messages tested in full, their log p-values, and the best total score."""
    seal_keys, chosen = derive(seal_master, messages), np.arange(len(messages))
    if len(units) > 48 and len(chosen) > 2:
        # Dropping a message can't cause a false result, so a sample of the pairs may decide it.
        step = min(4, len(units) // 24)
        sample = contexts[::step].copy(), units[::step].copy(), weights[::step].copy()
        early = seal_scores(seal_keys, words, *sample) * (amplitude / math.sqrt(energy(weights)))
        chosen = np.argsort(-(log_shares + early))[: max(2, len(chosen) // 8)]
    seals = seal_scores(seal_keys[chosen], words, contexts, units, weights)
    presence = -sums[32 * generator.shape[1] :].sum()
    totals = pattern_scores(encode(messages[chosen], generator), sums) + presence + seals
    order = np.argsort(-totals)
    log_p = np.empty(len(order))
    for rank, i in enumerate(order):
        log_p[rank] = _log_p(seals[i], weights, 32 * words, log_shares[chosen[i]])
    return messages[chosen[order]], log_p, totals.max()


@compiled
def _log_p(score: float, weights: Array, bits: int, log_share: float) -> float:
    z_squared = score * score / (bits * energy(weights))
    if z_squared / 2 + 5 < -log_share:  # no tail that large is e^5 below Hoeffding's bound
        return 0.0
    return min(0.0, log_tail(score, weights, bits) - log_share)
