"""The likelihood ratio of a message, given an assistant's probabilities.

A pick is a race: the winner's clock E = -log(u) is its probability times the race's time, and each
rival's is longer than its own probability times that time. On a grid of times, a position's
ratio is a sum of products, with one factor for each pair. So its mean over seal bits is exact: that
sum, from tables that are convolved with the binomial law. For a message that wasn't embedded, the
ratio over that mean has a mean of 1, and by Markov's inequality its inverse is a p-value.

With lookahead the race was between directions, whose counts `unmixing.py` rebuilds.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ...arrays import Counts, Indices, Messages, Scores
from ...compiled import compiled
from ...format.message import Codebook
from ..assistance.directions import leads_position
from ..pairs import Pairs
from ..weights import Trust
from .propose import Proposal
from .scores import agreement_counts
from .tails import log_sum
from .unmixing import Unmixing

_STEP = 0.25  # of the grids of log times and log probabilities
_RAREST, _TIMES = 26, 32
_LOG_CLOCKS = np.arange(-_RAREST - 24, _TIMES - 24) * _STEP  # log(time * probability)
_TIME_PRIOR = np.exp(_LOG_CLOCKS[_RAREST:] - np.exp(_LOG_CLOCKS[_RAREST:]))
_TIME_PRIOR /= _TIME_PRIOR.sum()
_OUTLIER_SPREAD = 1.2
_RERANKED_ONE_IN = 16


class Race:
    def __init__(self, codebook: Codebook, pairs: Pairs, trust: Trust) -> None:
        assert pairs.chances is not None
        key = codebook.key
        bits = key.code_bits + key.presence_bits, key.seal_bits
        directions = trust.directions_for and trust.directions_for(pairs)
        # Lookahead can give a rival a positive weight.
        is_rival = ~leads_position(pairs.owners) if directions else pairs.weights < 0
        chances = np.maximum(pairs.chances, np.where(is_rival, 1e-9, trust.least_probability))
        offsets = (_RAREST + np.rint(np.log(chances) / _STEP)).clip(0, _RAREST).astype(np.int64)
        self._codebook, self._pairs, self._raced = codebook, pairs, np.flatnonzero(pairs.chances)
        self._tables = _tables(trust._replace(directions_for=None), *bits)
        self._unmixing = directions and Unmixing(pairs, directions, *bits)
        owners, rivals, offsets = np.stack([pairs.owners, is_rival, offsets]).take(self._raced, 1)
        self._layout = owners, rivals, offsets, _TIME_PRIOR, trust.edited

    def log_ratios(self, messages: Messages) -> Scores:
        """For each message, the log of its ratio over that ratio's mean, given its code bits."""
        whole, averaged = self._tables
        return np.array([
            _log_product(total, whole, *self._layout) - _log_product(code, averaged, *self._layout)
            for code, total in self._counts(messages, self._codebook.key.seal_bits // 32)
        ])  # fmt: skip

    def reranked(self, proposal: Proposal) -> Proposal:
        """The likeliest messages share their budget anew, by the ratio of their code bits alone."""
        log_shares, averaged = proposal.log_shares.copy(), self._tables[1]
        for part in np.split(np.arange(len(log_shares)), [proposal.listed]):
            best = part[np.argsort(-log_shares[part])[: len(part) // _RERANKED_ONE_IN]]
            if len(best := best[np.isfinite(log_shares[best])]):
                counts = self._counts(proposal.messages[best], seal_words=0)
                logs = np.array([_log_product(code, averaged, *self._layout) for code, _ in counts])
                log_shares[best] = logs - log_sum(logs) + log_sum(log_shares[best])
        return proposal._replace(log_shares=log_shares)

    def _counts(self, messages: Messages, seal_words: int) -> Iterator[tuple[Counts, Counts]]:
        codebook, (contexts, units, *_) = self._codebook, self._pairs
        secrets = zip(codebook.patterns(messages), codebook.seal_keys(messages), strict=True)
        for pattern, seal_key in secrets:
            code, total = agreement_counts(
                codebook.code_key, pattern, seal_key, seal_words, contexts, units
            )
            if unmixing := self._unmixing:
                seal = unmixing.seal_counts(total - code, seal_key) if seal_words else 0
                code = unmixing.code_counts(code)
                total = code + seal
            yield code[self._raced], total[self._raced]


@compiled
def _log_product(
    counts: Counts,
    tables: Scores,
    owners: Indices,
    is_rival: Indices,
    offsets: Indices,
    time_prior: Scores,
    edited: float,
) -> float:
    total, by_time = 0.0, time_prior.copy()
    for i in range(len(counts)):
        for time in range(_TIMES):
            by_time[time] *= tables[is_rival[i], counts[i], np.uint64(offsets[i] + time)]
        if i + 1 == len(counts) or owners[i + 1] != owners[i]:
            position = 0.0
            for time in range(_TIMES):
                position += by_time[time]
                by_time[time] = time_prior[time]
            total += math.log(edited + (1 - edited) * position)
    return total


@lru_cache(maxsize=16)
def _tables(trust: Trust, pattern_bits: int, seal_bits: int) -> tuple[Scores, Scores]:
    """Factors [own or rival, agreeing bits, log clock]: of all bits, and of the code bits alone."""
    bits = pattern_bits + seal_bits
    z = ((2 * np.arange(bits + 1) - bits) / math.sqrt(bits)).clip(-3.5, 6)
    clocks = -np.log([math.erfc(-score / math.sqrt(2)) / 2 for score in z])[:, None]
    gaps, chance = np.log(clocks) - _LOG_CLOCKS, _binomial(bits)

    def scaled(factors: Scores) -> Scores:
        return np.asarray(factors / np.maximum(chance @ factors, 1e-30))

    def won(spread: float) -> Scores:
        return scaled(np.exp(clocks - (gaps / spread) ** 2 / 2) / clocks)

    lost = scaled(1 + np.tanh(0.85 * gaps / trust.rival_spread))
    own = (1 - trust.own_outliers) * won(trust.own_spread) + trust.own_outliers * won(
        _OUTLIER_SPREAD
    )
    whole = np.stack([own, (1 - trust.absent_rivals) * lost + trust.absent_rivals])
    by_seal = np.lib.stride_tricks.sliding_window_view(whole, seal_bits + 1, axis=1)
    return whole, np.ascontiguousarray(by_seal @ _binomial(seal_bits))


def _binomial(bits: int) -> Scores:
    return np.array([math.comb(bits, count) / (1 << bits) for count in range(bits + 1)])
