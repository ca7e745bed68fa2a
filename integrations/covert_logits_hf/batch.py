"""The pick for one batch, step by step."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from transformers import LogitsProcessor

from covert_logits import CannotMarkError, Key
from covert_logits.format.message import ResponseMark
from covert_logits.pick.agreement import checked_picker
from covert_logits.pick.state import History
from covert_logits.pick.torch_picker import TorchPicker

if TYPE_CHECKING:
    from .lookahead_run import LookaheadRun

BROKEN_HISTORY = (
    "The mark needs the whole history of one batch, longer at every step and with its rows in "
    "place. Don't crop or reorder `input_ids`, and construct a processor for each batch."
)


class Row(NamedTuple):
    """`earlier` are the tokens that other batches drew under this mark: it goes on from them."""

    mark: ResponseMark | None
    earlier: Sequence[int] = ()


class BatchProcessor(LogitsProcessor):
    """Takes final scores, and leaves only the picked token in each marked row."""

    def __init__(
        self,
        key: Key,
        rows_for: Callable[[int], list[Row]],
        *,
        prompt_length: int | None = None,
        rewinds: bool = False,
        lookahead: "LookaheadRun | None" = None,
    ) -> None:
        """`rows_for` takes the batch's size, which only the first step tells."""
        self._key, self._rows_for = key, rows_for
        self._prompt_length = prompt_length
        self._rewinds = rewinds
        self._lookahead = lookahead
        # Prompt lookup drops each draft that scores -inf on made-up logits.
        self._rest = -1e9 if rewinds else -torch.inf
        self._picker: TorchPicker | None = None
        self.rows: list[Row] = []
        self._history, self._length = torch.empty((0, 0)), 0

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        picker, history = self._follow(input_ids, scores)
        if self._lookahead is None:
            self._picked = picker.pick(scores, self._slots, history)
        else:
            picker.commit(self._slots, history)
            self._picked = self._lookahead.pick(picker, input_ids, scores, self._slots)
        return picker.force(scores, self._picked, self._rest)

    def close(self) -> None:
        if self._lookahead is not None:
            self._lookahead.close()
        self._picker = self._lookahead = None

    def _follow(self, input_ids: Tensor, scores: Tensor) -> tuple[TorchPicker, History[Tensor]]:
        """The picker, and the history for it to take in."""
        picker, known = self._picker, self._length
        rows, length = input_ids.shape
        if picker is None:
            picker = self._start(input_ids, scores)
        elif self._rewinds:
            if not torch.equal(input_ids[:, :known], self._history):
                picker.rewind(0)
                self._commit_earlier(picker)
        elif length <= known or rows != len(self.rows):
            raise CannotMarkError(BROKEN_HISTORY)
        self._history, self._length = input_ids, length
        return picker, History(input_ids, self._begin, self._no_end)

    def _start(self, input_ids: Tensor, scores: Tensor) -> TorchPicker:
        if self._prompt_length is None:
            self._prompt_length = input_ids.shape[1]
        self.rows = self._rows_for(len(scores))
        self._picker = checked_picker(self._key, len(scores), scores)
        self._slots = self._picker.start({slot: row.mark for slot, row in enumerate(self.rows)})
        self._commit_earlier(self._picker)
        # The picker counts a row's earlier tokens too, as if they came before the prompt's end.
        self._begin = self._prompt_length - self._picker.state.seen
        self._no_end = torch.full_like(self._begin, 1 << 30)
        self._history = input_ids[:, : self._prompt_length]
        return self._picker

    def _commit_earlier(self, picker: TorchPicker) -> None:
        if longest := max(len(row.earlier) for row in self.rows):
            tensor = self._slots.new_tensor
            tokens = tensor([[*r.earlier, *[0] * (longest - len(r.earlier))] for r in self.rows])
            lengths = tensor([len(row.earlier) for row in self.rows])
            picker.commit(self._slots, History(tokens, torch.zeros_like(lengths), lengths))
