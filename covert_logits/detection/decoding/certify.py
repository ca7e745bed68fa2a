"""Decode one stretch of text, and bound the chance that a result is wrong.

Code bits propose messages and divide the error budget among them. Only seal bits certify: for a
message that was not embedded, they are independent of the text and of everything else here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arrays import Flags, Indices, Messages, Scores, Weights
from ...compiled import kernel
from ...format.key import Key
from ...format.message import Codebook
from ...format.prf import derive
from ...vectors import entry, put
from .. import budget
from ..pairs import Pairs, Stretches
from ..weights import Trust
from .packing import Packed, packed
from .propose import Proposals, Proposer, Scope
from .ratio import Race
from .scores import PARTS, add_seals, pattern_scores, stream_sums
from .tails import log_tail

LIST_SIZE = 256
_RATIO_FINALISTS = 32
# Dropping a message can't cause a false result, so the heaviest pairs may decide it. Each heat is
# the parts of the pairs that are scored by its end, and one in how many messages then stay.
_HEATS = ((5, 2), (9, 16))
_HEATS_BEFORE_A_RATIO = ((8, 8),)
_HEATS_IF_DECIDED = ((0, 8),)  # with room for a second payload
_RULED_OUT = -10.0  # a log share


class CheckedMessages(NamedTuple):
    """The messages whose seals were tested in full."""

    codebook: Codebook
    messages: Messages
    log_p: Scores  # certified, for each message
    z: Scores  # each message's total agreement
    log_p_marked: float  # for "some message is there"
    list_size: int = 0  # how many were proposed
    likeliest: Messages | None = None  # of those, by code bits alone

    @property
    def least_log_p(self) -> float:
        return float(self.log_p[self.log_p.argmin()])  # several times faster than `min`

    @property
    def best_z(self) -> float:
        return float(self.z[self.z.argmax()])


@dataclass(frozen=True)
class Checks:
    """The same for several stretches, with one row for each. Indexing gives one's own."""

    codebook: Codebook
    messages: Messages
    log_p: Scores
    z: Scores
    log_p_marked: Scores
    list_size: int
    likeliest: Messages

    def __getitem__(self, row: int) -> CheckedMessages:
        own = self.messages[row], self.log_p[row], self.z[row], float(self.log_p_marked[row])
        return CheckedMessages(self.codebook, *own, self.list_size, self.likeliest[row, None])

    def certified(self, alpha: float) -> Flags:
        return np.asarray(np.minimum.reduce(self.log_p, 1) <= math.log(alpha))

    def deciding(self, alpha: float) -> list[int]:
        """The rows that a verdict or a span can rest on."""
        if len(self.z) == 1:
            return [0]
        if certified := self.certified(alpha).nonzero()[0].tolist():
            return list(certified)
        by_payload = self.log_p.argmin() // self.log_p.shape[1]
        by_mark = np.lexsort((-np.maximum.reduce(self.z, 1), self.log_p_marked))[0]
        return sorted({int(by_payload), int(by_mark)})


