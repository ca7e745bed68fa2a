"""Decode one stretch of text, and bound the chance that a result is wrong.

Code bits propose messages and divide the error budget among them. Only seal bits certify: for a
message that was not embedded, they are independent of the text and of everything else here.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import CipherKey, Contexts, Messages, Scores, Units, Weights, Words
from ..compiled import compiled
from ..format.key import Key
from ..format.message import Codebook, encode
from ..format.polar import design_amplitude
from ..format.prf import derive
from . import budget
from .candidates import CandidateMessages, messages_of
from .list_decoder import ListDecoder
from .pairs import Pairs
from .scores import pattern_scores, seal_scores, stream_sums
from .tails import energy, log_tail

LIST_SIZE = 256


class CheckedMessages(NamedTuple):
    """The messages whose seals were tested in full, with the best total agreement first."""

    codebook: Codebook
    messages: Messages
    log_p: Scores  # certified, for each message
    z: float  # the first message's total agreement
    log_p_marked: float  # for "some message is there"

    @property
    def least_log_p(self) -> float:
        return float(self.log_p[self.log_p.argmin()])  # several times faster than `min`


class Certifier:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.codebook = Codebook(key)
        self.claim_shares = budget.claim_shares(key.presence_bits > 0)
        self._amplitude = (
            design_amplitude(key.message_bits, key.code_bits) if key.code_bits else 1.0
        )

    def sums(self, pairs: Pairs) -> Scores:
        words = (self.key.code_bits + self.key.presence_bits) // 32
        return stream_sums(self.codebook.code_key, pairs, words)

    def propose(
        self, sums: Scores, weights: Weights, list_size: int, known: CandidateMessages | None
    ) -> tuple[Messages, Scores]:
        """Messages, and shares of the error budget that add up to one."""
        n = self.key.code_bits
        if n == 0:
            messages = (known or self._every_message).messages
            return messages, np.full(len(messages), 1 / len(messages))
        spread = math.sqrt(energy(weights))
        if known is None:
            return self._decoder.decode(sums[:n] * (2 * self._amplitude / spread), list_size)
        outputs = sums[:n] / spread
        amplitude = design_amplitude(len(known.messages).bit_length(), n)
        beliefs = amplitude * pattern_scores(known.codewords, outputs)
        best = np.argpartition(-beliefs, min(list_size, len(beliefs)) - 1)[:list_size]
        shares = np.exp(beliefs[best] - beliefs.max()) + 1e-300
        return known.messages[best], shares / shares.sum()

    def check(
        self,
        pairs: Pairs,
        share: float,
        list_size: int = LIST_SIZE,
        known: CandidateMessages | None = None,
    ) -> CheckedMessages:
        """Test pairs that have this share of the whole search's error budget."""
        key, codebook = self.key, self.codebook
        sums = self.sums(pairs)
        messages, shares = self.propose(sums, pairs.weights, list_size, known)
        log_shares = np.log(shares * (share * self.claim_shares.payload))
        messages, log_p, total = _test_seals(
            codebook.seal_master, codebook.generator, key.seal_bits // 32, self._amplitude,
            messages, log_shares, sums, pairs.contexts, pairs.units, pairs.weights,
        )  # fmt: skip
        bits = len(sums) + key.seal_bits
        log_share = math.log(share * self.claim_shares.some_message)
        log_tried = math.log(len(known.messages)) if known else key.message_bits * math.log(2)
        marked = _log_p(total, pairs.weights, bits, log_share - log_tried)
        if key.presence_bits:
            presence = -sums[key.code_bits :].sum()
            log_share = math.log(share * self.claim_shares.presence_bits)
            marked = min(marked, _log_p(presence, pairs.weights, key.presence_bits, log_share))
        z = total / math.sqrt(bits * energy(pairs.weights))
        return CheckedMessages(codebook, messages, log_p, z, marked)

    @cached_property
    def _decoder(self) -> ListDecoder:
        return ListDecoder(self.key.generator)

    @cached_property
    def _every_message(self) -> CandidateMessages:
        return messages_of(self.codebook, range(1 << self.key.payload_bits))


@compiled
def _test_seals(
    seal_master: CipherKey,
    generator: Words,
    words: int,
    amplitude: float,
    messages: Messages,
    log_shares: Scores,
    sums: Scores,
    contexts: Contexts,
    units: Units,
    weights: Weights,
) -> tuple[Messages, Scores, float]:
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
def _log_p(score: float, weights: Weights, bits: int, log_share: float) -> float:
    z_squared = score * score / (bits * energy(weights))
    if z_squared / 2 + 5 < -log_share:  # no tail that large is e^5 below Hoeffding's bound
        return 0.0
    return min(0.0, log_tail(score, weights, bits) - log_share)
