"""The processor for a sampling loop of the user's own, where nothing else watches the call."""

import inspect
from itertools import pairwise

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from covert_logits import CannotMarkError
from covert_logits.detection.visible import PROMPT_END

from .answers import Answer
from .batch import BROKEN_HISTORY, BatchProcessor
from .calls import Call

NOT_FOR_GENERATE = (
    "`construct_processor()` is for a loop of your own: `generate` would run it before top-k and "
    "the other warpers. Pass the Watermark itself, as `watermarking_config=`."
)
# Comparing histories makes the host wait for the device, so most steps compare lengths only.
COMPARE_EVERY = 16


class OwnLoopProcessor(BatchProcessor):
    def __init__(self, call: Call) -> None:
        super().__init__(call.key, call.next_rows)
        call.draw_seed()
        self._compared_length, self._compared = 0, torch.empty((0, 0))

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        length = input_ids.shape[1]
        if self._picker is None:
            if _is_run_by_transformers():
                raise CannotMarkError(NOT_FOR_GENERATE)
            self._remember(input_ids)
        elif length % COMPARE_EVERY == 0 or length != self._length + 1:
            if not torch.equal(_end_of(input_ids, self._compared_length), self._compared):
                raise CannotMarkError(BROKEN_HISTORY)
            self._remember(input_ids)
        return super().__call__(input_ids, scores)

    def answers(self) -> list[Answer]:
        """As of the latest step's history."""
        start = self._prompt_length or 0
        return [
            Answer([row.mark], ids[start:], ids[:start][-PROMPT_END:])
            for row, ids in zip(self.rows, self._history.tolist(), strict=True)
        ]

    def _remember(self, input_ids: Tensor) -> None:
        self._compared_length = input_ids.shape[1]
        self._compared = _end_of(input_ids, self._compared_length).clone()


def _end_of(input_ids: Tensor, length: int) -> Tensor:
    return input_ids[:, max(0, length - 2 * COMPARE_EVERY) : length]


def _is_run_by_transformers() -> bool:
    """A processor inside a lambda or a class of the user's can't be seen among the arguments."""
    frames, frame = [], inspect.currentframe()
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return any(
        called.f_code is LogitsProcessorList.__call__.__code__
        and caller.f_globals.get("__name__", "").startswith("transformers.")
        for called, caller in pairwise(frames)
    )
