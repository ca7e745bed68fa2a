"""Decode one stretch of text, and bound the chance that a result is wrong.

Code bits propose messages and divide the error budget among them. Only seal bits certify: for a
message that was not embedded, they are independent of the text and of everything else here.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import CipherKey, Contexts, Indices, Messages, Scores, Units, Weights, Words
from ...compiled import compiled
from ...format.key import Key
from ...format.message import Codebook, encode
from ...format.prf import derive
from .. import budget
from ..pairs import Pairs
from ..weights import Trust
from .propose import Proposal, Proposer, Scope
from .ratio import Race
from .scores import pattern_scores, seal_scores, stream_sums
from .tails import energy, log_tail

LIST_SIZE = 256
_RATIO_FINALISTS = 32


class CheckedMessages(NamedTuple):
    """The messages whose seals were tested in full, with the best total agreement first."""

    codebook: Codebook
    messages: Messages
    log_p: Scores  # certified, for each message
    z: Scores  # each message's total agreement
    log_p_marked: float  # for "some message is there"
    proposal: Proposal | None = None

    @property
    def least_log_p(self) -> float:
        return float(self.log_p[self.log_p.argmin()])  # several times faster than `min`


class Certifier:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.codebook = Codebook(key)
        self.proposer = Proposer(self.codebook)
        self.claim_shares = budget.claim_shares(key.presence_bits > 0)

    def sums(self, pairs: Pairs) -> Scores:
        words = (self.key.code_bits + self.key.presence_bits) // 32
        return stream_sums(
            self.codebook.code_key, pairs.contexts, pairs.units, pairs.weights, words
        )

    def check(
        self, pairs: Pairs, share: float, scope: Scope, trusts: Sequence[Trust] = ()
    ) -> CheckedMessages:
        """Test pairs that have this share of the whole search's error budget."""
        key, codebook = self.key, self.codebook
        sums, spread = self.sums(pairs), math.sqrt(energy(pairs.weights))
        proposal = self.proposer.propose(sums[: key.code_bits] / spread, scope)
        payload_share = share * self.claim_shares.payload
        linear_share, *ratio_shares = budget.score_shares(len(trusts))
        log_shares = proposal.log_shares + math.log(payload_share * linear_share)
        tilt = self.proposer.amplitude / spread
        chosen, log_p, totals, seals = _test_seals(
            codebook.seal_master, codebook.code_tables, key.seal_bits // 32, tilt,
            proposal.messages, log_shares, sums, pairs.contexts, pairs.units, pairs.weights,
        )  # fmt: skip
        messages = proposal.messages[chosen]
        for trust, ratio_share in zip(trusts, ratio_shares, strict=True):
            race = Race(codebook, pairs, trust)
            ranked = (race.reranked(proposal) if trust.reranks else proposal).log_shares[chosen]
            best = np.argsort(-(ranked + tilt * seals))[:_RATIO_FINALISTS]
            gained = race.log_ratios(messages[best]) + ranked[best]
            log_p[best] = np.minimum(log_p[best], -gained - math.log(payload_share * ratio_share))
        z = totals / (spread * math.sqrt(len(sums) + key.seal_bits))
        marked = self._log_p_marked(totals[0], sums, pairs.weights, share)
        return CheckedMessages(codebook, messages, log_p, z, marked, proposal)

    def _log_p_marked(self, total: float, sums: Scores, weights: Weights, share: float) -> float:
        """The total holds code bits, which may have chosen a shortlist. So all messages count."""
        key, shares = self.key, self.claim_shares
        log_share = math.log(share * shares.some_message) - key.message_bits * math.log(2)
        log_p = _log_p(total, weights, len(sums) + key.seal_bits, log_share)
        if not key.presence_bits:
            return log_p
        presence, log_share = -sums[key.code_bits :].sum(), math.log(share * shares.presence_bits)
        return min(log_p, _log_p(presence, weights, key.presence_bits, log_share))


@compiled
def _test_seals(
    seal_master: CipherKey,
    code_tables: Words,
    words: int,
    tilt: float,
    messages: Messages,
    log_shares: Scores,
    sums: Scores,
    contexts: Contexts,
    units: Units,
    weights: Weights,
) -> tuple[Indices, Scores, Scores, Scores]:
    """Returns which messages were tested in full, their log p-values, totals and seal scores."""
    seal_keys, chosen = derive(seal_master, messages), np.arange(len(messages))
    if len(units) > 48 and len(chosen) > 2:
        # Dropping a message can't cause a false result, so a sample of the pairs may decide it.
        step = min(4, len(units) // 24)
        sample = contexts[::step].copy(), units[::step].copy(), weights[::step].copy()
        early = seal_scores(seal_keys, words, *sample) * tilt
        chosen = np.argsort(-(log_shares + early))[: max(2, len(chosen) // 8)]
    seals = seal_scores(seal_keys[chosen], words, contexts, units, weights)
    presence = -sums[32 * code_tables.shape[2] :].sum()
    totals = pattern_scores(encode(messages[chosen], code_tables), sums) + presence + seals
    order = np.argsort(-totals)
    log_p = np.empty(len(order))
    for rank, i in enumerate(order):
        log_p[rank] = _log_p(seals[i], weights, 32 * words, log_shares[chosen[i]])
    return chosen[order], log_p, totals[order], seals[order]


@compiled
def _log_p(score: float, weights: Weights, bits: int, log_share: float) -> float:
    z_squared = score * score / (bits * energy(weights))
    if z_squared / 2 + 5 < -log_share:  # no tail that large is e^5 below Hoeffding's bound
        return 0.0
    return min(0.0, log_tail(score, weights, bits) - log_share)
