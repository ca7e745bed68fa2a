"""Sending a few bits through choices whose probabilities the reader knows too.

The messages stand on a circle, each with an arc as long as the reader's belief in it, and the key
turns the circle at random. A message takes the action under the middle of its arc. For any one
message that point is uniform, so the policy is followed exactly; and the messages still in doubt
stand as far apart as they can, so they part early.
"""

import numpy as np

from ..arrays import CipherKey, Indices, Reals, Scores
from ..format.prf import derive

# The reader doesn't know how often an intruder forces a uniform action, so it weighs all of these.
NOISE_LEVELS = np.array([1e-4, 0.05, 0.15, 0.3, 0.5, 0.7])[:, None]


class Belief:
    """What one episode so far says about the message. Sender and reader keep the same one."""

    def __init__(self, messages: int) -> None:
        self.log_likelihoods = np.zeros((len(NOISE_LEVELS), messages))

    def intended(self, step_key: CipherKey, probabilities: Reals) -> Indices:
        """The action that each message takes."""
        weights = posterior(self.log_likelihoods)
        blocks = derive(step_key, np.arange(len(weights), dtype=np.uint32)[:, None])
        order = blocks[:, 0].argsort(kind="stable")
        points = np.empty(len(weights))
        points[order] = (weights[order].cumsum() - weights[order] / 2 + blocks[0, 1] / 2**32) % 1
        ends = probabilities.cumsum()
        return np.searchsorted(ends / ends[-1], points, side="right")

    def observe(self, intended: Indices, action: int, actions: int) -> None:
        chances = (1 - NOISE_LEVELS) * (intended == action) + NOISE_LEVELS / actions
        self.log_likelihoods += np.log(chances)


def posterior(log_likelihoods: Scores) -> Reals:
    weights = np.exp(log_likelihoods - log_likelihoods.max()).sum(0)
    return np.asarray(weights / weights.sum())
