# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""The kernels that are launched. No length, stride or address makes one compile again."""

import inspect

import triton
import triton.language as tl

from .contexts import commit, none_pending, push, unit_of, unused
from .draws import draw, largest, row_of, sum_tile, tile_masses
from .layout import (
    CONTEXT,
    DRAFT,
    DRAWS,
    FILTER_WORDS,
    FOR_STEP,
    MARKED,
    NOTES,
    OWNER,
    PATTERN,
    PICK,
    PLAIN,
    PRIVATE_KEY,
    RECENT,
    RIVALS,
    SECRETS,
    SLOT,
    STEP,
    TIE_BREAK,
    TILE,
)
from .race import decide, list_distinct, score
from .scores import block


def kernel(function):
    """Triton would compile anew for an argument that is 1, or a multiple of 16."""
    parameters = inspect.signature(function).parameters
    plain = [name for name, given in parameters.items() if given.annotation is given.empty]
    return triton.jit(function, do_not_specialize=plain, do_not_specialize_on_alignment=plain)


@kernel
def start(
    staged, secrets, marked, seen, recents, filters, used_at_start, slots,
    WORDS: tl.constexpr, ROOM: tl.constexpr,
):  # fmt: skip
    row, part = staged + tl.program_id(0) * (SECRETS + WORDS), tl.program_id(1)
    slot, words = tl.load(row + SLOT).to(tl.int64), part * TILE + tl.arange(0, TILE)
    tl.store(filters + slot * FILTER_WORDS + words, tl.load(used_at_start + words))
    if part == 0:
        word = tl.arange(0, ROOM)
        tl.store(
            secrets + slot * WORDS + word, tl.load(row + SECRETS + word, word < WORDS), word < WORDS
        )
        tl.store(marked + slot, tl.load(row + MARKED))
        tl.store(seen + slot, 0)
        tl.store(recents + slot * RECENT + tl.arange(0, RECENT), 0)
        tl.store(slots + tl.program_id(0), slot)


@triton.jit
def rows_of(starts, sequence):
    """A sequence's first row of logits, and how many it has."""
    first, count = sequence.to(tl.int64), sequence * 0 + 1
    if starts is not None:
        first = tl.load(starts + sequence).to(tl.int64)
        count = (tl.load(starts + sequence + 1) - first).to(tl.int32)
    return first, count


@kernel
def survey(
    logits, stride, vocab_size, notes, work, sequences, slots, starts, drafts,
    tokens, tokens_stride, length, begin, end, table, marked, seen, recents, filters,
    TABLE_SIZE: tl.constexpr, WIDTHS: tl.constexpr, MOST_DRAFTS: tl.constexpr,
    VECTOR: tl.constexpr, LEVELS: tl.constexpr, WORK: tl.constexpr,
):  # fmt: skip
    """The first programs each follow one sequence's history, while the rest sum the logits."""
    program = tl.program_id(0)
    if program < sequences:
        slot = tl.load(slots + program).to(tl.int64)
        first, count = rows_of(starts, program)
        if tl.load(marked + slot, slot >= 0, 0) != 0:
            used, skipped = filters + slot * FILTER_WORDS, tl.load(begin + slot)
            known = tl.minimum(tl.load(end + slot), length) - skipped
            own = tokens + slot * tokens_stride + skipped
            recent, step = commit(table, TABLE_SIZE, seen, recents, used, slot, own, known, WIDTHS)
            pending = none_pending(slot * 0, MOST_DRAFTS)
            for i in range(count):
                context, draft = unused(used, recent, pending, WIDTHS), slot * 0 - 1
                if drafts is not None:
                    draft = tl.load(drafts + first + i + 1, i + 1 < count, -1).to(tl.int64)
                    unit = unit_of(table, TABLE_SIZE, draft)
                    recent, pending = push(recent, unit, unit), push(pending, context, unit)
                tl.store(notes + (first + i) * NOTES + OWNER, slot)
                tl.store(notes + (first + i) * NOTES + CONTEXT, context)
                tl.store(notes + (first + i) * NOTES + STEP, step + i)
                tl.store(notes + (first + i) * NOTES + DRAFT, draft)
        else:
            for i in range(count):
                tl.store(notes + (first + i) * NOTES + OWNER, -1)
    else:
        tiles = tl.cdiv(vocab_size * VECTOR, TILE)
        row, tile = (program - sequences) // tiles, (program - sequences) % tiles
        values, size = row_of(logits, stride, vocab_size, row, VECTOR)
        sum_tile(values, size, tile, work + row.to(tl.int64) * WORK, LEVELS)


