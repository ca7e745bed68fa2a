"""Watch every `generate`: transformers' own, each model's override, and a checkpoint's."""

import functools
import inspect
from typing import Any

from transformers import GenerationMixin, PreTrainedModel

from covert_logits import CannotMarkError

from ..answers import Answer
from ..arguments import defaults_of, find_mark
from ..calls import Call
from ..checks import CONTINUOUS_BATCHING, own_decoding, require_text_model
from ..outputs import answers_in, sequences_of
from ..processor import BaseWatermark
from .overrides import Method, wrap_method, wrap_overrides
from .pipelines import dropped_mark
from .scope import Scope, Unmarked, entered, is_unmarked, open_scope


def install() -> None:
    wrap_method(GenerationMixin, "generate", functools.partial(_watch, is_loop=True))
    for base in (GenerationMixin, PreTrainedModel):
        wrap_overrides(base, "generate", _watch)
    wrap_method(GenerationMixin, "adjust_generation_fn", _watch_loaded)
    wrap_method(GenerationMixin, "heal_tokens", _leave_unmarked)


def _watch(generate: Method, *, is_loop: bool = False) -> Method:
    parameters = list(inspect.signature(generate).parameters.values())[1:]
    names = {i: p.name for i, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD}

    @functools.wraps(generate)
    def watched(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        arguments = {names.get(i, i): value for i, value in enumerate(args)} | kwargs
        return _run(self, functools.partial(generate, self, *args, **kwargs), arguments, is_loop)

    return watched


def _watch_loaded(adjust: Method) -> Method:
    """`from_pretrained` puts a checkpoint's `custom_generate` on the model itself."""

    @functools.wraps(adjust)
    def adjusted(self: Any, /, *args: Any, **kwargs: Any) -> None:
        adjust(self, *args, **kwargs)
        if "generate" in vars(self):  # a partial, unlike a closure, follows the model into a copy
            self.generate = functools.partial(_run_loaded, self, self.generate)

    return adjusted


def _run_loaded(model: Any, generate: Method, /, *args: Any, **kwargs: Any) -> Any:
    arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    return _run(model, functools.partial(generate, *args, **kwargs), arguments, is_loop=False)


def _leave_unmarked(heal: Method) -> Method:
    """Token healing calls `generate` to choose the prompt's last token, which is no answer."""

    @functools.wraps(heal)
    def healed(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with entered(Unmarked(self)):
            return heal(self, *args, **kwargs)

    return healed


def _run(model: Any, generate: Method, arguments: dict[Any, Any], is_loop: bool) -> Any:
    # Drafts need no mark: only those equal to the pick survive.
    is_draft = getattr(arguments.get("generation_config"), "is_assistant", False)
    defaults = {} if is_unmarked(model) else defaults_of(model)
    mark, outer = None if is_draft else find_mark(arguments, defaults), open_scope()
    if mark is None:
        if outer and outer.options_place and outer.model is model:
            raise dropped_mark(outer)
        if is_draft or find_mark(defaults):
            with entered(Unmarked(model)):
                return generate()
        return generate()
    if outer and outer.mark.writes_same_as(mark):
        scope = Scope(outer.mark, outer.call, model, arguments, outer, is_loop=is_loop)
        output, answers = _run_marked(scope, generate)
        outer.passes.append(answers)
        return output
    return _run_outermost(mark, model, generate, arguments, is_loop)


def _run_outermost(
    mark: BaseWatermark, model: Any, generate: Method, arguments: dict[Any, Any], is_loop: bool
) -> Any:
    call = Call(mark.key, mark.payload, mark.seed)
    with call.running:
        mark.latest_call = call
        output, answers = _run_marked(
            Scope(mark, call, model, arguments, is_loop=is_loop), generate
        )
        call.deliver(answers)
    return output


def _run_marked(scope: Scope, generate: Method) -> tuple[Any, list[Answer]]:
    if scope.arguments.get("cache_implementation") == "paged":
        raise CannotMarkError(CONTINUOUS_BATCHING)
    if scope.outer is None or scope.outer.options_place:
        require_text_model(scope.model)
    try:
        with entered(scope):
            output = generate()
    finally:
        if scope.processor is not None:
            scope.processor.close()
    if scope.processor is not None:
        scope.processor.restore_scores(getattr(output, "scores", None))
        answers = scope.processor.answers_in(sequences_of(output))
    elif scope.windows is not None:
        answers = scope.windows.answers_in(sequences_of(output))
    else:
        in_order = isinstance(scope.call.payloads, tuple)
        answers = answers_in(output, scope.passes, scope.call.key.vocabulary, in_order=in_order)
    if answers is None:
        raise own_decoding(scope.model)
    return output, answers
