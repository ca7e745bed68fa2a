"""Make one pipeline call one marked call, however many batches it runs, at once or lazily."""

import copy
import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from typing import Any

from transformers.pipelines.base import ChunkPipeline, Pipeline

from covert_logits import CannotMarkError

from ..answers import Answer
from ..arguments import defaults_of, find_mark
from ..calls import PipelineCall
from ..processor import BaseWatermark
from .overrides import Method, wrap_method, wrap_overrides
from .scope import Scope, entered

_AT_CREATION = " when you create the pipeline, as an argument of `pipeline(...)`"


def install() -> None:
    wrap_method(Pipeline, "__call__", _watch_call)
    wrap_overrides(Pipeline, "__call__", _watch_override)
    wrap_method(Pipeline, "__init__", _watch_creation)


def dropped_mark(scope: Scope) -> CannotMarkError:
    place = scope.options_place() if scope.options_place else ""
    return CannotMarkError(
        "This pipeline didn't hand the mark to `generate`. Pass `watermarking_config=` and the "
        f"sampling options{place or ' in the call itself'}."
    )


class _Run:
    """Stands between a pipeline and its steps, for one call."""

    def __init__(self, pipeline: Any, mark: BaseWatermark) -> None:
        self._pipeline, self._mark = pipeline, mark
        self.call = PipelineCall(mark.key, mark.payload, mark.seed)
        self._waiting: list[Answer] = []  # generated, and not yet postprocessed
        self._batch_size: int | None = None  # None for a single input

    def stand_in(self) -> Any:
        """A lazy result holds on to these steps, so they outlive the call and need no context."""
        pipeline, stand_in = self._pipeline, copy.copy(self._pipeline)
        stand_in._sanitize_parameters = pipeline._sanitize_parameters
        stand_in.preprocess = pipeline.preprocess
        stand_in.forward, stand_in.postprocess = self._forward, self._postprocess
        stand_in.get_iterator = functools.partial(self._iterate, stand_in.get_iterator)
        return stand_in

    def _iterate(
        self, get_iterator: Method, inputs: Any, num_workers: int, batch_size: int, *params: Any
    ) -> Any:
        self._batch_size = batch_size
        results = get_iterator(inputs, num_workers, batch_size, *params)
        if isinstance(inputs, Sized):
            self.call.require_prompts(len(inputs))
        elif isinstance(self.call.payloads, tuple):
            return self._counted(results)
        return results

    def _counted(self, results: Iterable[Any]) -> Iterator[Any]:
        yield from results
        self.call.require_prompts()

    def _forward(self, inputs: Any, **params: Any) -> Any:
        pipeline, ends = self._pipeline, None
        if isinstance(pipeline, ChunkPipeline):
            is_last = inputs["is_last"]
            ends = [bool(end) for end in (is_last if isinstance(is_last, Iterable) else [is_last])]
        self.call.begin_batch(ends, is_last=self._batch_size is None)
        place = functools.partial(_options_place, pipeline)
        scope = Scope(self._mark, self.call, pipeline.model, options_place=place)
        with entered(scope):
            outputs = pipeline.forward(inputs, **params)
        if len(scope.passes) != 1:
            raise _not_one_generation(pipeline)
        self._waiting += scope.passes[0]
        return outputs

    def _postprocess(self, outputs: Any, **params: Any) -> Any:
        """Takes the answers of one input, and delivers them as the user will see them."""
        in_chunks, copies = isinstance(self._pipeline, ChunkPipeline), self.call.copies
        if in_chunks:
            count = len(outputs) * copies
        else:
            count = len(self._waiting) if self._batch_size in (None, 1) else copies
        answers, self._waiting = self._waiting[:count], self._waiting[count:]
        result = self._pipeline.postprocess(outputs, **params)
        records = result if isinstance(result, list) else [result]
        if len(answers) != count or (copies > 1 and (in_chunks or len(records) != count)):
            raise CannotMarkError(
                "This pipeline doesn't return an answer for each sequence, so payloads can't be "
                "matched to them. Leave num_return_sequences out."
            )
        if in_chunks:
            marks = [mark for chunk in answers for mark in chunk.marks]
            answers = [Answer(marks, [token for chunk in answers for token in chunk.ids])]
        if len(records) == len(answers):
            answers = list(map(self._as_shown, answers, records))
        self.call.deliver(answers)
        return result

    def _as_shown(self, answer: Answer, record: Any) -> Answer:
        """Transcripts are merged, answers extracted and chat replies parsed."""
        vocabulary = self.call.key.vocabulary
        if not isinstance(record, Mapping):
            return answer
        for name in ("text", "answer"):
            if isinstance(record.get(name, False), str | None):
                return answer.shown_as(record[name] or "", vocabulary)
        chat = record.get("generated_text")
        if isinstance(chat, list) and getattr(self._pipeline.tokenizer, "response_template", None):
            content = chat[-1].get("content") or ""
            # A continued message isn't parsed, and holds the prompt's text too.
            if isinstance(content, str) and vocabulary.decode(answer.ids).strip() not in content:
                return answer.shown_as(content, vocabulary)
        return answer


