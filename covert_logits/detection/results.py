"""What detection and generation report."""

from dataclasses import dataclass, field
from typing import Literal

from ..arrays import Scores

Verdict = Literal["recovered", "marked", "not_found", "too_short"]

CERTIFICATE_LIMITS = (
    "A certificate shows that some of the text's word sequences came from the response with this "
    "payload. It doesn't vouch for the rest of the text, for a span's exact ends, or for who "
    "passed the text on. Whoever holds the key can forge a mark."
)


@dataclass(frozen=True)
class Span:
    """A stretch that carries one payload: characters of a text, or indices into token ids.

    The strongest span of a payload has that payload's p-value. Any further one has its own, which
    also bounds the chance that the stretch has nothing to do with the payload.
    """

    start: int
    end: int
    payload: int | None
    p_value: float
    evidence_bits: float
    key_id: str
    token_scores: Scores = field(repr=False, compare=False)  # [tokens, 3]: start, end, score
    token_variances: Scores = field(repr=False, compare=False)  # of each score, if unmarked


@dataclass(frozen=True)
class Detection:
    """The result for one input. With several spans, it describes the best-certified one.

    Attributes:
        verdict: "recovered" (a payload is certified), "marked" (but no payload can be read),
            "not_found" or "too_short".
        payload: An integer if recovered.
        p_value: Corrected for everything that was tried.
        evidence_bits: Of the best message. Chance alone gives nearly as many as it has bits.
        spans: The marked stretches, in order.
        key_id: Of the key that matched.
        num_tokens: In the input as given.
        unverified_guess: For bit-error benchmarks. Unless it is `payload`, it is most often wrong.
        advice: After a miss, what to try next.
    """

    verdict: Verdict
    payload: int | None
    p_value: float
    evidence_bits: float
    spans: tuple[Span, ...]
    key_id: str | None
    num_tokens: int
    unverified_guess: int | None = field(repr=False)
    advice: tuple[str, ...] = field(default=(), repr=False)

    @property
    def is_marked(self) -> bool:
        """Whether the mark is certified, with or without a payload."""
        return self.verdict in ("recovered", "marked")


@dataclass(frozen=True)
class Receipt:
    """What one generated response carries.

    Attributes:
        payload: None where the response was left unmarked.
        num_tokens: Generated, without the end token.
        evidence_bits: For its own message, as a reader with the key alone weighs it.
        will_decode: Whether the key alone recovers the payload from the response's text.
        chance_with_model: That it is recovered with the generating model as the assistant.
    """

    payload: int | None
    num_tokens: int
    evidence_bits: float
    will_decode: bool
    chance_with_model: float = 0.0

    @property
    def will_decode_with_model(self) -> bool:
        """Whether that is more likely than not."""
        return self.chance_with_model >= 0.5
