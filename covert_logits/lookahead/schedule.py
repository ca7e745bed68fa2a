"""When to look ahead, and how far: a constrained Markov decision process, solved as an LP.

State: this step's entropy, and the predictor's confidence at the step before (unknown if it
didn't run). Action: a depth and a width, or none. Reward: the mean score gained. Constraint: mean
extra time a token. There is no distortion term, since every action is exact.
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


class Costs(NamedTuple):
    """What looking ahead adds to a step, in any one unit.

    These are measured once, not at run time, so that a seed gives the same text on a busy machine.
    """

    look: float  # for the first level
    level: float  # for each further one
    token: float  # for each token that is run


# Milliseconds for SmolLM2-135M on one core, where a pass takes 24 for one token and 37 for two.
# A kept pass adds only that difference, and deeper levels are mostly run along with earlier ones.
KEPT_PASSES = Costs(look=13, level=10, token=0.8)
FIRST_PASS_KEPT = Costs(look=13, level=36, token=0.8)
EXTRA_PASSES = Costs(look=36, level=36, token=0.8)


class Trace(NamedTuple):
    """Sampled rows [rows, steps, ...], with the fullest tree at every step that has a choice."""

    entropy: Reals
    candidate_probabilities: Reals  # [..., width]
    path_probabilities: Reals  # [..., width, depth, choices]


@dataclass(frozen=True)
class Schedule:
    actions: Indices  # [actions, 2]: depth and width; the first is none
    policy: Reals  # [STATES, actions]
    gain: float  # predicted, as a share of the fullest action's
    compute: float  # likewise

    def choose(self, entropy: Reals, confidence: Indices | int, step: int) -> Indices:
        """[rows, 2]. A fixed sequence stands in for the coin, so seeds still reproduce."""
        coin = (0.5 + step * 0.6180339887498949) % 1
        passed = self.policy[_state(entropy, confidence)].cumsum(1) <= coin
        return np.asarray(self.actions[np.minimum(passed.sum(1), len(self.actions) - 1)])


def confidence_of(path_probabilities: Reals) -> Indices:
    """How sure the predictor was of the token after the likeliest candidate."""
    chance = path_probabilities[..., 0, 0, 0]
    return np.select([chance > 0.8, chance > 0], [SURE, UNSURE], UNKNOWN)


def solve(trace: Trace, budget: float, costs: Costs) -> Schedule:
    """The best policy that spends at most `budget` of what the fullest action takes."""
    _, _, most_width, most_depth, _ = trace.path_probabilities.shape
    sizes = [(d, w) for d in range(1, most_depth + 1) for w in range(1, most_width + 1)]
    actions = np.array([(0, 0), *sizes])
    # [rows, steps, actions, 2]: each action's reward and cost, as shares of the fullest's means.
    by_size = np.stack([_gains(trace), _spending(trace, costs)], axis=-1)[:, 1:-1]
    samples = by_size[:, :, actions[:, 1] - 1, actions[:, 0] - 1] * (actions[:, :1] > 0)
    samples /= np.maximum(samples[:, :, -1].mean((0, 1)), 1e-12)

    confidence = confidence_of(trace.path_probabilities)
    here, after = trace.entropy[:, 1:-1], trace.entropy[:, 2:]
    sums = np.zeros((STATES, len(actions), 2))
    moves = np.zeros((STATES, len(actions), STATES))
    # The text doesn't depend on the actions, so each step is a sample for every action.
    for state in (_state(here, confidence[:, :-2]), _state(here, UNKNOWN)):
        np.add.at(sums, state, samples)
        np.add.at(moves[:, 0], (state, _state(after, UNKNOWN)), 1)
        np.add.at(moves[:, 1], (state, _state(after, confidence[:, 1:-1])), 1)
    moves[:, 2:] = moves[:, 1:2]
    moves[:, :, _state(after, UNKNOWN).flat[0]] += 1e-6  # states never seen must lead somewhere
    visits = moves.sum(2, keepdims=True)
    reward, spending = (sums / visits).reshape(-1, 2).T

    # The variables are the long-run shares of each (state, action).
    outflow = np.repeat(np.eye(STATES), len(actions), axis=1)
    balance = np.vstack([outflow - (moves / visits).reshape(-1, STATES).T, np.ones(len(reward))])
    totals = np.eye(STATES + 1)[-1]
    # Of two equal actions, the smaller.
    objective = 1e-5 * np.tile(actions.prod(1), STATES) - reward
    shares = linprog(objective, spending[None], [budget], balance, totals).x
    policy = shares.reshape(STATES, -1) + 1e-12 * (actions[:, 0] == 0)
    policy /= policy.sum(1, keepdims=True)
    return Schedule(actions, policy, float(shares @ reward), float(shares @ spending))


def _gains(trace: Trace) -> Reals:
    """[rows, steps, widths, depths]: the mean score gained."""
    # A candidate picked with probability p scores mean_score(p) along its weights, whose length
    # is then how much the text's total gains.
    chance = trace.candidate_probabilities[..., None]
    lengths = np.sqrt(1 + (trace.path_probabilities**2).sum(-1).cumsum(-1))
    return np.asarray((chance * mean_score(chance) * (lengths - 1)).cumsum(-2))


def _spending(trace: Trace, costs: Costs) -> Reals:
    """[rows, steps, widths, depths]. A branch that ended early costs nothing further."""
    is_run = (trace.path_probabilities[..., 0] > 0) & (trace.candidate_probabilities > 0)[..., None]
    tokens = is_run.cumsum(-2)
    levels = np.where(np.arange(is_run.shape[-1]) == 0, costs.look, costs.level)
    return np.asarray((levels * (tokens > 0) + costs.token * tokens).cumsum(-1))


def _state(entropy: Reals, confidence: Indices | int) -> Indices:
    return np.asarray(3 * np.digitize(entropy, ENTROPY_EDGES) + confidence)
