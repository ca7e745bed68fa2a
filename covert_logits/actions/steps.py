"""What the sender and the reader both derive from one step of an episode."""

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import CipherKey, Contexts, Reals, Units
from ..errors import InputError
from ..format.key import Key


def checked_probabilities(rows: ArrayLike) -> Reals:
    """[steps, actions], with each row adding up to 1."""
    chances = np.asarray(rows).astype(np.float64)
    if chances.ndim != 2 or not (
        (chances >= 0).all() and np.allclose(chances.sum(1), 1, atol=0.01)
    ):
        raise InputError(
            "A step's probabilities must be a flat array that adds up to 1, not logits."
        )
    return np.asarray(chances / chances.sum(1, keepdims=True))


def step_key_of(key: Key, episode: int, step: int) -> CipherKey:
    """New at every step, so a state that is visited again gets a new draw."""
    return key.subkey("action", f"{episode} {step}".encode())


def context_of(step_key: CipherKey) -> Contexts:
    """[1]: it stands where a text has the hash of the units before."""
    return np.asarray(step_key[:2].view("<i8") | 1)


def action_units(count: int) -> Units:
    """Units start at 1, so that no action is silent."""
    return np.arange(1, count + 1)