class Certifier:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.codebook = Codebook(key)
        self.proposer = Proposer(self.codebook)
        self.claim_shares = budget.claim_shares(key.presence_bits > 0)
        self._stream_bits = key.code_bits + key.presence_bits

    def sums(self, pairs: Pairs) -> Weights:
        one = packed(Stretches.of(pairs))
        return stream_sums(self.codebook.code_key, one, self._stream_bits // 32).ravel()

    def check(
        self, pairs: Pairs, share: float, scope: Scope, trusts: Sequence[Trust] = ()
    ) -> CheckedMessages:
        """Test pairs that have this share of the whole search's error budget."""
        return self.check_each(Stretches.of(pairs), np.array([share]), scope, trusts)[0]

    def check_each(
        self, stretches: Stretches, shares: Scores, scope: Scope, trusts: Sequence[Trust] = ()
    ) -> Checks:
        """Like `check`, for stretches that each have a pair."""
        key, codebook, pairs = self.key, self.codebook, packed(stretches)
        sums = stream_sums(codebook.code_key, pairs, self._stream_bits // 32)
        spreads: Scores = np.sqrt(pairs.energies)[:, None]
        log_shares = np.log(shares)[:, None]
        outputs = sums[:, : key.code_bits] * (1 / spreads).astype(np.float32)
        proposals, tilts = (
            self.proposer.propose_each(outputs, scope),
            self.proposer.amplitude / spreads,
        )
        heats = _HEATS_BEFORE_A_RATIO if trusts else _heats_for(proposals.log_shares)
        chosen, seals = self._finalists(proposals, pairs, tilts, heats)
        messages = proposals.messages.reshape(-1, proposals.messages.shape[2])[chosen]

        linear_share, *ratio_shares = budget.score_shares(len(trusts))
        log_payload = log_shares + math.log(self.claim_shares.payload)
        log_linear = proposals.log_shares.take(chosen) + (log_payload + math.log(linear_share))
        log_p = log_p_values(seals, pairs, key.seal_bits, log_linear)
        for row in range(len(shares) if trusts else 0):
            proposal, own = proposals.row(row), chosen[row] % proposals.messages.shape[1]
            for trust, ratio_share in zip(trusts, ratio_shares, strict=True):
                race = Race(codebook, stretches.stretch(row), trust)
                ranked = (race.reranked(proposal) if trust.reranks else proposal).log_shares[own]
                best = np.argsort(-(ranked + tilts[row] * seals[row]))[:_RATIO_FINALISTS]
                gained = race.log_ratios(messages[row, best]) + ranked[best]
                by_ratio = -gained - log_payload[row] - math.log(ratio_share)
                log_p[row, best] = np.minimum(log_p[row, best], by_ratio)

        patterns = codebook.patterns(messages.reshape(chosen.size, -1))
        totals = pattern_scores(patterns.reshape(*chosen.shape, -1), sums) + seals
        z = totals / (spreads * math.sqrt(self._stream_bits + key.seal_bits))
        marked = self._log_p_marked(
            np.maximum.reduce(totals, 1, keepdims=True), sums, pairs, log_shares
        )
        likeliest = proposals.messages[np.arange(len(z)), proposals.log_shares.argmax(1)]
        size = proposals.messages.shape[1]
        return Checks(codebook, messages, log_p, z, marked[:, 0], size, likeliest)

    def _finalists(
        self, proposals: Proposals, pairs: Packed, tilts: Scores, heats: Sequence[tuple[int, int]]
    ) -> tuple[Indices, Scores]:
        """[stretches, K]: places among all the proposed messages, and their whole seal scores."""
        rows, size, width = proposals.messages.shape
        seal_keys = derive(self.codebook.seal_master, proposals.messages.reshape(-1, width))
        chosen, scores = np.arange(rows * size).reshape(rows, size), np.zeros(rows * size)
        words, done, each = self.key.seal_bits // 32, 0, np.arange(rows)[:, None]
        for parts, one_in in heats:
            if (kept := max(2, size // one_in)) < chosen.shape[1]:
                add_seals(seal_keys, chosen, words, *pairs[:3], done, parts, scores)
                beliefs = proposals.log_shares.take(chosen) + tilts * scores[chosen]
                chosen, done = chosen[each, beliefs.argpartition(-kept)[:, -kept:]], parts
        add_seals(seal_keys, chosen, words, *pairs[:3], done, PARTS, scores)
        return chosen, scores[chosen]

    def _log_p_marked(
        self, totals: Scores, sums: Weights, pairs: Packed, log_shares: Scores
    ) -> Scores:
        """A total holds code bits, which may have chosen a shortlist. So all messages count."""
        key, shares = self.key, self.claim_shares
        log_each = log_shares + (math.log(shares.some_message) - key.message_bits * math.log(2))
        log_p = log_p_values(totals, pairs, self._stream_bits + key.seal_bits, log_each)
        if not key.presence_bits:
            return log_p
        presence = -sums[:, key.code_bits :].sum(1, np.float64, keepdims=True)
        log_presence = log_shares + math.log(shares.presence_bits)
        return np.minimum(log_p, log_p_values(presence, pairs, key.presence_bits, log_presence))


def _heats_for(log_shares: Scores) -> Sequence[tuple[int, int]]:
    """In a strongly marked text, the code bits alone leave only a few messages in doubt."""
    in_doubt = max(np.add.reduce(log_shares > _RULED_OUT, 1).tolist())
    return _HEATS_IF_DECIDED if in_doubt <= max(2, log_shares.shape[1] // 16) else _HEATS


def log_p_values(scores: Scores, pairs: Packed, bits: int, log_shares: Scores) -> Scores:
    """For scores [stretches, K] of so many bits a pair, each with its share of the budget."""
    log_p = np.zeros(scores.shape)
    _bound(scores, log_shares, bits, pairs.weights, pairs.bounds, pairs.energies, log_p)
    return log_p


@kernel
def _bound(
    scores: Scores,
    log_shares: Scores,
    bits: int,
    weights: Weights,
    bounds: Indices,
    energies: Scores,
    log_p: Scores,
) -> None:
    for i in range(scores.size):
        row, score, log_share = i // scores.shape[1], entry(scores, i), entry(log_shares, i)
        z = score / math.sqrt(bits * energies[row])
        # The normal law's tail is larger than this, and a p-value of 1 is always safe.
        if z > 0 and -z * z / 2 - math.log(2 + 2.6 * z) < log_share:
            found = log_tail(score, weights[bounds[row] : bounds[row + 1]], bits) - log_share
            put(log_p, i, found if found < 0 else 0.0)
