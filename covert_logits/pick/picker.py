"""The one door to the pick, for engines and for actions. It needs no torch."""

from collections.abc import Callable
from typing import Generic

from ..arrays import Words
from ..format.key import Key
from ..format.message import Codebook, ResponseMark
from .backend import Backend
from .state import IntsT, Overrides, RealsT, State, WordsT


class Picker(Generic[IntsT, WordsT, RealsT]):
    """A batch of sequences. Each step is `commit`, `choose_contexts`, then `choose_tokens`.

    A caller with contexts of its own needs only the last. `Backend` explains the arguments.
    """

    def __init__(
        self,
        key: Key,
        backend: Backend[IntsT, WordsT, RealsT],
        state: State[IntsT, WordsT, RealsT],
        place: Callable[[Words], WordsT],
        filter_at_start: IntsT,
    ) -> None:
        """`place` moves an array to where `state` lives. `filter_at_start` is there already."""
        self.codebook = Codebook(key)
        self.state: State[IntsT, WordsT, RealsT] = state
        self._backend: Backend[IntsT, WordsT, RealsT] = backend
        self._place: Callable[[Words], WordsT] = place
        self._filter_at_start: IntsT = filter_at_start

    def start(self, slot: int, mark: ResponseMark | None) -> None:
        """Give a slot to a new sequence. None leaves it unmarked."""
        self.rewind(slot)
        # A slice is filled on the device; a single entry would be copied there, and wait.
        self.state.marked[slot : slot + 1] = int(mark is not None)
        if mark is not None:
            self.state.secrets[slot] = self._place(mark.secrets(self.codebook))

    def rewind(self, slot: int) -> None:
        """Forget a slot's tokens; the next `commit` reads its history from the start."""
        for array in (self.state.seen, self.state.recent):
            array[slot : slot + 1] = 0
        self.state.used[slot] = self._filter_at_start

    def commit(self, slots: IntsT, tokens: IntsT, begin: IntsT, end: IntsT, most: int) -> None:
        self._backend.commit(self.state, slots, tokens, begin, end, most)

    def choose_contexts(self, slots: IntsT, drafts: IntsT) -> IntsT:
        return self._backend.choose_contexts(self.state, slots, drafts)

    def choose_tokens(
        self,
        logits: RealsT,
        slots: IntsT,
        contexts: IntsT,
        steps: IntsT,
        overrides: Overrides[IntsT, RealsT],
    ) -> IntsT:
        return self._backend.choose_tokens(self.state, logits, slots, contexts, steps, overrides)

    def pair_tails(self, slots: IntsT, contexts: IntsT, units: IntsT) -> RealsT:
        return self._backend.pair_tails(self.state, slots, contexts, units)
