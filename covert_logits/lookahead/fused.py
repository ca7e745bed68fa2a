"""Launching the rule's kernels: as many as the plain pick needs, and nothing read by the host."""

import torch
from torch import Tensor

from ..pick.fused import Fused, room_for
from ..pick.state import Drafts, History, Picks
from .kernels import pairs, steps
from .table import Table
from .tree import Tree
from .weights import DRAFT_CHOICES, DRAFT_DEPTH

_FIELDS: int = pairs.FIELDS.value


class FusedRule:
    def __init__(self, backend: Fused, table: Table[Tensor, Tensor], depth: int) -> None:
        self._depth = depth
        self._backend, self._table = backend, (*table, table.keys.shape[1])

    def pick_in_tree(
        self,
        logits: Tensor,
        slots: Tensor,
        history: History[Tensor],
        tree: Tree,
        out: Picks[Tensor] | None,
    ) -> Picks[Tensor]:
        backend, state = self._backend, self._backend.state
        rows, width, depth, choices = tree.tokens.shape
        # Smaller trees take the same room, so that one kernel serves all of a call's steps.
        branches, lanes = max(room_for(width), 16), 4 * room_for(max(depth, self._depth) + 1)
        with backend.on_device():
            arguments, shape = backend.survey(logits, slots, history, None)
            picks = out or backend.new_picks(slots, None)
            plans = state.seen.new_empty((rows, branches * lanes * (_FIELDS + 1)))
            steps.pick_in_tree[(rows,)](
                *arguments, *backend.key_arguments, state.recent, state.used, *self._table, plans,
                *(part.contiguous() for part in tree), width, depth, choices,
                *picks, int(out is not None),
                backend.table_size, *shape, *backend.key_layout, state.widths, branches, lanes,
            )  # fmt: skip
        return picks

    def pick_along_drafts(
        self,
        logits: Tensor,
        slots: Tensor,
        history: History[Tensor],
        drafts: Drafts[Tensor] | None,
        out: Picks[Tensor] | None,
    ) -> Picks[Tensor]:
        backend, state = self._backend, self._backend.state
        starts, _, most = drafts or (None, None, 0)
        rows, sequences = logits.shape[0], slots.shape[0]
        branches, lanes = room_for(most + 1), 4 * room_for(min(most, DRAFT_DEPTH) + 1)
        with backend.on_device():
            arguments, shape = backend.survey(logits, slots, history, drafts)
            tokens = state.seen.new_empty((rows, DRAFT_CHOICES))
            chances = torch.empty_like(tokens, dtype=torch.float32)
            steps.list_choices[(rows,)](
                *arguments, *backend.key_arguments, tokens, chances,
                backend.table_size, *shape, *backend.key_layout,
            )  # fmt: skip
            picks = out or backend.new_picks(slots, drafts)
            plans = state.seen.new_empty((sequences, branches * lanes * _FIELDS))
            steps.pick_along_drafts[(sequences,)](
                *arguments[3:], starts, *backend.key_arguments[:3], *self._table, plans,
                tokens, chances, *picks, int(out is not None),
                backend.table_size, shape[2], *backend.key_layout, most, branches, lanes,
            )  # fmt: skip
        return picks
