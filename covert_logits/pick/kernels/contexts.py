# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator, assignment"
"""Following a sequence's tokens. Short lists are tuples, which stay in each thread's registers."""

import triton
import triton.language as tl

from .layout import FILTER_WORDS, RECENT
from .shared import filter_bits, fold


@triton.jit
def unit_of(table, table_size, token):
    return tl.load(table + token, (token >= 0) & (token < table_size), 0).to(tl.uint32)


@triton.jit
def load_recent(recents, slot, zero):
    """Each unit takes the shape of `zero`."""
    recent = ()
    for i in tl.static_range(RECENT):
        recent = recent + (zero.to(tl.uint32) + tl.load(recents + slot * RECENT + i).to(tl.uint32),)
    return recent


@triton.jit
def none_pending(zero, COUNT: tl.constexpr):
    pending = (zero.to(tl.int64),)
    for _ in tl.static_range(1, COUNT):
        pending = pending + (zero.to(tl.int64),)
    return pending


@triton.jit
def push(older, newest, unit):
    """Put `newest` first and drop the last, unless `unit` is silent."""
    pushed = (tl.where(unit != 0, newest, older[0]),)
    for i in tl.static_range(1, len(older)):
        pushed = pushed + (tl.where(unit != 0, older[i - 1], older[i]),)
    return pushed


@triton.jit
def unused(used, recent, pending, WIDTHS: tl.constexpr):
    """The narrowest context that is neither in the filter `used` nor `pending`, or 0."""
    chosen = (recent[0] * 0).to(tl.int64)
    context = chosen + 1
    for i in tl.static_range(RECENT):
        if WIDTHS >> (i + 1):
            context = fold(context, recent[i].to(tl.int64))
            if (WIDTHS >> (i + 1)) & 1:
                bits = filter_bits(context)
                free = (tl.load(used + ((context >> 32) & (FILTER_WORDS - 1))) & bits) != bits
                for j in tl.static_range(len(pending)):
                    free = free & (pending[j] != context)
                chosen = tl.where((chosen == 0) & free, context, chosen)
    return chosen


@triton.jit
def commit(table, table_size, seen, recents, used, slot, tokens, count, WIDTHS: tl.constexpr):
    """Take in what is new of the slot's `count` tokens. Returns its recent units and its count."""
    recent, taken = load_recent(recents, slot, slot * 0), tl.load(seen + slot)
    if taken < count:
        while taken < count:
            unit = unit_of(table, table_size, tl.load(tokens + taken))
            context = tl.where(unit != 0, unused(used, recent, (slot * 0,), WIDTHS), 0)
            place = used + ((context >> 32) & (FILTER_WORDS - 1))
            word = tl.load(place) | filter_bits(context)
            tl.debug_barrier()  # all threads read the filter, and one writes it
            tl.store(place, word)
            tl.debug_barrier()
            recent = push(recent, unit, unit)
            taken += 1
        for i in tl.static_range(RECENT):
            tl.store(recents + slot * RECENT + i, recent[i].to(tl.int64))
        tl.store(seen + slot, taken)
    return recent, taken
