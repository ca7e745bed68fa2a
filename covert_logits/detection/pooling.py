"""Evidence for one payload across several replies, whose nonces may differ."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from ..arithmetic import fold
from ..arrays import Messages, Scores, Weights, Words
from ..format import words
from . import budget
from .decoding.certify import LIST_SIZE, Certifier, CheckedMessages
from .decoding.propose import Scope
from .decoding.scores import pattern_scores, seal_scores
from .decoding.shortlist import MAX_MESSAGES_WITH_NONCES, Shortlist
from .decoding.tails import energy, log_sum
from .pairs import Pairs, all_pairs, joined
from .results import Detection
from .search import InputSearch, Searches, weigh_all
from .verdict import conclude
from .weights import Effort, WeightedView, WeightSource

# Guesses at a token's mean score, from near-greedy chat to a base model.
_RATES = np.array([0.15, 0.3, 0.6, 1.2])[:, None, None]
_FINALISTS, _TESTED_ALONE = 8, 4
_MOST_MESSAGES, _CHUNK = 1 << 26, 1 << 16  # past the first, only likely payloads are tried
_MOST_NONCE_BITS = 16  # every nonce is tried for every reply


def pool(
    replies: Sequence[InputSearch],
    sources: Sequence[WeightSource],
    searches: Searches,
    alpha: float,
) -> Detection:
    """Go through the sources of weights until one certifies a payload."""
    checks: list[CheckedMessages] = []
    most_pairs, shares = 0, budget.source_shares([source.name for source in sources])
    for source, share in zip(sources, shares, strict=True):
        readings = weigh_all(replies, source)
        for certifier, shortlist in searches.items():
            key = certifier.key
            own = [_of_best_view(one[key.vocabulary]) for one in readings if one[key.vocabulary]]
            for alike in zip(*own, strict=True):
                pairs = [all_pairs(one.weighted, key.rules.contexts) for one in alike]
                if not (parts := _without_repeats(pairs)):
                    continue
                own_share = share * budget.key_share(len(searches)) * alike[0].share
                efforts = [one.effort for one in alike]
                checks += _together(certifier, parts, shortlist, own_share, efforts[0])
                checks += _alone(certifier, pairs, shortlist, own_share, efforts)
                if source is sources[0]:  # rivals don't make a text longer
                    most_pairs = max(most_pairs, sum(len(part.units) for part in parts))
        if any(check.least_log_p <= math.log(alpha) for check in checks):
            break
    return conclude(checks, alpha, most_pairs, sum(reply.num_tokens for reply in replies), ())


def _of_best_view(readings: Sequence[WeightedView]) -> list[WeightedView]:
    """Its weightings, which then have the whole budget. Damage splits tokens, so few are best."""
    best = min(readings, key=lambda reading: len(reading.weighted.units)).tokenized
    own = [reading for reading in readings if reading.tokenized is best]
    total = sum(reading.share for reading in own)
    return [reading._replace(share=reading.share / total) for reading in own]


def _shares(certifier: Certifier) -> budget.PoolingShares:
    return budget.pooling_shares(0 < certifier.key.nonce_bits <= _MOST_NONCE_BITS)


def _alone(
    certifier: Certifier,
    replies: list[Pairs],
    shortlist: Shortlist | None,
    share: float,
    efforts: list[Effort],
) -> Iterator[CheckedMessages]:
    """The most promising replies, since the test across nonces has no likelihood ratio."""
    share *= _shares(certifier).alone
    best = sorted(range(len(replies)), key=lambda i: -energy(replies[i].weights))[:_TESTED_ALONE]
    for i in best:
        if share and len(replies[i].units):
            scope = Scope(LIST_SIZE * efforts[i].list_factor, shortlist)
            yield certifier.check(replies[i], share / len(best), scope, efforts[i].trusts)


def _together(
    certifier: Certifier,
    replies: list[Pairs],
    shortlist: Shortlist | None,
    share: float,
    effort: Effort,
) -> Iterator[CheckedMessages]:
    shares = _shares(certifier)
    scope = Scope(LIST_SIZE * effort.list_factor, shortlist)
    yield certifier.check(joined(replies), share * shares.as_one_text, scope, effort.trusts)
    if shares.nonce_by_nonce:
        for payloads, part in _payload_sets(certifier, replies, shortlist):
            message, log_p = _pooled_test(certifier, replies, payloads)
            log_ps = np.array([min(0.0, log_p - math.log(share * shares.nonce_by_nonce * part))])
            yield CheckedMessages(certifier.codebook, message, log_ps, np.sqrt([-2 * log_p]), 0.0)


def _payload_sets(
    certifier: Certifier, replies: list[Pairs], shortlist: Shortlist | None
) -> list[tuple[Words, float]]:
    """Payloads to try with every nonce, and each set's share."""
    likely = cache(partial(_likely_payloads, certifier, replies))
    if shortlist is None or shortlist.payloads is None:
        return [(likely(), 1.0)]
    listed, shares = shortlist.payloads, budget.shortlist_shares(shortlist.exclusive)
    if len(listed) << certifier.key.nonce_bits > _MOST_MESSAGES:
        codebook = certifier.codebook
        listed = likely()[shortlist.holds(codebook, codebook.with_nonces(likely(), [0]))]
    sets = [(listed, shares.listed)] if len(listed) else []
    return [*sets, (likely(), shares.other)] if shares.other else sets


