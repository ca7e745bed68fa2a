"""Put the pick into transformers' sampling loop, and change nothing but the draw.

A user's processor runs before the warpers and is told nothing about the call. So the mark is taken
out of the arguments of `_get_logits_processor`, and a fresh processor goes at the end of its
result. The stopping criteria tell where each row ends, and are the first to read the scores.
"""

import copy
import functools
from typing import Any

from torch import Tensor
from transformers import GenerationMixin, LogitsProcessorList, StoppingCriteriaList

from covert_logits import CannotMarkError

from ..arguments import ONE_MARK
from ..checks import own_decoding, require_vocabulary, sampling_obstacle
from ..processor import BaseWatermark
from ..sampling import Sampling
from .drafts import DraftsProcessor
from .loop_processor import LoopProcessor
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
            last = _new_processor(self, config, given.get("input_ids_seq_length"))
            processors.append(last)
            if isinstance(last, DraftsProcessor):
                processors.insert(0, last.note_row)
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
    lookahead, key = scope.mark.lookahead, scope.mark.key
    mode = config.get_generation_mode(scope.arguments.get("assistant_model"))
    has_drafts = mode == "assisted_generation"
    if lookahead is None:
        scope.processor = LoopProcessor(scope, config, prompt_length, rewinds=has_drafts)
    elif has_drafts:
        lookahead.require_fit(model, key)
        scope.processor = DraftsProcessor(scope, config, prompt_length)
    else:
        pad = config._pad_token_tensor
        run = lookahead.begin(model, key, Sampling.of(config), None if pad is None else int(pad))
        scope.processor = LoopProcessor(scope, config, prompt_length, lookahead=run)
    return scope.processor


def _is_overruled(scope: Scope, config: Any) -> bool:
    """Whether the caller asked for sampling, and the model's own `generate` turned it off."""
    return any(
        (level.arguments.get("do_sample") and not config.do_sample)
        or (level.arguments.get("num_beams") == 1 and config.num_beams != 1)
        for level in scope.outwards()
    )
