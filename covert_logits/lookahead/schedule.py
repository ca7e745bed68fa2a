"""When to look ahead, and how far: a constrained Markov decision process, solved as an LP.

State: this step's entropy, and the predictor's confidence at the step before (unknown if it
didn't run). Action: a depth and a width, or none. Reward: the mean score gained. Constraint: mean
compute a token. There is no distortion term, since every action is exact.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from ..arrays import Indices, Reals
from ..detection.assistance.linear import mean_score

ENTROPY_EDGES = np.array([0.05, 0.4, 0.8, 1.2, 1.7, 2.4])  # bits
UNKNOWN, UNSURE, SURE = range(3)
STATES = 3 * (len(ENTROPY_EDGES) + 1)
# A forward pass costs about as much as this many further candidates in it.
PASS_OVERHEAD = 8


class Trace(NamedTuple):
    """Sampled rows [rows, steps, ...], with the fullest tree predicted at every step."""

    entropy: Reals
    candidate_probabilities: Reals  # [..., width]
    path_probabilities: Reals  # [..., width, depth, choices]


@dataclass(frozen=True)
class Schedule:
    actions: Indices  # [actions, 2]: depth and width; the first is none
    policy: Reals  # [STATES, actions]
    gain: float  # predicted, as a share of always taking the fullest action
    compute: float  # likewise

    def choose(self, entropy: Reals, confidence: Indices, step: int) -> Indices:
        """[rows, 2]. A fixed sequence stands in for the coin, so seeds still reproduce."""
        coin = (step * 0.6180339887498949) % 1
        passed = self.policy[_state(entropy, confidence)].cumsum(1) <= coin
        return np.asarray(self.actions[np.minimum(passed.sum(1), len(self.actions) - 1)])


def confidence_of(path_probabilities: Reals) -> Indices:
    """How sure the predictor was of the token after the likeliest candidate."""
    return np.where(path_probabilities[..., 0, 0, 0] > 0.8, SURE, UNSURE)


def solve(trace: Trace, budget: float) -> Schedule:
    """The best policy that spends at most `budget` of the fullest action's compute."""
    _, _, most_width, most_depth, _ = trace.path_probabilities.shape
    sizes = [(d, w) for d in range(1, most_depth + 1) for w in range(1, most_width + 1)]
    actions = np.array([(0, 0), *sizes])
    costs = (
        actions[:, 0]
        * (actions[:, 1] + PASS_OVERHEAD)
        / (most_depth * (most_width + PASS_OVERHEAD))
    )

    # A candidate picked with probability p scores mean_score(p) along its weights, whose length
    # is then how much the text's total gains.
    chance = trace.candidate_probabilities[..., None]
    lengths = np.sqrt(1 + (trace.path_probabilities**2).sum(-1).cumsum(-1))
    gains = (chance * mean_score(chance) * (lengths - 1)).cumsum(-2)
    rewards = np.stack([0 * trace.entropy, *(gains[..., w - 1, d - 1] for d, w in sizes)], axis=-1)

    confidence = confidence_of(trace.path_probabilities)
    here, after = trace.entropy[:, 1:-1], trace.entropy[:, 2:]
    reward = np.zeros((STATES, len(actions)))
    moves = np.zeros((STATES, len(actions), STATES))
    # The text doesn't depend on the actions, so each step is a sample for every action.
    for state in (_state(here, confidence[:, :-2]), _state(here, UNKNOWN)):
        np.add.at(reward, state, rewards[:, 1:-1])
        np.add.at(moves[:, 0], (state, _state(after, UNKNOWN)), 1)
        np.add.at(moves[:, 1], (state, _state(after, confidence[:, 1:-1])), 1)
    moves[:, 2:] = moves[:, 1:2]
    moves[:, :, _state(after, UNKNOWN).flat[0]] += 1e-6  # states never seen must lead somewhere
    visits = moves.sum(2)
    reward, moves = reward / visits, moves / visits[..., None]

    # The variables are the long-run shares of each (state, action).
    outflow = np.repeat(np.eye(STATES), len(actions), axis=1)
    balance = np.vstack([outflow - moves.reshape(-1, STATES).T, np.ones(reward.size)])
    spending = np.tile(costs, STATES)
    totals = np.eye(STATES + 1)[-1]
    objective = 1e-5 * spending - reward.ravel()  # of two equal policies, the cheaper
    shares = linprog(objective, spending[None], [budget], balance, totals).x.reshape(reward.shape)
    gain = float((shares * reward).sum() / max(rewards[:, 1:-1, -1].mean(), 1e-12))
    compute = float(shares.sum(0) @ costs)
    shares[:, 0] += 1e-12
    return Schedule(actions, shares / shares.sum(1, keepdims=True), gain, compute)


def _state(entropy: Reals, confidence: Indices | int) -> Indices:
    return np.asarray(3 * np.digitize(entropy, ENTROPY_EDGES) + confidence)
