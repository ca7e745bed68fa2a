"""Wrap a method in every class that has it, including those that are defined later."""

import inspect
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

Method = Callable[..., Any]
Wrap = Callable[[Method], Method]

_wrappers: WeakSet[Method] = WeakSet()


def is_wrapped(method: Method) -> bool:
    return method in _wrappers


def wrap_method(owner: type, name: str, wrap: Wrap) -> None:
    method = vars(owner).get(name)
    if inspect.isfunction(method) and not is_wrapped(method):
        setattr(owner, name, wrapper := wrap(method))
        _wrappers.add(wrapper)


def wrap_overrides(base: Any, name: str, wrap: Wrap) -> None:
    """transformers imports a model's class on first use, and remote code later still."""

    def wrap_in(cls: type) -> None:
        for owner in cls.__mro__:  # a mixin needn't derive from `base`
            wrap_method(owner, name, wrap)

    def init_subclass(cls: Any, /, **options: Any) -> None:
        if previous is None:
            super(base, cls).__init_subclass__(**options)
        else:
            previous.__func__(cls, **options)
        wrap_in(cls)

    previous = vars(base).get("__init_subclass__")
    base.__init_subclass__ = classmethod(init_subclass)
    existing = [base]
    while existing:
        wrap_in(cls := existing.pop())
        existing += cls.__subclasses__()