def _watch_call(call: Method) -> Method:
    @functools.wraps(call)
    def watched(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (mark := _mark_for(self, args, kwargs)) is None:
            return call(self, *args, **kwargs)
        run = _Run(self, mark)
        stand_in = run.stand_in()
        self.call_count += 1
        with run.call.running:
            mark.latest_call = run.call
            return call(stand_in, *args, **kwargs)

    return watched


def _watch_override(call: Method) -> Method:
    """A pipeline's own `__call__` may drop options before it reaches that of `Pipeline`."""

    @functools.wraps(call)
    def watched(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (mark := find_mark({**dict(enumerate(args[1:])), **kwargs})) is None:
            return call(self, *args, **kwargs)
        previous = mark.latest_call
        result = call(self, *args, **kwargs)
        if mark.latest_call is previous:
            raise CannotMarkError(
                f"{type(self).__name__} dropped the mark. Pass `watermarking_config=`{_AT_CREATION}"
                ", or call `model.generate`."
            )
        return result

    return watched


def _watch_creation(create: Method) -> Method:
    @functools.wraps(create)
    def created(self: Any, /, *args: Any, **kwargs: Any) -> None:
        mark = find_mark(kwargs)
        create(self, *args, **kwargs)
        if mark is not None and find_mark(_kept_options(self)) is None:
            if not (self._pipeline_calls_generate and self.model.can_generate()):
                raise _not_one_generation(self)
            raise CannotMarkError(
                f"{type(self).__name__} drops this option. Pass a Watermark, as "
                "`pipeline(..., watermarking_config=...)`."
            )

    return created


def _mark_for(pipeline: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BaseWatermark | None:
    # A pipeline of the user's own needn't declare that it generates.
    is_built_in = type(pipeline).__module__.startswith("transformers.")
    may_generate = pipeline._pipeline_calls_generate or not is_built_in
    return find_mark(
        {**dict(enumerate(args[1:])), **kwargs},
        _kept_options(pipeline),
        defaults_of(pipeline),
        defaults_of(pipeline.model) if may_generate else {},
    )


def _kept_options(pipeline: Any) -> dict[str, Any]:
    """What the pipeline was created with. It may hold one option for several steps."""
    names = "_postprocess_params", "_preprocess_params", "_generate_kwargs", "_forward_params"
    return {key: value for name in names for key, value in getattr(pipeline, name, {}).items()}


def _options_place(pipeline: Any) -> str:
    parameter = inspect.signature(pipeline._sanitize_parameters).parameters.get("generate_kwargs")
    if parameter and parameter.kind is not parameter.VAR_KEYWORD:
        return " in `generate_kwargs={...}`"
    with suppress(TypeError):
        if "do_sample" in pipeline._sanitize_parameters(do_sample=True)[1]:
            return ""
    return _AT_CREATION


def _not_one_generation(pipeline: Any) -> CannotMarkError:
    return CannotMarkError(
        f"{type(pipeline).__name__} doesn't run one marked `generate` for each batch of this "
        "model, so it can't carry the mark. If the model samples text, call `model.generate`."
    )
