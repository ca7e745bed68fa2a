"""Put the pick into transformers' sampling loop, and change nothing but the draw.

A user's processor runs before the warpers and is told nothing about the call. So the mark is taken
out of the arguments of `_get_logits_processor`, and a fresh processor goes at the end of its
result. The stopping criteria tell where each row ends, and are the first to read the scores.
"""

import copy
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin, LogitsProcessorList, StoppingCriteriaList

from covert_logits import CannotMarkError
from covert_logits.detection.visible import PROMPT_END

from ..answers import Answer
from ..arguments import ONE_MARK
from ..batch import BatchProcessor
from ..checks import own_decoding, require_vocabulary, sampling_obstacle
from ..processor import BaseWatermark
from ..sampling import Sampling
from .overrides import Method, wrap_method, wrap_overrides
from .scope import Scope, current, is_unmarked, open_scope

_BUILD_PARAMETERS = (
    "generation_config",
    "input_ids_seq_length",
    "encoder_input_ids",
    "prefix_allowed_tokens_fn",
    "logits_processor",
)


def install() -> None:
    # An override may add to the list or rebuild it, so the outermost wrapper does the work.
    wrap_overrides(GenerationMixin, "_get_logits_processor", _put_last)
    wrap_overrides(GenerationMixin, "_get_stopping_criteria", _watch_stops)
    wrap_method(GenerationMixin, "_sample", _keep_passes)


class LoopProcessor(BatchProcessor):
    """Notes each step, by the history's length, and reads the notes only after the loop."""

    def __init__(self, scope: Scope, config: Any, prompt_length: int) -> None:
        mark, lookahead = scope.mark, None
        mode = config.get_generation_mode(scope.arguments.get("assistant_model"))
        if mark.lookahead is not None:
            if mode == "assisted_generation":
                raise CannotMarkError(
                    "Lookahead can't be combined with assisted generation; drop one."
                )
            pad = config._pad_token_tensor
            pad_token = None if pad is None else int(pad)
            lookahead = mark.lookahead.begin(scope.model, mark.key, Sampling.of(config), pad_token)
        scope.call.draw_seed()
        windows = scope.outer and scope.outer.windows
        copies = config.num_return_sequences or 1
        super().__init__(
            mark.key,
            windows.next_rows
            if windows
            else functools.partial(scope.call.next_rows, copies=copies),
            prompt_length=prompt_length,
            rewinds=mode == "assisted_generation",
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
            self._picks[length] = self._picked
            if self._keeps_scores:  # assisted generation writes our result over `scores`
                self._real_scores[length] = scores.clone() if self._rewinds else scores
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


class _WatchedCriteria(StoppingCriteriaList):
    processor: LoopProcessor

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        if scores is not None:
            self.processor.restore_scores(scores)
        stopped: Tensor = super().__call__(input_ids, scores, **kwargs)
        self.processor.note_stops(input_ids.shape[1], stopped)
        return stopped


def _watch_stops(build: Method) -> Method:
    @functools.wraps(build)
    def built(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        criteria, scope = build(self, *args, **kwargs), current.get()
        config = args[0] if args else kwargs.get("generation_config")
        if isinstance(scope, Scope) and scope.processor and scope.processor.config is config:
            criteria = _WatchedCriteria(criteria)
            criteria.processor = scope.processor
        return criteria

    return built


def _keep_passes(loop: Method) -> Method:
    """The loop calls `self` for each pass, so lookahead's stand-in can answer from its branches."""

    @functools.wraps(loop)
    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope = current.get()
        if isinstance(scope, Scope) and scope.model is self and scope.processor is not None:
            self = scope.processor.stand_in or self
        return loop(self, *args, **kwargs)

    return run


def _put_last(build: Method) -> Method:
    @functools.wraps(build)
    def built(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(_BUILD_PARAMETERS, args, strict=False)) | kwargs
        config, custom = given.get("generation_config"), given.get("logits_processor") or ()
        setting = getattr(config, "watermarking_config", None)
        marks = [item for item in (*custom, setting) if isinstance(item, BaseWatermark)]
        unmarked = is_unmarked(self)
        if not (marks or unmarked):
            return build(self, *args, **kwargs)
        others = (p for p in custom if not isinstance(p, BaseWatermark | LoopProcessor))
        changes = {"logits_processor": LogitsProcessorList(others)} if custom else {}
        if isinstance(setting, BaseWatermark):
            changes["generation_config"] = copy.copy(config)
            changes["generation_config"].watermarking_config = None
        processors = build(self, **given | changes)
        if not unmarked:
            if len(marks) > 1:
                raise CannotMarkError(ONE_MARK)
            processors.append(_new_processor(self, config, given.get("input_ids_seq_length")))
        return processors

    return built


def _new_processor(model: Any, config: Any, prompt_length: int | None) -> LoopProcessor:
    if current.get() is None:
        raise CannotMarkError(
            "This `generate` isn't transformers' own, or was looked up before covert_logits_hf "
            "was imported. Import that first, and call `model.generate`."
        )
    scope = open_scope()
    # Any other loop may warp the scores after its processors.
    if scope is None or not scope.is_loop or prompt_length is None:
        raise own_decoding(model)
    if obstacle := sampling_obstacle(config):
        raise own_decoding(model) if _is_overruled(scope, config) else scope.refusal(obstacle)
    require_vocabulary(model, scope.mark.key.vocabulary)
    scope.processor = LoopProcessor(scope, config, prompt_length)
    return scope.processor


def _is_overruled(scope: Scope, config: Any) -> bool:
    """Whether the caller asked for sampling, and the model's own `generate` turned it off."""
    return any(
        (level.arguments.get("do_sample") and not config.do_sample)
        or (level.arguments.get("num_beams") == 1 and config.num_beams != 1)
        for level in scope.outwards()
    )
