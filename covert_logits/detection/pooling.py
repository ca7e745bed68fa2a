"""Evidence for one payload across several replies, whose nonces may differ."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ..arithmetic import fold
from ..arrays import Contexts, Flags, HashSet, Messages, Scores, Units, Words
from ..compiled import compiled
from ..format.contexts import first_sight, new_set
from . import budget
from .candidates import MAX_CANDIDATE_MESSAGES, CandidateMessages, messages_of
from .certify import LIST_SIZE, Certifier, CheckedMessages
from .pairs import Pairs, all_pairs, joined
from .readings import WeightedView
from .results import Detection
from .scores import pattern_scores, seal_scores
from .tails import energy
from .verdict import conclude

# Guesses at a token's mean score, from near-greedy chat to a base model.
_RATES = np.array([0.15, 0.3, 0.6, 1.2])[:, None, None]
_FINALISTS = 8
_MOST_NONCE_BITS = 16  # every nonce is tried for every reply


def pool(
    replies: Iterable[Mapping[Certifier, Sequence[WeightedView]]],
    searches: Mapping[Certifier, CandidateMessages | None],
    alpha: float,
) -> Detection:
    """Each reply comes with its readings under each key of `searches`."""
    chosen = [{c: min(found, key=_preference) for c, found in one.items()} for one in replies]
    checks: list[CheckedMessages] = []
    most_pairs = 0
    for certifier, known in searches.items():
        rule = certifier.key.rules.contexts
        parts = _without_repeats([all_pairs(one[certifier].weighted, rule) for one in chosen])
        if parts:
            checks += _checks(certifier, parts, known, budget.key_share(len(searches)))
            most_pairs = max(most_pairs, sum(len(part.units) for part in parts))
    num_tokens = sum(next(iter(one.values())).num_tokens for one in chosen)
    return conclude(checks, alpha, most_pairs, num_tokens, ())


def _preference(reading: WeightedView) -> tuple[int, int]:
    """Damage splits tokens, so the view with the fewest comes first; then the assisted weights."""
    return len(reading.weighted.units), -len(reading.weighted.entry_units)


def _checks(
    certifier: Certifier, replies: list[Pairs], known: CandidateMessages | None, share: float
) -> Iterator[CheckedMessages]:
    shares = budget.pooling_shares(0 < certifier.key.nonce_bits <= _MOST_NONCE_BITS)
    yield certifier.check(joined(replies), share * shares.as_one_text, known=known)
    if shares.nonce_by_nonce:
        tried = known or messages_of(certifier.codebook, _likely_payloads(certifier, replies))
        message, log_p = _pooled_test(certifier, replies, tried)
        log_ps = np.array([min(0.0, log_p - math.log(share * shares.nonce_by_nonce))])
        yield CheckedMessages(certifier.codebook, message, log_ps, math.sqrt(-2 * log_p), 0.0)


def _without_repeats(replies: list[Pairs]) -> list[Pairs]:
    """A pair that two replies share has the same bits in both, so only its first use counts."""
    seen = new_set(sum(len(reply.units) for reply in replies))
    kept = [(reply, _new_pairs(seen, reply.contexts, reply.units)) for reply in replies]
    return [Pairs._make(column[new] for column in reply) for reply, new in kept if new.any()]


def _likely_payloads(certifier: Certifier, replies: list[Pairs]) -> list[int]:
    """The payloads that the replies' code bits suggest, each reply on its own."""
    key = certifier.key
    most = min(4096, MAX_CANDIDATE_MESSAGES >> key.nonce_bits)
    if 1 << key.payload_bits <= most:
        return list(range(1 << key.payload_bits))
    payloads: set[int] = set()
    for reply in sorted(replies, key=lambda reply: -len(reply.units))[: max(1, most // LIST_SIZE)]:
        sums = certifier.sums(reply)
        messages, _ = certifier.propose(sums, reply.weights, max(1, min(most, LIST_SIZE)), None)
        payloads.update(certifier.codebook.payloads(messages))
    return sorted(payloads)


def _pooled_test(
    certifier: Certifier, replies: list[Pairs], known: CandidateMessages
) -> tuple[Messages, float]:
    """A message [1, words] of the best payload, and the log of its certified p-value.

    Code bits give a posterior over the rate, the payload and each reply's nonce. Averaged over it,
    the seal bits' likelihood ratio has a mean of at most 1 for all wrong payloads together, so by
    Markov's inequality its inverse is a p-value.
    """
    key = certifier.key
    nonces = 1 << key.nonce_bits
    tilt = _RATES / np.sqrt(key.code_bits + key.presence_bits + key.seal_bits)
    messages = known.messages.reshape(-1, nonces, known.messages.shape[1])
    sums = [certifier.sums(reply) for reply in replies]

    def code_ratios(codewords: Words, reply: Pairs, reply_sums: Scores) -> Scores:
        scores = pattern_scores(codewords, reply_sums).reshape(-1, nonces)
        return np.asarray(tilt * scores - tilt**2 * key.code_bits * energy(reply.weights) / 2)

    prior = np.zeros((len(_RATES), len(messages)))
    for reply, reply_sums in zip(replies, sums, strict=True):
        prior += _log_sum(code_ratios(known.codewords, reply, reply_sums))
    prior -= _log_sum(prior.ravel())
    chosen = np.argsort(-_log_sum(prior.T))[: _FINALISTS if key.code_bits else None]
    finalists = messages[chosen].reshape(-1, messages.shape[2])
    seal_keys = certifier.codebook.seal_keys(finalists)
    codewords = certifier.codebook.codewords(finalists)
    ratio = prior[:, chosen]
    for reply, reply_sums in zip(replies, sums, strict=True):
        code = code_ratios(codewords, reply, reply_sums)
        columns = reply.contexts, reply.units, reply.weights
        seals = seal_scores(seal_keys, key.seal_bits // 32, *columns).reshape(-1, nonces)
        seal = tilt * seals - tilt**2 * key.seal_bits * energy(reply.weights) / 2
        ratio += _log_sum(code + seal) - _log_sum(code)
    log_ratios = _log_sum(ratio.T)
    return messages[chosen[log_ratios.argmax()], :1], min(0.0, -float(log_ratios.max()))


def _log_sum(logs: Scores) -> Scores:
    top = logs.max(-1, keepdims=True)
    return np.asarray(top[..., 0] + np.log(np.exp(logs - top).sum(-1)))


@compiled
def _new_pairs(seen: HashSet, contexts: Contexts, units: Units) -> Flags:
    return np.array([first_sight(seen, fold(contexts[i], units[i])) for i in range(len(units))])
