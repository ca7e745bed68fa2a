"""Refuse a mark at each way into continuous batching, which drops options that it doesn't know."""

import functools
from typing import Any

from transformers import ContinuousBatchingManager, GenerationMixin

from covert_logits import CannotMarkError

from ..arguments import defaults_of, find_mark
from ..checks import CONTINUOUS_BATCHING
from .overrides import Method, wrap_method, wrap_overrides
from .scope import is_unmarked


def install() -> None:
    for name in ("generate_batch", "init_continuous_batching"):
        wrap_overrides(GenerationMixin, name, _refuse_marks)
    for name in ("__init__", "add_request"):
        wrap_method(ContinuousBatchingManager, name, _refuse_marks)


def _refuse_marks(method: Method) -> Method:
    @functools.wraps(method)
    def guarded(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_manager = isinstance(self, ContinuousBatchingManager)
        model = getattr(self, "model", None) if is_manager else self
        defaults = {} if is_unmarked(model) else defaults_of(model)
        if find_mark({**dict(enumerate(args)), **kwargs}, defaults):
            raise CannotMarkError(CONTINUOUS_BATCHING)
        return method(self, *args, **kwargs)

    return guarded
