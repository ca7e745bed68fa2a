"""SIMD vectors for compiled code.

The hot loops are a few vectors long, too short for LLVM's own vectoriser, which also takes most of
the time to compile. A `Vector` has WIDTH lanes of one type. Operators work lane by lane, and a
scalar on their right takes the vector's type. Only `aligned` runs outside numba.
"""

import math
import operator
from collections.abc import Callable
from ctypes import addressof, c_char
from typing import NoReturn, TypeVar, overload

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped, unused-ignore]
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.datamodel import DataModelManager
from numba.core.types.misc import VarArg, unliteral
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global
from numba.extending import lower_builtin, models, register_model
from numpy.typing import NDArray


def _target_has(feature: str, levels: tuple[str, ...]) -> bool:
    """numba's variables may name another processor than this one."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    if features is None:
        features = get_host_cpu_features()
    return f"+{feature}" in features.split(",") or (not features and name in levels)


WIDTH = 16 if _target_has("avx512f", ("x86-64-v4",)) else 8
_HAS_PERMUTE = WIDTH == 16 or _target_has("avx2", ("x86-64-v3",))

Scalar = float | np.number
_Function = TypeVar("_Function", bound=Callable[..., object])
_Number = TypeVar("_Number", bound=np.number)
_INDEX = ir.IntType(32)


class Vector:
    """For the type checker."""

    def __add__(self, other: "Vector | Scalar") -> "Vector":
        _only_compiled()

    __sub__ = __mul__ = __truediv__ = __and__ = __or__ = __xor__ = __add__
    __lshift__ = __rshift__ = __lt__ = __gt__ = __ge__ = __add__


class _VectorType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc, unused-ignore]
    def __init__(self, manager: DataModelManager, vector: _VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, WIDTH))


class _Call:
    """One use of an operation, as its instructions are emitted."""

    def __init__(
        self,
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: list[ir.Value],
    ) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.types, self.result_type = signature.args, signature.return_type
        self.result = context.get_value_type(signature.return_type)

    def vector(self, index: int, dtype: types.Type) -> ir.Value:
        """An argument, repeated in every lane if it is a scalar."""
        if isinstance(self.types[index], _VectorType):
            return self.values[index]
        scalar = self.context.cast(self.builder, self.values[index], self.types[index], dtype)
        empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), None)
        first = self.builder.insert_element(empty, scalar, _INDEX(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(_INDEX, WIDTH)(None))

    def address(self) -> ir.Value:
        """Of the entry that the first two arguments name."""
        data = self.context.make_array(self.types[0])(
            self.context, self.builder, self.values[0]
        ).data
        index = self.context.cast(self.builder, self.values[1], self.types[1], types.intp)
        return self.builder.gep(data, [index])

    def vector_address(self) -> ir.Value:
        vector = self.context.get_value_type(_VectorType(self.types[0].dtype))
        return self.builder.bitcast(self.address(), vector.as_pointer())

    def intrinsic(self, name: str, *values: ir.Value) -> ir.Value:
        kind = ir.FunctionType(self.result, [value.type for value in values])
        name = name.format(f"v{WIDTH}{values[-1].type.element.intrinsic_name}")
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, values)


def _emitted(
    result: Callable[..., types.Type | None], emit: Callable[[_Call], ir.Value], *operands: type
) -> Callable[[_Function], _Function]:
    """Teach numba a function. `result` gives its type from its arguments', or None to decline."""

    def register(function: _Function) -> _Function:
        class Template(AbstractTemplate):  # type: ignore[misc, unused-ignore]
            key = function

            def generic(self, given: tuple[types.Type, ...], _: object) -> Signature | None:
                found = result(*given)
                return None if found is None else found(*given)

        infer_global(function, types.Function(Template))
        lower = lower_builtin(function, *(operands or [VarArg(types.Any)]))
        lower(lambda *parts: emit(_Call(*parts)))
        return function

    return register


def _lane_type(*given: types.Type) -> types.Type | None:
    """None unless there are vectors, and all of one type."""
    found = {one.dtype for one in given if isinstance(one, _VectorType)}
    return found.pop() if len(found) == 1 else None


def _same(*given: types.Type) -> types.Type | None:
    return (dtype := _lane_type(*given)) and _VectorType(dtype)


def _operator(name: str, for_integers: str | None, for_floats: str | None) -> None:
    compares = name in ("lt", "gt", "ge")

    def result(*given: types.Type) -> types.Type | None:
        if not (isinstance(given[0], _VectorType) and _same(*given)):
            return None
        return _VectorType(types.boolean) if compares else given[0]

    def emit(call: _Call) -> ir.Value:
        dtype = call.types[0].dtype
        pair, is_float = (call.vector(0, dtype), call.vector(1, dtype)), dtype in types.real_domain
        if not compares:
            return getattr(call.builder, str(for_floats if is_float else for_integers))(*pair)
        if is_float:
            return call.builder.fcmp_ordered(for_floats, *pair)
        kind = "signed" if dtype in types.signed_domain else "unsigned"
        return getattr(call.builder, f"icmp_{kind}")(for_integers, *pair)

    for spelling in (name,) if compares else (name, f"i{name}"):
        function = getattr(operator, f"__{spelling}__")
        _emitted(result, emit, _VectorType, types.Any)(function)


for _names in (
    ("add", "add", "fadd"), ("sub", "sub", "fsub"), ("mul", "mul", "fmul"),
    ("truediv", None, "fdiv"), ("and", "and_", None), ("or", "or_", None), ("xor", "xor", None),
    ("lshift", "shl", None), ("rshift", "lshr", None),
    ("lt", "<", "<"), ("gt", ">", ">"), ("ge", ">=", ">="),
):  # fmt: skip
    _operator(*_names)


