"""The chance that a response decodes, from its evidence alone: no model and no search are run.

Both are for the whole unedited text at the default alpha, with no ledger and no prompt. The
constants are fitted on answers to other prompts than the benchmarks', which check them.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

from ..format.key import Key
from .tails import z_of
from .verdict import DEFAULT_ALPHA

# Bits of evidence beyond the message's and alpha's, and the spread of z, at a chance of one half.
_KEY_MARGIN, _KEY_SPREAD = 2.0, 0.4
_MODEL_MARGIN, _MODEL_SPREAD = 2.0, 1.2
# The model multiplies z by 1 + _GAIN where tokens carry little, and by less as they carry more.
_GAIN, _HALVING_RATE = 0.6, 1.0
_LOOKAHEAD_GAIN_LEFT = 0.2  # lookahead has already collected most of what a model would


class Chances(NamedTuple):
    with_key: float
    with_model: float


def chances_of(
    key: Key, evidence_bits: float, num_tokens: int, *, lookahead: bool = False
) -> Chances:
    """`evidence_bits` is for the response's own message, by the key alone."""
    needed = key.message_bits - math.log2(DEFAULT_ALPHA)
    gain = _GAIN / (1 + evidence_bits / max(num_tokens, 1) / _HALVING_RATE)
    z, gain = z_of(evidence_bits), gain * (_LOOKAHEAD_GAIN_LEFT if lookahead else 1)
    with_key = NormalDist(z_of(needed + _KEY_MARGIN), _KEY_SPREAD).cdf(z)
    with_model = NormalDist(z_of(needed + _MODEL_MARGIN), _MODEL_SPREAD).cdf(z * (1 + gain))
    return Chances(round(with_key, 3), round(max(with_key, with_model), 3))
