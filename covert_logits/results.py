"""What detection and generation report."""

from dataclasses import dataclass, field
from typing import Literal

from .compiled import Array

Verdict = Literal["recovered", "marked", "not_found", "too_short"]

CERTIFICATE_LIMITS = (
    "A certificate shows that some of the text's word sequences came from the response with this "
    "payload. It doesn't vouch for the rest of the text, for a span's exact ends, or for who "
    "passed the text on. Whoever holds the key can forge a mark."
)


@dataclass(frozen=True)
class Span:
    """A stretch that carries one payload: characters of a text, or indices into token ids."""

    start: int
    end: int
    payload: int | None
    p_value: float
    evidence_bits: float
    key_id: str
    token_scores: Array = field(repr=False, compare=False)  # [tokens, 3]: start, end, score


@dataclass(frozen=True)
class Detection:
    """With several spans, `payload`, `p_value` and `key_id` describe the best-certified one."""

    verdict: Verdict
    payload: int | None
    p_value: float
    evidence_bits: float
    spans: tuple[Span, ...]
    key_id: str | None
    num_tokens: int
    unverified_guess: int | None = field(repr=False)  # as often wrong as right; for benchmarks

    @property
    def is_marked(self) -> bool:
        return self.verdict in ("recovered", "marked")


@dataclass(frozen=True)
class Receipt:
    """What one generated response carries. `payload` is None where it was left unmarked."""

    payload: int | None
    num_tokens: int
    evidence_bits: float
    will_decode: bool