def _without_repeats(replies: list[Pairs]) -> list[Pairs]:
    """A pair that two replies share has the same bits in both, so only its heaviest use counts."""
    every = joined(replies)
    order, kept = (
        np.argsort(-np.abs(every.weights), kind="stable"),
        np.zeros(len(every.units), bool),
    )
    kept[order[np.unique(fold(every.contexts, every.units)[order], return_index=True)[1]]] = True
    parts = np.split(kept, np.cumsum([len(reply.units) for reply in replies])[:-1])
    return [reply.only(own) for reply, own in zip(replies, parts, strict=True) if own.any()]


def _likely_payloads(certifier: Certifier, replies: list[Pairs]) -> Words:
    """The payloads that the replies' code bits suggest, each reply on its own."""
    key = certifier.key
    most = min(4096, MAX_MESSAGES_WITH_NONCES >> key.nonce_bits)
    if 1 << key.payload_bits <= most:
        return words.from_integers(range(1 << key.payload_bits), key.message_bits)
    payloads: set[int] = set()
    for reply in sorted(replies, key=lambda reply: -len(reply.units))[: max(1, most // LIST_SIZE)]:
        outputs = certifier.sums(reply)[: key.code_bits] / math.sqrt(energy(reply.weights))
        proposal = certifier.proposer.propose(outputs, Scope(min(most, LIST_SIZE)))
        payloads.update(certifier.codebook.payloads(proposal.messages))
    return words.from_integers(sorted(payloads), key.message_bits)


def _pooled_test(
    certifier: Certifier, replies: list[Pairs], payloads: Words
) -> tuple[Messages, float]:
    """A message [1, words] of the best payload, and the log of its certified p-value.

    Code bits give a posterior over the rate, the payload and each reply's nonce. Averaged over it,
    the seal bits' likelihood ratio has a mean of at most 1 for all wrong payloads together, so by
    Markov's inequality its inverse is a p-value.
    """
    key, codebook = certifier.key, certifier.codebook
    nonces = 1 << key.nonce_bits
    tilt = _RATES / np.sqrt(key.code_bits + key.presence_bits + key.seal_bits)
    sums = [certifier.sums(reply) for reply in replies]

    def code_ratios(codewords: Words, reply: Pairs, reply_sums: Weights) -> Scores:
        scores = pattern_scores(codewords, reply_sums).reshape(-1, nonces)
        return np.asarray(tilt * scores - tilt**2 * key.code_bits * energy(reply.weights) / 2)

    prior, step = np.zeros((len(_RATES), len(payloads))), _CHUNK // nonces
    for first in range(0, len(payloads), step):
        part = slice(first, first + step)
        codewords = codebook.codewords(codebook.with_nonces(payloads[part], range(nonces)))
        for reply, reply_sums in zip(replies, sums, strict=True):
            prior[:, part] += log_sum(code_ratios(codewords, reply, reply_sums))
    prior -= log_sum(prior.ravel())
    chosen = np.argsort(-log_sum(prior.T))[: _FINALISTS if key.code_bits else None]
    finalists = codebook.with_nonces(payloads[chosen], range(nonces))
    seal_keys, codewords = codebook.seal_keys(finalists), codebook.codewords(finalists)
    ratio = prior[:, chosen]
    for reply, reply_sums in zip(replies, sums, strict=True):
        code = code_ratios(codewords, reply, reply_sums)
        seals = seal_scores(seal_keys, key.seal_bits // 32, reply).reshape(-1, nonces)
        seal = tilt * seals - tilt**2 * key.seal_bits * energy(reply.weights) / 2
        ratio += log_sum(code + seal) - log_sum(code)
    log_ratios = log_sum(ratio.T)
    return finalists[None, nonces * log_ratios.argmax()], min(0.0, -float(log_ratios.max()))
