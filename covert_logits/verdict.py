"""From the outcomes of all tests to one verdict."""

import math
import sys

from .certify import Certifier, Outcome
from .compiled import Array
from .errors import CovertLogitsError
from .results import Detection, Span, Verdict
from .tails import evidence_bits

DEFAULT_ALPHA = 1e-6
# Even free-running text rarely passes this rate, so fewer pairs than it needs are "too_short".
_BEST_BITS_PER_PAIR = 3


def checked_alpha(alpha: float) -> float:
    if not 0 < alpha < 1:
        raise CovertLogitsError(f"alpha must lie between 0 and 1, not {alpha}.")
    return alpha


def conclude(
    tests: list[tuple[Certifier, Outcome]],
    alpha: float,
    most_pairs: int,
    num_tokens: int,
    spans: tuple[Span, ...],
) -> Detection:
    if not tests:
        return Detection("too_short", None, 1.0, 0.0, (), None, num_tokens, None)
    certifier, outcome = min(tests, key=lambda test: test[1].log_p.min())
    log_p = outcome.log_p.min()
    verdict: Verdict
    if log_p <= math.log(alpha):
        payload = guess = payload_of(certifier, outcome.messages[None, outcome.log_p.argmin()])
        verdict = "marked" if payload is None else "recovered"
    else:
        certifier, outcome = min(tests, key=lambda test: (test[1].log_p_marked, -test[1].z))
        payload, guess = None, payload_of(certifier, outcome.messages[:1])
        log_p = min(log_p, outcome.log_p_marked)
        needed_bits = certifier.key.message_bits - math.log2(alpha)
        verdict = "too_short" if most_pairs * _BEST_BITS_PER_PAIR < needed_bits else "not_found"
        verdict = "marked" if log_p <= math.log(alpha) else verdict
    key_id = certifier.key.key_id if log_p <= math.log(alpha) else None
    bits = evidence_bits(outcome.z)
    return Detection(verdict, payload, p_value_of(log_p), bits, spans, key_id, num_tokens, guess)


def payload_of(certifier: Certifier, message: Array) -> int | None:
    return certifier.codebook.payloads(message)[0] if certifier.key.payload_bits else None


def p_value_of(log_p: float) -> float:
    return max(math.exp(log_p), sys.float_info.min)
