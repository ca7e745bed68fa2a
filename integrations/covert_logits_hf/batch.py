"""The mark's state during one `generate` call."""

from collections.abc import Callable, Collection
from itertools import takewhile
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from transformers import LogitsProcessor

from covert_logits import CannotMarkError, Detector, Key, Receipt
from covert_logits.detection.receipts import receipt_for
from covert_logits.format.message import ResponseMark
from covert_logits.pick.torch_picker import TorchPicker

if TYPE_CHECKING:
    from .lookahead import LookaheadRun


class BatchProcessor(LogitsProcessor):
    """Takes final scores, and leaves only the picked token in each marked row."""

    def __init__(
        self,
        key: Key,
        payloads: Callable[[int], list[int | None]],
        seed: int,
        *,
        prompt_length: int | None = None,
        end_tokens: Collection[int] = (),
        rewinds: bool = False,
        lookahead: "LookaheadRun | None" = None,
    ) -> None:
        self._key, self._payloads, self._seed = key, payloads, seed
        self._prompt_length = prompt_length
        self._end_tokens = set(end_tokens)
        self._rewinds = rewinds
        self._lookahead = lookahead
        # Prompt lookup drops each draft that scores -inf on made-up logits.
        self._rest = -1e9 if rewinds else -torch.inf
        self._picker: TorchPicker | None = None
        self.marks: list[ResponseMark | None] = []
        self._history = torch.empty((0, 0))

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        picker = self._picker or self._start(input_ids, scores)
        known = self._history.shape[1]
        if self._rewinds:
            if not torch.equal(input_ids[:, :known], self._history):
                picker.rewind(0)
                known = 0
        elif input_ids.shape[1] < known or len(input_ids) != len(self.marks):
            raise CannotMarkError("This processor serves one batch; construct another.")
        self._history = input_ids
        self._end.fill_(input_ids.shape[1])
        picker.commit(self._slots, input_ids, self._begin, self._end, input_ids.shape[1] - known)
        if self._lookahead is None:
            picked = picker.pick(scores, self._slots)
        else:
            picked = self._lookahead.pick(picker, input_ids, scores, self._slots)
        return picker.force(scores, picked, self._rest)

    def finish(self, sequences: Tensor | None) -> None:
        """Keep the output for the receipts, and let go of everything else."""
        if sequences is not None:
            self._history = sequences
        if self._lookahead is not None:
            self._lookahead.close()
        self._picker = self._lookahead = None

    def receipts(self) -> list[Receipt]:
        detector = Detector(self._key)
        rows = self._history[:, self._prompt_length :].tolist()
        return [
            receipt_for(
                detector, list(takewhile(lambda token: token not in self._end_tokens, row)), mark
            )
            for row, mark in zip(rows, self.marks, strict=True)
        ]

    def _start(self, input_ids: Tensor, scores: Tensor) -> TorchPicker:
        rows, device = len(scores), scores.device
        if self._prompt_length is None:
            self._prompt_length = input_ids.shape[1]
        self.marks = [
            None if payload is None else ResponseMark.seeded(self._key, payload, self._seed, row)
            for row, payload in enumerate(self._payloads(rows))
        ]
        self._picker = TorchPicker(self._key, rows, device)
        for row, mark in enumerate(self.marks):
            self._picker.start(row, mark)
        self._slots = torch.arange(rows, device=device)
        self._begin = torch.full((rows,), self._prompt_length, device=device)
        self._end = self._begin.clone()
        self._history = input_ids[:, : self._prompt_length]
        return self._picker
