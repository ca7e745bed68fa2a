"""What a wrapped method knows of the calls around it.

Calls nest: a pipeline calls a model's own `generate`, which calls transformers' loop. The outermost
holds the user's object, as transformers hands copies of it inwards.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from covert_logits import CannotMarkError
from covert_logits.pick.obstacles import Obstacle

from ..answers import Answer
from ..calls import Call
from ..processor import BaseWatermark

if TYPE_CHECKING:
    from .loop_processor import LoopProcessor
    from .whisper import Windows


@dataclass
class Scope:
    """One level of a marked call."""

    mark: BaseWatermark
    call: Call
    model: Any
    arguments: Mapping[Any, Any] = field(default_factory=dict)
    outer: "Scope | None" = None
    # For a pipeline: where it takes generation options, as the end of a sentence.
    options_place: Callable[[], str] | None = None
    # Whether this is `GenerationMixin.generate`, which samples from its processors' result as is.
    is_loop: bool = False
    processor: "LoopProcessor | None" = None
    windows: "Windows | None" = None
    # The answers of each marked call that this one has made.
    passes: list[list[Answer]] = field(default_factory=list)

    def outwards(self) -> Iterator["Scope"]:
        yield self
        if self.outer is not None:
            yield from self.outer.outwards()

    def refusal(self, obstacle: Obstacle) -> CannotMarkError:
        """An option helps only where the user's call takes it."""
        *_, outermost = self.outwards()
        place = outermost.options_place() if outermost.options_place else ""
        return obstacle._replace(fix=obstacle.fix + place).error()


class Unmarked(NamedTuple):
    """A call that leaves out, on purpose, the mark that this model would inherit."""

    model: Any


current: ContextVar[Scope | Unmarked | None] = ContextVar("covert_logits_scope", default=None)


@contextmanager
def entered(scope: Scope | Unmarked) -> Iterator[None]:
    token = current.set(scope)
    try:
        yield
    finally:
        current.reset(token)


def open_scope() -> Scope | None:
    """The marked call around this one, unless it is already drawing: then this is a callback."""
    scope = current.get()
    return scope if isinstance(scope, Scope) and scope.processor is None else None


def is_unmarked(model: Any) -> bool:
    scope = current.get()
    return isinstance(scope, Unmarked) and scope.model is model
