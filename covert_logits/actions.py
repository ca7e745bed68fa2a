"""Mark the actions of any discrete stochastic policy, and read the payload from trajectories.

With at most 8 payload and nonce bits, one episode can carry the payload: read it with `guess`.
A longer message is spread over episodes and certified like text: read it with `detect`.
"""

import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .assisted import choice_weights
from .certify import Certifier
from .compiled import Array
from .coupling import Belief, posterior
from .errors import CovertLogitsError, InputError
from .key import Key
from .message import Codebook, Mark
from .pick import cpu
from .pick.state import Overrides, new_state
from .results import Detection
from .track import Pairs
from .verdict import DEFAULT_ALPHA, checked_alpha, conclude

__all__ = ["Guess", "Sender", "Trajectory", "detect", "guess"]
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


class Sender:
    """Call `begin` for each episode, and `act` for each step."""

    def __init__(self, key: Key, payload: int | None = None) -> None:
        self._key, self._payload = key, key.checked_payload(payload)
        self._begun: set[int] = set()
        self._episode: int | None = None
        self._state = new_state(key, 1, np.zeros(1, np.int64))
        self._state.secrets[0], self._state.marked[0] = (
            Mark(self._payload, 0, b"").secrets(Codebook(key)),
            1,
        )

    def begin(self, episode: int) -> None:
        """The reader needs the number too. Used twice under a key, it repeats the draws."""
        if (episode := operator.index(episode)) in self._begun:
            raise CovertLogitsError(f"Episode {episode} was begun before; give each a new number.")
        self._begun.add(episode)
        self._episode, self._step = episode, 0
        self._belief = None if self._key.code_bits else Belief(1 << self._key.payload_bits)
        self._last: tuple[Array, int, int] | None = None

    def act(self, probabilities: ArrayLike, *, executed: int | None = None) -> int:
        """`executed` is the previous step's action, if something overrode the one returned."""
        if self._episode is None:
            raise CovertLogitsError("Call `begin(episode)` before `act`.")
        (chances,) = _checked(np.asarray(probabilities)[None])
        step_key = _step_key(self._key, self._episode, self._step)
        self._step += 1
        if self._belief is None:
            return self._pick(step_key, chances)
        if self._last:
            intended, action, count = self._last
            self._belief.observe(intended, action if executed is None else executed, count)
        intended = self._belief.intended(step_key, chances)
        self._last = intended, int(intended[self._payload]), len(chances)
        return self._last[1]

    def _pick(self, step_key: Array, chances: Array) -> int:
        context, nothing = _context(step_key), np.zeros((1, 0), np.int64)
        state = self._state._replace(units=np.arange(1, len(chances) + 2))
        with np.errstate(divide="ignore"):
            logits = np.log(chances, dtype=np.float32)[None]
        overrides = Overrides(nothing, nothing.astype(np.float32))
        # The context also indexes the private randomness, which must be new at every step.
        return int(cpu.pick(state, logits, np.zeros(1, np.int64), context, context, overrides)[0])


def guess(key: Key, trajectories: Iterable[Trajectory]) -> Guess:
    """The likeliest payload of one or more episodes."""
    if key.code_bits:
        raise CovertLogitsError("`guess` needs at most 8 payload and nonce bits; use `detect`.")
    total = Belief(1 << key.payload_bits).log_likelihoods
    for steps in _steps(key, trajectories):
        belief = Belief(1 << key.payload_bits)
        for step_key, chances, action in steps:
            belief.observe(belief.intended(step_key, chances), action, len(chances))
        total += belief.log_likelihoods
    weights = posterior(total)
    return Guess(int(weights.argmax()), float(weights.max()))


def detect(
    key: Key, trajectories: Iterable[Trajectory], *, alpha: float = DEFAULT_ALPHA
) -> Detection:
    """The payload of any set of episodes, with the verdicts and the error bound of text."""
    if not key.code_bits:
        raise CovertLogitsError("`detect` needs more than 8 payload and nonce bits; use `guess`.")
    parts, count = [], 0
    for steps in _steps(key, trajectories):
        count += len(steps)
        for step_key, chances, action in steps:
            if 0 < chances[action] < 1:  # other steps were forced
                order = np.roll(np.arange(len(chances)), -action)
                weights = choice_weights(chances[None, order], _MOST_WEIGHT)[0]
                kept = np.flatnonzero(weights)
                contexts = _context(step_key).repeat(len(kept))
                parts.append(Pairs(contexts, order[kept] + 1, weights[kept], kept * 0))
    parts = [part for part in parts if len(part.units)]
    certifier, tests = Certifier(key), []
    if parts:
        pairs = Pairs(*map(np.concatenate, zip(*parts, strict=True)))
        tests.append((certifier, certifier.test(pairs, 1.0)))
    return conclude(tests, checked_alpha(alpha), len(parts), count, ())


def _steps(key: Key, trajectories: Iterable[Trajectory]) -> list[list[tuple[Array, Array, int]]]:
    episodes: dict[int, list[tuple[Array, Array, int]]] = {}
    for number, probabilities, actions in trajectories:
        if (episode := operator.index(number)) in episodes:
            raise InputError(f"Episode {episode} is given twice.")
        chances, taken = _checked(np.asarray(probabilities)), np.asarray(actions)
        valid = taken.dtype.kind in "iu" and taken.shape == chances.shape[:1]
        if not (valid and ((taken >= 0) & (taken < chances.shape[1])).all()):
            raise InputError(
                f"Episode {episode} needs one valid action for each row of probabilities."
            )
        rows = enumerate(zip(chances, taken.tolist(), strict=True))
        episodes[episode] = [(_step_key(key, episode, step), *row) for step, row in rows]
    return list(episodes.values())


def _checked(rows: Array) -> Array:
    chances = rows.astype(np.float64)
    if chances.ndim != 2 or not (
        (chances >= 0).all() and np.allclose(chances.sum(1), 1, atol=0.01)
    ):
        raise InputError(
            "A step's probabilities must be a flat array that adds up to 1, not logits."
        )
    return np.asarray(chances / chances.sum(1, keepdims=True))


def _step_key(key: Key, episode: int, step: int) -> Array:
    """New at every step, so a state that is visited again gets a new draw."""
    return key.subkey("action", f"{episode} {step}".encode())


def _context(step_key: Array) -> Array:
    return np.asarray(step_key[:2].view("<i8") | 1)
