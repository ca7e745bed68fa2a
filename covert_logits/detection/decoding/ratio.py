"""The likelihood ratio of a message, given an assistant's probabilities.

A pick is a race: the winner's clock E = -log(u) is its probability times the race's time, and each
rival's is longer than its own probability times that time. On a grid of times, a position's
ratio is a sum of products, with one factor for each pair. So its mean over seal bits is exact: that
sum, from tables that are convolved with the binomial law. For a message that wasn't embedded, the
ratio over that mean has a mean of 1, and by Markov's inequality its inverse is a p-value.
"""

import math
from functools import lru_cache

import numpy as np

from ...arrays import Counts, Indices, Messages, Scores
from ...compiled import compiled
from ...format.message import Codebook
from ..pairs import Pairs
from ..weights import Trust
from .scores import agreement_counts

_STEP = 0.25  # of the grids of log times and log probabilities
_RAREST, _TIMES = 26, 32
_LOG_CLOCKS = np.arange(-_RAREST - 24, _TIMES - 24) * _STEP  # log(time * probability)
_TIME_PRIOR = np.exp(_LOG_CLOCKS[_RAREST:] - np.exp(_LOG_CLOCKS[_RAREST:]))
_TIME_PRIOR /= _TIME_PRIOR.sum()
_OUTLIER_SPREAD = 1.2


def log_ratios(codebook: Codebook, messages: Messages, pairs: Pairs, trust: Trust) -> Scores:
    """For each message, the log of its ratio over that ratio's mean, given its code bits."""
    assert pairs.chances is not None
    key, is_rival = codebook.key, (pairs.weights < 0).astype(np.int64)
    chances = np.maximum(pairs.chances, np.where(is_rival, 1e-9, trust.least_probability))
    offsets = (_RAREST + np.rint(np.log(chances) / _STEP)).clip(0, _RAREST).astype(np.int64)
    whole, averaged = _tables(trust, key.code_bits + key.presence_bits, key.seal_bits)
    layout = pairs.owners, is_rival, offsets, _TIME_PRIOR, trust.edited
    ratios = np.empty(len(messages))
    secrets = zip(codebook.patterns(messages), codebook.seal_keys(messages), strict=True)
    for i, (pattern, seal_key) in enumerate(secrets):
        code, total = agreement_counts(
            codebook.code_key, pattern, seal_key, key.seal_bits // 32, pairs.contexts, pairs.units
        )
        ratios[i] = _log_product(total, whole, *layout) - _log_product(code, averaged, *layout)
    return ratios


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
