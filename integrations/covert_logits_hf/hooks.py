"""All that touches transformers' private names.

A user's processor runs before the warpers and is told nothing about the call. So two methods of
`GenerationMixin` are wrapped, and both pass straight through for calls without a mark:
`_get_logits_processor` checks the settings and puts a fresh `BatchProcessor` last, and `generate`
hands the output to the receipts and refuses any that the mark never saw.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from transformers import GenerationMixin, LogitsProcessorList

from covert_logits import CannotMarkError

from .batch import BatchProcessor
from .checks import CONTINUOUS_BATCHING, require_sampling, require_vocabulary
from .processor import BaseWatermark
from .sampling import Sampling


@dataclass
class _Generation:
    assistant_model: Any
    batches: list[BatchProcessor] = field(default_factory=list)


_current: ContextVar[_Generation] = ContextVar("covert_logits_generation")


def install() -> None:
    GenerationMixin.generate = _watch(GenerationMixin.generate)
    GenerationMixin._get_logits_processor = _put_last(GenerationMixin._get_logits_processor)


def _watermarks(processors: Any, *configs: Any) -> list[BaseWatermark]:
    return [item for item in (*(processors or ()), *configs) if isinstance(item, BaseWatermark)]


def _watch(generate: Callable[..., Any]) -> Callable[..., Any]:
    positional = list(inspect.signature(generate).parameters)[1:]

    @functools.wraps(generate)
    def watched(model: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(positional, args, strict=False)) | kwargs
        config = given.get("generation_config")
        inherited = getattr(config, "watermarking_config", None) or getattr(
            model.generation_config, "watermarking_config", None
        )
        watermark = given.get("watermarking_config", inherited)
        drafting = getattr(config, "is_assistant", False)
        if drafting or not _watermarks(given.get("logits_processor"), watermark):
            return generate(model, *args, **kwargs)
        if given.get("cache_implementation") == "paged":
            raise CannotMarkError(CONTINUOUS_BATCHING)
        generation = _Generation(given.get("assistant_model"))
        token, sequences = _current.set(generation), None
        try:
            output = generate(model, *args, **kwargs)
            sequences = getattr(output, "sequences", output)
        finally:
            _current.reset(token)
            for batch in generation.batches:
                batch.finish(sequences)
        if not any(batch.marks for batch in generation.batches):
            raise CannotMarkError("This decoding method skipped the mark; use plain sampling.")
        return output

    return watched


def _put_last(build: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(build)

    @functools.wraps(build)
    def built(model: Any, *args: Any, **kwargs: Any) -> Any:
        given = signature.bind(model, *args, **kwargs)
        config = given.arguments["generation_config"]
        custom = given.arguments.get("logits_processor") or ()
        watermarks = _watermarks(custom, config.watermarking_config)
        if not watermarks and not (
            config.is_assistant and any(isinstance(p, BatchProcessor) for p in custom)
        ):
            return build(model, *args, **kwargs)
        if isinstance(config.watermarking_config, BaseWatermark):
            given.arguments["generation_config"] = copy.copy(config)
            given.arguments["generation_config"].watermarking_config = None
        others = (p for p in custom if not isinstance(p, BaseWatermark | BatchProcessor))
        given.arguments["logits_processor"] = LogitsProcessorList(others)
        processors = build(*given.args, **given.kwargs)
        if not config.is_assistant:  # drafts need no mark: only those equal to the pick survive
            processors.append(_new_batch(model, watermarks, config, given.arguments))
        return processors

    return built


def _new_batch(
    model: Any, watermarks: list[BaseWatermark], config: Any, given: dict[str, Any]
) -> BatchProcessor:
    if len(watermarks) > 1:
        raise CannotMarkError("A text carries one mark: pass one processor or one Watermark.")
    if given.get("input_ids_seq_length") is None:
        raise CannotMarkError(CONTINUOUS_BATCHING)
    (watermark,) = watermarks
    require_sampling(config)
    require_vocabulary(model, watermark.key.vocabulary)
    generation, lookahead = _current.get(None), None
    if generation is None:
        raise CannotMarkError(
            "This `generate` isn't transformers' own, or was looked up before covert_logits_hf "
            "was imported. Import that first, and call `model.generate`."
        )
    assisted = config.get_generation_mode(generation.assistant_model) == "assisted_generation"
    if watermark.lookahead is not None:
        if assisted:
            raise CannotMarkError("Lookahead can't be combined with assisted generation; drop one.")
        lookahead = watermark.lookahead.begin(model, watermark.key, Sampling.of(config))
    ends = config._eos_token_tensor
    batch = watermark.new_batch(
        copies=config.num_return_sequences or 1,
        prompt_length=given["input_ids_seq_length"],
        end_tokens=[] if ends is None else ends.tolist(),
        rewinds=assisted,
        lookahead=lookahead,
    )
    generation.batches.append(batch)
    return batch
