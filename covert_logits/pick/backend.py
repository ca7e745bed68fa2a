"""What a version of the pick provides. `host.Host` and `fused.Fused` fit this protocol."""

from typing import Protocol

from torch import Tensor

from ..arrays import Words
from .state import Drafts, History, Picks, State

TensorState = State[Tensor, Tensor, Tensor]


class Backend(Protocol):
    """`slots` [sequences] says which slot each sequence has; a negative one is padding."""

    state: TensorState

    def reserve(self, rows: int, vocab_size: int) -> object:
        """Take now the memory that such logits would need."""

    def start(self, staged: Words) -> Tensor:
        """Give slots to new sequences, from rows of SLOT, MARKED and SECRETS. Returns the slots."""

    def commit(self, slots: Tensor, history: History[Tensor]) -> None:
        """Take in the tokens that are new."""

    def pick(
        self,
        logits: Tensor,
        slots: Tensor,
        history: History[Tensor],
        drafts: Drafts[Tensor] | None,
        out: Picks[Tensor] | None,
    ) -> Picks[Tensor]:
        """Commit, then pick from final logits. Without `drafts`, each sequence has one row.

        An unmarked sequence keeps what `out` holds for it, or else gets -1.
        """

    def force(self, logits: Tensor, picked: Tensor, rest: float) -> Tensor:
        """Rows that leave only the picked token. Those without a pick keep their logits."""
