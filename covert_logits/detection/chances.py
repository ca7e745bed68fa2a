"""The chance that a response decodes, from its evidence alone: no model and no search are run.

Both are for the whole unedited text at the default alpha, with no ledger and no prompt. The
constants are fitted on answers to other prompts than the benchmarks', which check them.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

from ..format.key import Key
from .decoding.tails import z_of
from .verdict import DEFAULT_ALPHA

# Half of the texts decode at the message's bits plus alpha's; with a model, at a few more.
_MODEL_MARGIN_BITS = 6.4
_KEY_SPREAD, _MODEL_SPREAD = 0.37, 1.07  # of z, around that point
# The model multiplies z by up to 1 + _GAIN, and by less as the evidence a token passes this rate.
_GAIN, _HALVING_RATE = 1.11, 0.18
# Lookahead has already collected part of that gain: little along drafts or with heads, which are a
# server's two kinds, and most with the model itself.
GAIN_LEFT_ON_A_SERVER, LEAST_GAIN_LEFT = 0.65, 0.3


class Chances(NamedTuple):
    with_key: float
    with_model: float


def chances_of(
    key: Key, evidence_bits: float, num_tokens: int, *, gain_left: float = 1.0
) -> Chances:
    """`evidence_bits` is for the response's own message, by the key alone."""
    needed = key.message_bits - math.log2(DEFAULT_ALPHA)
    gain = _GAIN / (1 + evidence_bits / max(num_tokens, 1) / _HALVING_RATE)
    z, gain = z_of(evidence_bits), gain * gain_left
    with_key = NormalDist(z_of(needed), _KEY_SPREAD).cdf(z)
    with_model = NormalDist(z_of(needed + _MODEL_MARGIN_BITS), _MODEL_SPREAD).cdf(z * (1 + gain))
    return Chances(round(with_key, 3), round(max(with_key, with_model), 3))
