"""How this package uses numba."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba
from numba.extending import register_jitable

from . import arithmetic
from .code_cache import CodeCache

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "nsz"}, "no_cfunc_wrapper": True}

for _shared in (arithmetic.fold, arithmetic.filter_bits):
    register_jitable(forceinline=True)(_shared)


def inlined(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a helper in a hot loop, where a call would count references to each array."""
    return cast(Callable[_Arguments, _Result], numba.njit(inline="always")(function))


def compiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile on first use and cache on disk. Sums may be reordered; infinities keep working."""
    return _cached(function)


def kernel(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Like `compiled`, for code that makes and returns no array.

    It counts no references, so it compiles in about half the time.
    """
    return _cached(function, _nrt=False)


def subroutine(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """A part of a kernel, which Python can't call."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "forceinline": True}
    return cast(Callable[_Arguments, _Result], register_jitable(**_OPTIONS, **options)(function))


def _cached(
    function: Callable[_Arguments, _Result], **options: bool
) -> Callable[_Arguments, _Result]:
    dispatcher = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    # numba has no public way to replace its cache.
    dispatcher._cache = CodeCache(function.__code__.co_filename, function.__qualname__)
    return cast(Callable[_Arguments, _Result], dispatcher)
