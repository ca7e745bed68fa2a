"""The lookahead pick, which is exact whatever the predictions are.

A candidate's score is z = w . g: a unit vector of weights on the normal scores g of its own pair
and of the pairs predicted to follow. The scores are rotated so that z stands in the place of the
candidate's own. Independent normals stay so under a rotation, so the race is as fair as before, and
tells nothing about the later scores. Rotated scores live in a table. A pair that finds no room
there is left out, so a full table ends the gain and nothing else.
"""

from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from ..pick.host import Host
from ..pick.state import Drafts, History, Picks
from ..pick.torch_picker import TorchPicker
from . import table
from .host import HostRule
from .table import WAYS, Table, worth_of
from .tree import Tree

if TYPE_CHECKING:
    from ..pick.fused import Fused
    from .fused import FusedRule


class LookaheadRule:
    """Takes the place of a picker's `pick` and `step`, for all of its sequences and steps."""

    def __init__(self, picker: TorchPicker, depth: int = 1) -> None:
        self._picker, seen, backend = picker, picker.state.seen, picker.backend
        keys = seen.new_zeros((len(seen), depth * table.BUCKETS_PER_LEVEL, WAYS))
        worth = torch.from_numpy(worth_of(picker.codebook.key.vocabulary)).to(seen.device)
        self.table = Table(keys, worth.new_zeros(keys.shape), worth)
        self._steps: HostRule | FusedRule
        if isinstance(backend, Host):
            self._steps = HostRule(backend, Table._make(part.numpy() for part in self.table))
        else:
            from . import fused

            self._steps = fused.FusedRule(cast("Fused", backend), self.table, depth)

    def memory(self) -> list[Tensor]:
        """[slots, ...]: all that a sequence needs to go on in another slot. Zeros start one."""
        return [self.table.keys, self.table.scores]

    def pick(
        self,
        logits: Tensor,
        slots: Tensor,
        tree: Tree | None,
        history: History[Tensor] | None = None,
        out: Picks[Tensor] | None = None,
    ) -> Tensor:
        """Like `TorchPicker.pick`. A row whose candidates have no chance changes nothing."""
        if tree is None:
            return self.step(logits, slots, history, None, out).tokens.view(-1)
        history = history or self._picker.no_history
        return self._steps.pick_in_tree(logits, slots, history, tree, out).tokens.view(-1)

    def step(
        self,
        logits: Tensor,
        slots: Tensor,
        history: History[Tensor] | None = None,
        drafts: Drafts[Tensor] | None = None,
        out: Picks[Tensor] | None = None,
    ) -> Picks[Tensor]:
        """Like `TorchPicker.step`, looking ahead along the drafts.

        This is exact only if the drafts don't depend on the keyed scores.
        """
        history = history or self._picker.no_history
        return self._steps.pick_along_drafts(logits, slots, history, drafts, out)

    def pick_along(
        self, logits: Tensor, slot: Tensor, drafts: Tensor, history: History[Tensor] | None = None
    ) -> Tensor:
        """`step` for one sequence: final logits [k + 1, vocabulary], its slot [1], drafts [k].

        Returns [k + 1] picks, with -1 after the first that isn't its draft. The history ends
        before the drafts.
        """
        count = len(drafts)
        starts = torch.arange(0, count + 2, count + 1, device=drafts.device)
        most = (1 << count.bit_length()) - 1  # few sizes, so that few kernels compile
        rows = Drafts(starts, torch.nn.functional.pad(drafts, (1, 0)), most)
        return self.step(logits, slot, history, rows).tokens[0, : count + 1]
