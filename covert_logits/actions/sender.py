"""Choosing actions that carry a payload."""

import operator

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Contexts, Indices, Reals
from ..errors import CovertLogitsError
from ..format.key import Key
from ..format.message import Codebook, ResponseMark
from ..pick import cpu
from ..pick.state import HostState, new_state
from .coupling import Belief
from .steps import action_units, checked_probabilities, context_of, step_key_of


class Sender:
    """Picks an agent's actions. Over the key, they follow the policy exactly.

    Call `begin` for each episode, and `act` for each step.

    Args:
        key: Any key; `Key.generate(None, ...)` makes one without a tokenizer.
        payload: An integer that fits the key. Leave it out if the key has no payload bits.
    """

    def __init__(self, key: Key, payload: int | None = None) -> None:
        self._key, self._payload = key, key.checked_payload(payload)
        self._begun: set[int] = set()
        self._episode: int | None = None
        self._state = self._state_for(1)

    def begin(self, episode: int) -> None:
        """Start the episode with this number, which the reader needs too.

        A number that is used twice under a key repeats its draws. This sender refuses its own
        earlier numbers, but can't know those of another.
        """
        if (episode := operator.index(episode)) in self._begun:
            raise CovertLogitsError(f"Episode {episode} was begun before; give each a new number.")
        self._begun.add(episode)
        self._episode, self._step = episode, 0
        self._belief = None if self._key.code_bits else Belief(1 << self._key.payload_bits)
        self._last: tuple[Indices, int, int] | None = None

    def act(self, probabilities: ArrayLike, *, executed: int | None = None) -> int:
        """Return the index of the action to take.

        Args:
            probabilities: The policy's chance of each action at this step.
            executed: The previous step's action, if something overrode the one returned.
        """
        if self._episode is None:
            raise CovertLogitsError("Call `begin(episode)` before `act`.")
        (chances,) = checked_probabilities(np.asarray(probabilities)[None])
        step_key = step_key_of(self._key, self._episode, self._step)
        self._step += 1
        if self._belief is None:
            return self._choose(context_of(step_key), chances)
        if self._last:
            intended, action, count = self._last
            self._belief.observe(intended, action if executed is None else executed, count)
        intended = self._belief.intended(step_key, chances)
        self._last = intended, int(intended[self._payload]), len(chances)
        return self._last[1]

    def _choose(self, context: Contexts, chances: Reals) -> int:
        if len(chances) > len(self._state.units):
            self._state = self._state_for(len(chances))
        with np.errstate(divide="ignore"):
            logits = np.log(chances, dtype=np.float32)
        # The context also indexes the private randomness, which must be new at every step.
        return cpu.decide(cpu.draw_row(self._state, 0, logits, context[0], context[0]))

    def _state_for(self, actions: int) -> HostState:
        state = new_state(self._key, 1, action_units(actions))
        state.secrets[0] = ResponseMark(self._payload, 0, b"").secrets(Codebook(self._key))
        return state