@triton.jit
def draw_row(
    logits, vocab_size, notes, work, slot, table, secrets, survival, always_picks,
    TABLE_SIZE: tl.constexpr, LEVELS: tl.constexpr,
    PATTERN_WORDS: tl.constexpr, SEAL_WORDS: tl.constexpr, NOISE_MASK: tl.constexpr,
):  # fmt: skip
    """Like `cpu.draw_row`. Returns the number of distinct tokens."""
    context, step = tl.load(notes + CONTEXT), tl.load(notes + STEP)
    tops, masses = tile_masses(work, vocab_size, LEVELS)
    secrets += slot * (PATTERN + PATTERN_WORDS)
    private = block(secrets + PRIVATE_KEY, FOR_STEP, step, step * 0)
    count = (slot * 0).to(tl.int32)
    rivals, plain = count, count - 1
    if tl.sum(masses) > 0:
        offset = private[0].to(tl.float64) / 4294967296.0
        tokens = draw(logits, vocab_size, work, masses, offset, LEVELS)
        count = list_distinct(work, tokens, unit_of(table, TABLE_SIZE, tokens))
        plain = tl.sum(tl.where(tl.arange(0, DRAWS) == private[1] % DRAWS, tokens, 0))
        keyed = (unit_of(table, TABLE_SIZE, plain) != 0) & (context != 0) & (count > 1)
        rivals = tl.where(keyed, count, 0)
        score(work, rivals, secrets, survival, context, PATTERN_WORDS, SEAL_WORDS, NOISE_MASK)
    elif always_picks != 0:
        plain = largest(logits, vocab_size, tops)
    tl.store(notes + RIVALS, rivals)
    tl.store(notes + PLAIN, plain)
    tl.store(notes + TIE_BREAK, private[2])
    tl.debug_barrier()
    return count


@kernel
def pick(
    logits, stride, vocab_size, notes, work, table, secrets, survival, always_picks,
    out, counts, keeps,
    TABLE_SIZE: tl.constexpr, VECTOR: tl.constexpr, LEVELS: tl.constexpr, WORK: tl.constexpr,
    PATTERN_WORDS: tl.constexpr, SEAL_WORDS: tl.constexpr, NOISE_MASK: tl.constexpr,
):  # fmt: skip
    """A program for each row. With drafts there is no `out`, and `accept` follows."""
    row = tl.program_id(0).to(tl.int64)
    notes, work = notes + row * NOTES, work + row * WORK
    slot, token = tl.load(notes + OWNER), row * 0 - 1
    if slot >= 0:
        values, size = row_of(logits, stride, vocab_size, row, VECTOR)
        draw_row(
            values, size, notes, work, slot, table, secrets, survival, always_picks,
            TABLE_SIZE, LEVELS, PATTERN_WORDS, SEAL_WORDS, NOISE_MASK,
        )  # fmt: skip
        token = decide(work, notes, None, None)
    if out is None:
        tl.store(notes + PICK, token)
    else:
        tl.store(out + row, token, (slot >= 0) | (keeps == 0))
        tl.store(counts + row, slot >= 0, (slot >= 0) | (keeps == 0))


@triton.jit
def write_picks(out, counts, keeps, picks, count, MOST_DRAFTS: tl.constexpr):
    """The first `count` of this program's `picks`; a `count` of 0 stands for unmarked."""
    sequence, places = tl.program_id(0), tl.arange(0, picks.shape[0])
    written = (count > 0) | (keeps == 0)
    at = out + sequence * (MOST_DRAFTS + 1) + places
    tl.store(at, tl.where(places < count, picks, -1), (places <= MOST_DRAFTS) & written)
    tl.store(counts + sequence, count, written)


@kernel
def accept(notes, starts, out, counts, keeps, MOST_DRAFTS: tl.constexpr, ROOM: tl.constexpr):
    first, count = rows_of(starts, tl.program_id(0))
    places = tl.arange(0, ROOM)
    own, inside = notes + (first + places) * NOTES, places < count
    picks = tl.load(own + PICK, inside, -1)
    last = tl.min(tl.where((picks != tl.load(own + DRAFT, inside, 0)) | (picks < 0), places, ROOM))
    is_marked = tl.load(notes + first * NOTES + OWNER, count > 0, -1) >= 0
    write_picks(out, counts, keeps, picks, tl.where(is_marked, last + 1, 0), MOST_DRAFTS)


@kernel
def force(logits, picked, out, vocab_size, rest):
    row = tl.program_id(0).to(tl.int64)
    token = tl.program_id(1) * TILE + tl.arange(0, TILE)
    chosen, at = tl.load(picked + row), row * vocab_size + token
    kept = tl.load(logits + at, (token < vocab_size) & (chosen < 0), rest)
    tl.store(out + at, tl.where(token == chosen, 0.0, kept), token < vocab_size)
