"""Reading a payload from trajectories."""

import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import CipherKey, Reals
from ..detection.assistance.linear import choice_weights
from ..detection.decoding.certify import LIST_SIZE, Certifier
from ..detection.decoding.propose import Scope
from ..detection.pairs import Pairs, joined
from ..detection.results import Detection
from ..detection.verdict import DEFAULT_ALPHA, checked_alpha, conclude
from ..errors import CovertLogitsError, InputError
from ..format.key import Key
from .coupling import Belief, posterior
from .steps import action_units, checked_probabilities, context_of, step_key_of

_MOST_WEIGHT = 3.0


class Trajectory(NamedTuple):
    """An episode from its first step: the policy's [steps, actions], and the actions taken."""

    episode: int
    probabilities: ArrayLike
    actions: ArrayLike


class Guess(NamedTuple):
    """Not certified: `probability` is the payload's posterior, if the episodes are marked."""

    payload: int
    probability: float


class _Step(NamedTuple):
    key: CipherKey
    chances: Reals
    action: int


def guess(key: Key, trajectories: Iterable[Trajectory]) -> Guess:
    """Return the likeliest payload of one or more episodes.

    Args:
        key: The sender's, with at most 8 payload and nonce bits.
        trajectories: Whole episodes, each given once.
    """
    if key.code_bits:
        raise CovertLogitsError("`guess` needs at most 8 payload and nonce bits; use `detect`.")
    total = Belief(1 << key.payload_bits).log_likelihoods
    for steps in _episodes(key, trajectories):
        belief = Belief(1 << key.payload_bits)
        for step_key, chances, action in steps:
            belief.observe(belief.intended(step_key, chances), action, len(chances))
        total += belief.log_likelihoods
    weights = posterior(total)
    return Guess(int(weights.argmax()), float(weights.max()))


def detect(
    key: Key, trajectories: Iterable[Trajectory], *, alpha: float = DEFAULT_ALPHA
) -> Detection:
    """Return the payload of any set of episodes, with the verdicts and the error bound of text.

    Args:
        key: The sender's, with more than 8 payload and nonce bits.
        trajectories: Whole episodes, each given once.
        alpha: The most that the chance of a wrong payload or a false mark may be.
    """
    if not key.code_bits:
        raise CovertLogitsError("`detect` needs more than 8 payload and nonce bits; use `guess`.")
    steps = [step for episode in _episodes(key, trajectories) for step in episode]
    free = (step for step in steps if 0 < step.chances[step.action] < 1)  # others were forced
    parts = [pairs for pairs in map(_pairs_of, free) if len(pairs.units)]
    checks = [Certifier(key).check(joined(parts), 1.0, Scope(LIST_SIZE))] if parts else []
    return conclude(checks, checked_alpha(alpha), len(parts), len(steps), ())


def _pairs_of(step: _Step) -> Pairs:
    """The action taken, then those that lost to it."""
    order = np.roll(np.arange(len(step.chances)), -step.action)
    weights = choice_weights(step.chances[None, order], _MOST_WEIGHT)[0]
    kept = np.flatnonzero(weights)
    units = action_units(len(order))[order[kept]]
    return Pairs(context_of(step.key).repeat(len(kept)), units, weights[kept], kept * 0)


def _episodes(key: Key, trajectories: Iterable[Trajectory]) -> list[list[_Step]]:
    episodes: dict[int, list[_Step]] = {}
    for number, probabilities, actions in trajectories:
        if (episode := operator.index(number)) in episodes:
            raise InputError(f"Episode {episode} is given twice.")
        chances, taken = checked_probabilities(probabilities), np.asarray(actions)
        valid = taken.dtype.kind in "iu" and taken.shape == chances.shape[:1]
        if not (valid and ((taken >= 0) & (taken < chances.shape[1])).all()):
            raise InputError(
                f"Episode {episode} needs one valid action for each row of probabilities."
            )
        rows = enumerate(zip(chances, taken.tolist(), strict=True))
        episodes[episode] = [_Step(step_key_of(key, episode, step), *row) for step, row in rows]
    return list(episodes.values())
