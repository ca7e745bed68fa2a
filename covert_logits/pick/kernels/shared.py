# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Compiling, for Triton, the definitions that numba compiles too."""

from types import FunctionType
from typing import Any

import triton
import triton.language as tl

from ... import arithmetic


@triton.jit
def exp(x):
    return tl.exp(x)


@triton.jit
def log(x):
    return tl.log(x)


@triton.jit
def sqrt(x):
    return tl.sqrt(x)


@triton.jit
def erf(x):
    return tl.erf(x)


_scope: dict[str, Any] = {"tl": tl, "Any": tl.tensor, "__name__": __name__}
_scope |= {"exp": exp, "log": log, "sqrt": sqrt, "erf": erf}


def shared(function: Any) -> Any:
    """The shared functions that it calls must have been compiled before."""
    for name in function.__code__.co_names:
        if isinstance(value := function.__globals__.get(name), int | float):
            _scope[name] = tl.constexpr(value)
    _scope[function.__name__] = triton.jit(FunctionType(function.__code__, _scope))
    return _scope[function.__name__]


quarter_round = shared(arithmetic.quarter_round)
double_round = shared(arithmetic.double_round)
count_ones = shared(arithmetic.count_ones)
fold = shared(arithmetic.fold)
filter_bits = shared(arithmetic.filter_bits)
