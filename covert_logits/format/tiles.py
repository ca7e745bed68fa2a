"""Tiles of ChaCha20 blocks, and the rounds on them, as instructions for the compiler.

A *tile* holds LANES blocks word by word: word `w` of lane `i` is `tile[w * LANES + i]`, and the
blocks' inputs follow in the same form. The rounds are emitted by running `double_round`.
"""

from collections.abc import Callable

from llvmlite import ir  # type: ignore[import-untyped, unused-ignore]
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing.templates import Signature
from numba.extending import intrinsic

from ..arithmetic import BLOCK_WORDS, SIGMA, double_round
from ..arrays import Words
from ..vectors import WIDTH

LANES = 64
TILE_WORDS = 2 * BLOCK_WORDS * LANES
# Where the inputs are. A pair's nonce is its context's two halves, and its unit.
KEY, COUNTER, NONCE = 20 * LANES, 28 * LANES, 29 * LANES
LANES_AT_ONCE = 2 * WIDTH  # one vector's four columns would leave the processor waiting
_WORDS = ir.VectorType(ir.IntType(32), LANES_AT_ONCE)


class _Word:
    """A word of every lane. An operator adds its instruction to the code."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value | int) -> None:
        self.builder = builder
        self.value = _WORDS([value] * LANES_AT_ONCE) if isinstance(value, int) else value

    @staticmethod
    def _emits(instruction: str) -> Callable[["_Word", "_Word | int"], "_Word"]:
        def emit(self: "_Word", other: "_Word | int") -> "_Word":
            other = _Word(self.builder, other) if isinstance(other, int) else other
            return _Word(self.builder, getattr(self.builder, instruction)(self.value, other.value))

        return emit

    __add__, __xor__, __or__ = _emits("add"), _emits("xor"), _emits("or_")
    __and__, __lshift__, __rshift__ = _emits("and_"), _emits("shl"), _emits("lshr")


def _emit_rounds(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> None:
    tile, lane = values
    data = context.make_array(signature.args[0])(context, builder, tile).data

    def place(row: int) -> ir.Value:
        index = builder.add(lane, lane.type(row * LANES))
        return builder.bitcast(builder.gep(data, [index]), _WORDS.as_pointer())

    def given(word: int) -> _Word:
        is_constant = word < len(SIGMA)
        return _Word(
            builder,
            SIGMA[word] if is_constant else builder.load(place(BLOCK_WORDS + word), align=4),
        )

    state = [cgutils.alloca_once_value(builder, given(word).value) for word in range(BLOCK_WORDS)]
    with cgutils.for_range(builder, lane.type(10)):
        mixed = double_round([_Word(builder, builder.load(slot)) for slot in state])
        for word, slot in zip(mixed, state, strict=True):
            builder.store(word.value, slot)
    for word, slot in enumerate(state):
        builder.store(builder.add(builder.load(slot), given(word).value), place(word), align=4)


def _emit_tile(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    data = cgutils.alloca_once(builder, ir.IntType(32), TILE_WORDS)
    data.align = 64
    array = context.make_array(signature.return_type)(context, builder)
    size, step = (context.get_constant(types.intp, value) for value in (TILE_WORDS, 4))
    context.populate_array(
        array, data=data, shape=[size], strides=[step], itemsize=step, meminfo=None
    )
    return array._getvalue()


def _run_rounds(typing_context: object, tile: types.Array, lane: types.Integer) -> object:
    return types.none(tile, types.intp), _emit_rounds


def _local_tile(typing_context: object) -> object:
    return types.uint32[::1](), _emit_tile


# Fills LANES_AT_ONCE blocks of a tile from their inputs, from the given lane on.
run_rounds: Callable[[Words, int], None] = intrinsic(_run_rounds)
# A tile on the stack, which lasts until the calling function returns.
local_tile: Callable[[], Words] = intrinsic(_local_tile)
