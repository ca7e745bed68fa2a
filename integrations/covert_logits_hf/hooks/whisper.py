"""Whisper decodes a recording window by window, retries some, and drops finished rows.

A recording keeps one mark throughout, so its evidence adds up. Each pass goes on from every token
drawn before, kept or not: a context that was used again would repeat its draw.
"""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers import GenerationMixin

from covert_logits.pick.obstacles import Obstacle

from ..answers import Answer
from ..batch import Row
from .overrides import Method, wrap_overrides
from .scope import Scope, open_scope

_GREEDY = Obstacle(
    "greedy decoding, which Whisper uses at temperature 0 or without one",
    "pass temperature=, with every value above 0",
)


def install() -> None:
    wrap_overrides(GenerationMixin, "generate_with_fallback", _watch_window)
    wrap_overrides(GenerationMixin, "_need_fallback", _watch_retries)


class Windows:
    """Which transcript each row of each pass belongs to."""

    def __init__(self, scope: Scope, transcripts: int, copies: int, config: Any) -> None:
        self._passes, self._padding = scope.passes, config.pad_token_id
        self._marks = [row.mark for row in scope.call.next_rows(transcripts, copies)]
        self._earlier: list[list[int]] = [[] for _ in self._marks]
        self._prompts: dict[int, list[int]] = {}
        self._window: list[int] = []
        self._this_pass: list[int] = []
        self._next_pass: list[int] = []

    def begin(self, transcripts: Sequence[int], prompts: Tensor) -> None:
        self._window, self._next_pass = list(transcripts), list(transcripts)
        self._prompts.update(zip(transcripts, prompts.tolist(), strict=True))

    def retry(self, row: int) -> None:
        self._next_pass.append(self._this_pass[row])

    def next_rows(self, rows: int) -> list[Row]:
        if self._passes:
            for transcript, answer in zip(self._this_pass, self._passes[-1], strict=False):
                self._earlier[transcript] += answer.ids
        self._this_pass, self._next_pass = self._next_pass, []
        served = [Row(self._marks[i], tuple(self._earlier[i])) for i in self._this_pass]
        return served + [Row(None)] * (rows - len(served))  # a static cache pads the batch

    def answers_in(self, sequences: Any) -> list[Answer] | None:
        if not (self._passes and isinstance(sequences, Tensor)):
            return None
        # Whisper returns either every transcript, or its last window as it was generated.
        transcripts = (
            range(len(self._marks)) if len(sequences) == len(self._marks) else self._window
        )
        answers = []
        for transcript, ids in zip(transcripts, sequences.long().tolist(), strict=True):
            prompt = self._prompts.get(transcript, [])
            ids = ids[len(prompt) :] if ids[: len(prompt)] == prompt else ids
            answers.append(
                Answer([self._marks[transcript]], [t for t in ids if t != self._padding])
            )
        return answers


def _scope_of(model: Any) -> Scope | None:
    scope = open_scope()
    return scope if scope and scope.model is model else None


def _watch_window(decode: Method) -> Method:
    signature = inspect.signature(decode)

    @functools.wraps(decode)
    def watched(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if scope := _scope_of(self):
            given = signature.bind(self, *args, **kwargs).arguments
            if not all(given["temperatures"]):
                raise scope.refusal(_GREEDY)
            if scope.windows is None:
                transcripts = len(given["seek"])
                copies = transcripts // given["batch_size"]
                scope.windows = Windows(scope, transcripts, copies, given["generation_config"])
            scope.windows.begin(given["batch_idx_map"], given["decoder_input_ids"])
        return decode(self, *args, **kwargs)

    return watched


def _watch_retries(judge: Method) -> Method:
    signature = inspect.signature(judge)

    @functools.wraps(judge)
    def watched(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        verdict = needs_retry, _ = judge(self, *args, **kwargs)
        if needs_retry and (scope := _scope_of(self)) and scope.windows:
            scope.windows.retry(signature.bind(self, *args, **kwargs).arguments["index"])
        return verdict

    return watched
