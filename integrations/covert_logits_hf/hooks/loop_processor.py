"""The pick as the last processor of transformers' loop, with notes to check its output against."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from covert_logits.detection.visible import PROMPT_END

from ..answers import Answer
from ..batch import BatchProcessor
from ..lookahead_run import LookaheadRun
from .scope import Scope


class LoopProcessor(BatchProcessor):
    """Notes each step, by the history's length, and reads the notes only after the loop."""

    def __init__(
        self,
        scope: Scope,
        config: Any,
        prompt_length: int,
        *,
        rewinds: bool = False,
        lookahead: LookaheadRun | None = None,
    ) -> None:
        scope.call.draw_seed()
        windows = scope.outer and scope.outer.windows
        copies = config.num_return_sequences or 1
        super().__init__(
            scope.mark.key,
            windows.next_rows
            if windows
            else functools.partial(scope.call.next_rows, copies=copies),
            prompt_length=prompt_length,
            rewinds=rewinds,
            lookahead=lookahead,
        )
        self.config, self._start_length = config, prompt_length
        self.stand_in = lookahead and lookahead.model
        self._keeps_scores = bool(config.output_scores and config.return_dict_in_generate)
        self._picks: dict[int, Tensor] = {}
        self._real_scores: dict[int, Tensor] = {}
        self._stops: dict[int, Tensor] = {}
        self._settled = prompt_length

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        forced, length = super().__call__(input_ids, scores), input_ids.shape[1]
        if length >= self._settled:  # a draft's note gives way to that of its verification
            self._note(length, self._picked, scores)
        return forced

    # `LogitsProcessorList` asks for this at every step, and working it out costs more than a note.
    vars(__call__)["__signature__"] = inspect.signature(__call__)

    def note_stops(self, length: int, stopped: Tensor) -> None:
        self._stops[length], self._settled = stopped, length

    def restore_scores(self, kept: Any) -> None:
        """The loop keeps the one-hot scores that it drew from; write the real ones over them."""
        if isinstance(kept, tuple | list):
            for length in [n for n in self._real_scores if n - self._start_length < len(kept)]:
                kept[length - self._start_length].copy_(self._real_scores.pop(length))

    def answers_in(self, sequences: Any) -> list[Answer] | None:
        """None unless every token of every answer came through this processor, as it picked."""
        is_batch = isinstance(sequences, Tensor) and sequences.ndim == 2
        if not (self.rows and is_batch and len(sequences) == len(self.rows)):
            return None
        prompts = self._history[:, : self._start_length]
        if torch.equal(sequences[:, : self._start_length].to(prompts), prompts):
            sequences = sequences[:, self._start_length :]
        ends = self.config._eos_token_tensor
        end_tokens = set() if ends is None else set(ends.flatten().tolist())
        answers = []
        for row, ids, prompt, picks, stops in zip(
            self.rows,
            sequences.tolist(),
            prompts[:, -PROMPT_END:].tolist(),
            self._by_row(self._picks),
            self._by_row(self._stops),
            strict=True,
        ):
            ids = _without_padding(ids, [n for n, stopped in stops.items() if stopped], end_tokens)
            # A negative pick leaves the draw to the loop.
            if any(n not in picks or 0 <= picks[n] != token for n, token in enumerate(ids)):
                return None
            answers.append(
                Answer([row.mark], ids[:-1] if end_tokens & set(ids[-1:]) else ids, prompt)
            )
        return answers

    def _note(self, length: int, picked: Tensor, scores: Tensor) -> None:
        self._picks[length] = picked
        if self._keeps_scores:  # assisted generation writes our result over `scores`
            self._real_scores[length] = scores.clone() if self._rewinds else scores

    def _by_row(self, notes: dict[int, Tensor]) -> list[dict[int, int]]:
        """For each row, the notes by the number of tokens generated."""
        if not notes:
            return [{} for _ in self.rows]
        counts = [length - self._start_length for length in notes]
        table = torch.stack(list(notes.values()), dim=1).tolist()
        return [dict(zip(counts, row, strict=True)) for row in table]


def _without_padding(ids: list[int], stops: Sequence[int], end_tokens: set[int]) -> list[int]:
    """A row that has stopped is padded, unless the call has no end token: then it runs on."""
    ends = stops or [count for count, token in enumerate(ids, start=1) if token in end_tokens]
    if ends and end_tokens and len(set(ids[ends[0] :])) <= 1:
        return ids[: ends[0]]
    return ids
