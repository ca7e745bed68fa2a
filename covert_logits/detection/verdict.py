"""From the outcomes of all tests to one verdict."""

import math
import sys
from collections.abc import Sequence

from ..arrays import Messages
from ..errors import CovertLogitsError
from ..format.message import Codebook
from .decoding.certify import CheckedMessages
from .decoding.tails import evidence_bits
from .results import Detection, Span, Verdict

DEFAULT_ALPHA = 1e-6
# Even free-running text rarely passes this rate, so fewer pairs than it needs are "too_short".
_BEST_BITS_PER_PAIR = 3


def checked_alpha(alpha: float) -> float:
    if not 0 < alpha < 1:
        raise CovertLogitsError(f"alpha must lie between 0 and 1, not {alpha}.")
    return alpha


def conclude(
    checks: Sequence[CheckedMessages],
    alpha: float,
    most_pairs: int,
    num_tokens: int,
    spans: tuple[Span, ...],
) -> Detection:
    if not checks:
        return Detection("too_short", None, 1.0, 0.0, (), None, num_tokens, None)
    best = min(checks, key=_by_payload)
    log_p = best.least_log_p
    verdict: Verdict
    if log_p <= math.log(alpha):
        certified = best.log_p.argmin()
        payload = guess = payload_of(best.codebook, best.messages[None, certified])
        verdict, z = "marked" if payload is None else "recovered", best.z[certified]
    else:
        best = min(checks, key=_by_mark)
        payload, guess, z = None, _guess(checks), best.best_z
        log_p = min(log_p, best.log_p_marked)
        needed_bits = best.codebook.key.message_bits - math.log2(alpha)
        verdict = "too_short" if most_pairs * _BEST_BITS_PER_PAIR < needed_bits else "not_found"
        verdict = "marked" if log_p <= math.log(alpha) else verdict
    key_id = best.codebook.key.key_id if log_p <= math.log(alpha) else None
    bits = evidence_bits(float(z))
    return Detection(verdict, payload, p_value_of(log_p), bits, spans, key_id, num_tokens, guess)


def _by_payload(check: CheckedMessages) -> float:
    return check.least_log_p


def _by_mark(check: CheckedMessages) -> tuple[float, float]:
    return check.log_p_marked, -check.best_z


def _guess(checks: Sequence[CheckedMessages]) -> int | None:
    """From code bits alone. One that seal bits had chosen would certify itself as a candidate."""
    check = max(checks, key=lambda check: check.list_size)
    if check.likeliest is None or not check.codebook.key.code_bits:
        return None
    return payload_of(check.codebook, check.likeliest)


def payload_of(codebook: Codebook, message: Messages) -> int | None:
    return codebook.payloads(message)[0] if codebook.key.payload_bits else None


def p_value_of(log_p: float) -> float:
    return max(math.exp(log_p), sys.float_info.min)
