"""Find the mark among a call's arguments, under whatever name it was passed."""

from collections.abc import Iterator, Mapping
from typing import Any

from transformers import GenerationConfig

from covert_logits import CannotMarkError

from .own_loop import NOT_FOR_GENERATE, OwnLoopProcessor
from .processor import BaseWatermark

ONE_MARK = "A text carries one mark: pass one processor or one Watermark."


def find_mark(*layers: Mapping[Any, Any]) -> BaseWatermark | None:
    """The mark that a call asks for. `layers` are its arguments, then each set of defaults.

    As in transformers, the first `watermarking_config` wins, even if it is None or another kind.
    """
    settings: list[object] = []
    others: list[BaseWatermark] = []
    for layer in layers:
        items = list(_items(layer))
        settings += [value for name, value in items if name == "watermarking_config"]
        in_configs = (getattr(value, "watermarking_config", None) for _, value in items)
        settings += [setting for setting in in_configs if setting is not None]
        others = others or [
            value
            for name, value in items
            if name != "watermarking_config" and isinstance(value, BaseWatermark)
        ]
    marks = [mark for mark in (*others, *settings[:1]) if isinstance(mark, BaseWatermark)]
    if len(marks) > 1:
        raise CannotMarkError(ONE_MARK)
    return marks[0] if marks else None


def defaults_of(owner: Any) -> dict[str, Any]:
    """The defaults that a model or a pipeline has been given as attributes."""
    for holder in (owner, getattr(owner, "config", None)):
        if isinstance(getattr(holder, "__dict__", {}).get("watermarking_config"), BaseWatermark):
            raise CannotMarkError(
                "`generate` reads no mark from a model, a pipeline or `model.config`. Move it to "
                "their `generation_config.watermarking_config`."
            )
    return {"generation_config": getattr(owner, "generation_config", None)}


def _items(arguments: Mapping[Any, Any]) -> Iterator[tuple[object, Any]]:
    for name, value in arguments.items():
        if isinstance(value, dict):
            yield from _items(value)
        elif isinstance(value, list | tuple):
            for item in value:
                if isinstance(item, OwnLoopProcessor):
                    raise CannotMarkError(NOT_FOR_GENERATE)
                if isinstance(item, BaseWatermark):
                    yield name, item
        else:
            if isinstance(value, GenerationConfig):
                _require_right_name(value)
            yield name, value


def _require_right_name(config: GenerationConfig) -> None:
    """A config keeps any attribute, and `generate` ignores those that it doesn't know."""
    for name, value in vars(config).items():
        if isinstance(value, BaseWatermark) and name != "watermarking_config":
            raise CannotMarkError(f"A GenerationConfig takes `watermarking_config`, not `{name}`.")
