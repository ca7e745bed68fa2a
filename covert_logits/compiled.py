"""How this package uses numba."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba
from numba.extending import register_jitable

from . import arithmetic
from .code_cache import CodeCache

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# numba widens integers at each operation; typed variables cut them back, so loops vectorise.
register_jitable(locals=dict.fromkeys("abcd", numba.uint32), forceinline=True)(
    arithmetic.quarter_round
)
for _shared in (arithmetic.double_round, arithmetic.fold, arithmetic.filter_bits):
    register_jitable(forceinline=True)(_shared)


def inlined(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a helper in a hot loop, where a call would count references to each array."""
    return cast(Callable[_Arguments, _Result], numba.njit(inline="always")(function))


def compiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile on first use and cache on disk. Sums may be reordered; infinities keep working."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc", "nsz"})(function)
    # numba has no public way to replace its cache.
    dispatcher._cache = CodeCache(function.__code__.co_filename, function.__qualname__)
    return cast(Callable[_Arguments, _Result], dispatcher)
