"""What a version of the pick provides. `cpu`, `portable` and `fused` each fit this protocol."""

from typing import Protocol

from .state import IntsT, Overrides, RealsT, State, WordsT


class Backend(Protocol[IntsT, WordsT, RealsT]):
    """Operations on rows. `slots` [rows] says which sequence each row belongs to."""

    def commit(
        self,
        state: State[IntsT, WordsT, RealsT],
        slots: IntsT,
        tokens: IntsT,
        begin: IntsT,
        end: IntsT,
        most: int,
    ) -> None:
        """Take in what is new of each slot's generated tokens, tokens[slot, begin[slot]:end[slot]].

        No slot has more than `most` new tokens; only fixed-shape versions need to know.
        """

    def choose_contexts(
        self, state: State[IntsT, WordsT, RealsT], slots: IntsT, drafts: IntsT
    ) -> IntsT:
        """Each row's next context, if `drafts` [rows, depth] came first. -1 is an empty draft."""

    def choose_tokens(
        self,
        state: State[IntsT, WordsT, RealsT],
        logits: RealsT,
        slots: IntsT,
        contexts: IntsT,
        steps: IntsT,
        overrides: Overrides[IntsT, RealsT],
    ) -> IntsT:
        """A token for each row of final logits; -1 if the row is unmarked or not a distribution.

        `steps` indexes the private randomness, so it must be new for each of a slot's tokens.
        """

    def pair_tails(
        self, state: State[IntsT, WordsT, RealsT], slots: IntsT, contexts: IntsT, units: IntsT
    ) -> RealsT:
        """For pairs [rows, count], exactly uniform numbers: small where one suits the message."""

    def force(self, logits: RealsT, picked: IntsT, rest: float, out: RealsT) -> None:
        """Write rows that leave only the picked token. Those without a pick keep their logits."""
