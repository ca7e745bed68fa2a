"""From the evidence of sampled answers to the chance of recovery at any length.

An answer's total score z at a given length is taken as normal across answers, and so is the z at
which the decoder starts to succeed. The first is measured and the second simulated.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from ..arrays import Indices, Reals, Scores
from ..detection.decoding.certify import LIST_SIZE, Certifier
from ..detection.decoding.propose import Scope
from ..detection.windows import windows
from ..format.key import Key

LONGEST = 100_000
_TRIALS = 200


@dataclass(frozen=True)
class Recovery:
    lengths: Indices
    chances: Reals

    def tokens_for(self, chance: float) -> int | None:
        """None if no length up to LONGEST is enough."""
        enough = np.flatnonzero(self.chances >= chance)
        return int(self.lengths[enough[0]]) if len(enough) else None


def predict(key: Key, alpha: float, lengths: Indices, evidence_bits: Reals) -> Recovery:
    """`evidence_bits` [answers, lengths] is measured on the answers' beginnings.

    It may be an assisted reader's, whose longer list just makes up for its smaller share of alpha.
    """
    z = np.sqrt(2 * math.log(2) * evidence_bits)
    grid = np.unique(np.geomspace(1, LONGEST, 2000).round()).astype(int)
    mean, spread = _extend(grid, lengths, z.mean(0)), _extend(grid, lengths, z.std(0, ddof=1))
    whole_text_share = windows(int(lengths[-1]))[0].share
    needed = _thresholds(key, alpha * whole_text_share)
    margins = (mean - needed.mean()) / np.sqrt(spread**2 + needed.var())
    return Recovery(grid, np.array([NormalDist().cdf(margin) for margin in margins]))


def _extend(grid: Indices, lengths: Indices, values: Reals) -> Reals:
    """Past the samples, go on with the growth of their second half, but no faster than a root."""
    values, half = np.maximum(values, 1e-3), len(lengths) // 2
    power = np.clip(np.polyfit(np.log(lengths[half:]), np.log(values[half:]), 1)[0], 0, 0.5)
    within = np.interp(np.sqrt(grid), np.sqrt([0, *lengths]), [0, *values])
    beyond = values[-1] * (grid / lengths[-1]) ** power
    return np.asarray(np.where(grid <= lengths[-1], within, beyond))


def _thresholds(key: Key, alpha: float) -> Reals:
    """For random noise, the least total score at which the key's own decoder certifies."""
    certifier, rng = Certifier(key), np.random.default_rng(0)
    bits = key.code_bits + key.presence_bits + key.seal_bits

    def certified(noise: Scores, z: float) -> bool:
        outputs = noise + z / math.sqrt(bits)  # the code is linear, so send the zero message
        messages, log_shares = certifier.proposer.propose(
            outputs[: key.code_bits], Scope(LIST_SIZE)
        )
        seal_z = outputs[-key.seal_bits :].sum() / math.sqrt(key.seal_bits)
        share = np.exp(log_shares[~messages.any(1)]).sum() * certifier.claim_shares.payload
        return bool(math.erfc(seal_z / math.sqrt(2)) / 2 < alpha * share)

    thresholds = []
    for noise in rng.standard_normal((_TRIALS, bits)):
        noise -= noise.mean()  # the measured z already holds the noise in its own direction
        low, high = 0.0, 48.0
        for _ in range(10):
            middle = (low + high) / 2
            low, high = (low, middle) if certified(noise, middle) else (middle, high)
        thresholds.append((low + high) / 2)
    return np.array(thresholds)
