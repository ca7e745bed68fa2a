"""From the evidence of sampled answers to the chance of recovery at any length.

Each sampled answer's total score z is measured, and the z at which the decoder starts to succeed is
simulated. The chance is the share of answers whose z is past that.
"""

import math
from dataclasses import dataclass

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
    within = [np.interp(np.sqrt(grid), np.sqrt([0, *lengths]), [0, *row]) for row in z]
    scores = np.array(within) * np.maximum(grid / lengths[-1], 1) ** _growth(lengths, z.mean(0))
    needed = np.sort(_thresholds(key, alpha * windows(int(lengths[-1]))[0].share))
    return Recovery(grid, np.searchsorted(needed, scores).mean(0) / len(needed))


def _growth(lengths: Indices, z: Reals) -> float:
    """Past the samples, z goes on with the power of their second half, but at most a root."""
    half, logs = len(lengths) // 2, np.log(np.maximum(z, 1e-3))
    return float(np.clip(np.polyfit(np.log(lengths[half:]), logs[half:], 1)[0], 0, 0.5))


def _thresholds(key: Key, alpha: float) -> Reals:
    """For random noise, the least total score at which the key's own decoder certifies."""
    certifier, rng = Certifier(key), np.random.default_rng(0)
    bits = key.code_bits + key.presence_bits + key.seal_bits

    def certified(noise: Scores, z: float) -> bool:
        outputs = noise + z / math.sqrt(bits)  # the code is linear, so send the zero message
        messages, log_shares, _ = certifier.proposer.propose(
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