def aligned(shape: tuple[int, ...], dtype: type[_Number]) -> NDArray[_Number]:
    """In Python: an empty array that starts on a cache line, so that no vector straddles two."""
    room = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, room.data, -addressof(c_char.from_buffer(room.data)) % 64)


def _only_compiled() -> NoReturn:
    raise TypeError("Vectors exist only in compiled code.")


def _of_entries(array: types.Array, *_: types.Type) -> types.Type | None:
    return _VectorType(array.dtype) if array.layout == "C" else None


@_emitted(_of_entries, lambda call: call.builder.load(call.vector_address(), align=1))
def load(array: NDArray[np.number], first: Scalar) -> Vector:
    """WIDTH entries of a contiguous array, counted as if it were flat. Nothing is checked."""
    _only_compiled()


@overload
def entry(array: NDArray[np.integer], index: Scalar) -> int: ...
@overload
def entry(array: NDArray[np.floating], index: Scalar) -> float: ...
@_emitted(
    lambda array, _: _of_entries(array) and array.dtype, lambda c: c.builder.load(c.address())
)
def entry(array: NDArray[np.number], index: Scalar) -> float:
    """One of them. numba's indexing would test for a negative index on each axis."""
    _only_compiled()


def _put(call: _Call) -> ir.Value:
    value = call.context.cast(call.builder, call.values[2], call.types[2], call.types[0].dtype)
    call.builder.store(value, call.address())
    return call.context.get_dummy_value()


@_emitted(lambda *given: _of_entries(*given) and types.none, _put)
def put(array: NDArray[np.number], index: Scalar, value: Scalar) -> None:
    _only_compiled()


def _store(call: _Call) -> ir.Value:
    call.builder.store(call.vector(2, call.types[0].dtype), call.vector_address(), align=1)
    return call.context.get_dummy_value()


@_emitted(lambda *given: _of_entries(*given) and types.none, _store)
def store(array: NDArray[np.number], first: Scalar, value: Vector | Scalar) -> None:
    _only_compiled()


@_emitted(lambda value: _VectorType(unliteral(value)), lambda c: c.vector(0, c.types[0]))
def repeated(value: Scalar) -> Vector:
    _only_compiled()


@_emitted(lambda: _VectorType(types.uint32), lambda call: call.result(list(range(WIDTH))))
def lane_numbers() -> Vector:
    _only_compiled()


def _where(call: _Call) -> ir.Value:
    dtype = call.result_type.dtype
    return call.builder.select(call.values[0], call.vector(1, dtype), call.vector(2, dtype))


@_emitted(lambda _, *choices: _same(*choices), _where)
def where(condition: Vector, chosen: Vector | Scalar, otherwise: Vector | Scalar) -> Vector:
    _only_compiled()


def _permuted(call: _Call) -> ir.Value:
    if _HAS_PERMUTE:
        name = "x86.avx512.permvar.si.512" if WIDTH == 16 else "x86.avx2.permd"
        return call.intrinsic(name, *call.values)
    builder, (source, indices), result = call.builder, call.values, call.result(None)
    indices = builder.and_(indices, indices.type([WIDTH - 1] * WIDTH))
    for lane in map(_INDEX, range(WIDTH)):
        taken = builder.extract_element(source, builder.extract_element(indices, lane))
        result = builder.insert_element(result, taken, lane)
    return result


@_emitted(lambda source, _: source, _permuted)
def permuted(source: Vector, indices: Vector) -> Vector:
    """Of 32-bit words. The indices count modulo WIDTH."""
    _only_compiled()


def _of_dtype(_: types.Type, dtype: "types.NumberClass[types.Type]") -> types.Type:
    return _VectorType(dtype.instance_type)


def _to_floats(call: _Call) -> ir.Value:
    source, builder = call.types[0].dtype, call.builder
    convert = {types.float32: builder.fpext, types.float64: builder.fptrunc}
    return convert.get(source, builder.sitofp)(call.values[0], call.result)


@_emitted(_of_dtype, _to_floats)
def to_floats(vector: Vector, dtype: type[np.floating]) -> Vector:
    """From the other precision, or from integers, which are taken as signed."""
    _only_compiled()


@_emitted(_of_dtype, lambda call: call.builder.bitcast(call.values[0], call.result))
def viewed(vector: Vector, dtype: type[np.number]) -> Vector:
    """The same bits."""
    _only_compiled()


@_emitted(_same, lambda call: call.intrinsic("ctpop.{}", call.values[0]))
def popcounts(vector: Vector) -> Vector:
    _only_compiled()


def _count(call: _Call) -> ir.Value:
    bits = call.builder.bitcast(call.values[0], ir.IntType(WIDTH))
    return call.builder.ctpop(call.builder.zext(bits, call.result))


@_emitted(lambda _: types.int64, _count)
def count(conditions: Vector) -> int:
    """Of the lanes that are true."""
    _only_compiled()


@_emitted(_lane_type, lambda c: c.intrinsic("vector.reduce.fadd.{}", c.result(-0.0), c.values[0]))
def total(floats: Vector) -> float:
    _only_compiled()


@_emitted(_lane_type, lambda call: call.intrinsic("vector.reduce.umin.{}", call.values[0]))
def least(words: Vector) -> int:
    _only_compiled()


@_emitted(_lane_type, lambda call: call.intrinsic("vector.reduce.umax.{}", call.values[0]))
def greatest(words: Vector) -> int:
    _only_compiled()
