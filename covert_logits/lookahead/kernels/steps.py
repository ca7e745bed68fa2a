# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""The kernels that follow `pick.kernels.steps.survey` when looking ahead."""

import triton
import triton.language as tl

from ...pick.kernels.draws import row_of
from ...pick.kernels.layout import (
    CONTEXT,
    DRAFT,
    DRAWS,
    FILTER_WORDS,
    NOTES,
    OWNER,
    PATTERN,
    RIVALS,
    TOKENS,
)
from ...pick.kernels.race import decide, load_entries
from ...pick.kernels.shared import fold
from ...pick.kernels.steps import draw_row, kernel, rows_of, write_picks
from .. import weights
from .pairs import (
    BUCKET,
    FIELDS,
    KEY,
    OWN,
    SCORE,
    WAYS,
    WEIGHT,
    bucket_of,
    plan_branches,
    rotated,
    tree_contexts,
    upper_tail,
)

CHOICES = tl.constexpr(weights.DRAFT_CHOICES)


@triton.jit
def _real(pointer):
    return tl.load(pointer).to(tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def _own(lanes):
    return tl.sum(tl.where(tl.arange(0, lanes.shape[0]) == OWN, lanes, 0.0))


@triton.jit
def _rotate(plan, keys, scores, LANES: tl.constexpr):
    """Like `cpu._rotate`, for the branch whose plan this is."""
    lane, way = tl.arange(0, LANES), tl.arange(0, WAYS)
    fields = plan + lane * FIELDS
    key, bucket = tl.load(fields + KEY), tl.load(fields + BUCKET).to(tl.int32)
    weight, keyed = _real(fields + WEIGHT), _real(fields + SCORE)
    if (_real(plan + OWN * FIELDS + WEIGHT) > 0) & (tl.max(tl.where(lane == OWN, 0.0, weight)) > 0):
        ways = bucket[:, None] * WAYS + way[None, :]
        stored, held = tl.load(keys + ways), tl.load(scores + ways)
        earlier = lane[None, :] < lane[:, None]
        twins = tl.where(key[:, None] == key[None, :], weight[None, :], 0.0)
        is_first = (weight > 0) & (tl.sum(tl.where(earlier, twins, 0.0), axis=1) == 0)
        # Ways fill up in order, so the first that fits is the pair's own, or else the first free.
        hit = stored == key[:, None]
        place = tl.min(tl.where(hit | (stored == 0), 2 * way[None, :] + ~hit, 2 * WAYS + 1), axis=1)
        is_new = place % 2 == 1
        queued = earlier & (bucket[:, None] == bucket[None, :]) & (is_first & is_new)[None, :]
        place = place // 2 + tl.where(is_new, tl.sum(queued.to(tl.int32), axis=1), 0)
        kept = is_first & (place < WAYS)
        score = tl.where(is_new, keyed, tl.sum(tl.where(hit, held, 0.0), axis=1))
        weight = tl.where(kept, tl.sum(twins, axis=1), 0.0)
        if _own(weight) > 0:
            weight /= tl.sqrt(tl.sum(weight * weight))
            z = tl.sum(weight * score)
            score = tl.where(lane == OWN, z, rotated(score, weight, _own(score), _own(weight), z))
        tl.debug_barrier()
        tl.store(keys + bucket * WAYS + place, key, kept)
        tl.store(scores + bucket * WAYS + place, score, kept)
        tl.debug_barrier()


@triton.jit
def _held_tails(held, units, tails):
    context, keys, scores = held
    hit = keys[:, None] == fold(context, units.to(tl.int64))[None, :]
    score = tl.max(tl.where(hit, scores[:, None], -1e9), axis=0)
    return tl.where(score > -1e9, upper_tail(score.to(tl.float64)), tails)


@triton.jit
def _decide(work, notes, keys, scores, buckets):
    context = tl.load(notes + CONTEXT)
    ways = bucket_of(context, buckets) * WAYS + tl.arange(0, WAYS)
    return decide(work, notes, _held_tails, (context, tl.load(keys + ways), tl.load(scores + ways)))


@kernel
def pick_in_tree(
    logits, stride, vocab_size, notes, work, units, secrets, survival, always_picks,
    recents, filters, keys, scores, worth, buckets, plans,
    candidates, candidate_chances, tokens, chances, width, depth, choices, out, counts, keeps,
    TABLE_SIZE: tl.constexpr, VECTOR: tl.constexpr, LEVELS: tl.constexpr, WORK: tl.constexpr,
    PATTERN_WORDS: tl.constexpr, SEAL_WORDS: tl.constexpr, NOISE_MASK: tl.constexpr,
    WIDTHS: tl.constexpr, BRANCHES: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    notes, work = notes + row * NOTES, work + row * WORK
    slot, token = tl.load(notes + OWNER), row * 0 - 1
    if slot >= 0:
        values, size = row_of(logits, stride, vocab_size, row, VECTOR)
        draw_row(
            values, size, notes, work, slot, units, secrets, survival, always_picks,
            TABLE_SIZE, LEVELS, PATTERN_WORDS, SEAL_WORDS, NOISE_MASK,
        )  # fmt: skip
        keys, scores = keys + slot * buckets * WAYS, scores + slot * buckets * WAYS
        if tl.load(notes + RIVALS) > 0:
            plan, branch_size = plans + row * BRANCHES * LANES * (FIELDS + 1), depth * choices
            contexts = plan + BRANCHES * LANES * FIELDS
            first, own = row * width, row * width * branch_size
            shares = tree_contexts(
                contexts, units, recents, filters + slot * FILTER_WORDS, slot, candidates + first,
                candidate_chances + first, tokens + own, width, depth, choices,
                TABLE_SIZE, WIDTHS, BRANCHES, LANES,
            )  # fmt: skip
            count = tl.max(tl.where(shares > 0, tl.arange(0, BRANCHES) + 1, 0))
            plan_branches(
                plan, (candidates + first, 1, tokens + own, chances + own, branch_size, choices),
                (contexts, LANES // 4, 1), shares, count, depth, 0,
                units, secrets + slot * (PATTERN + PATTERN_WORDS), survival, worth, buckets,
                TABLE_SIZE, LANES, PATTERN_WORDS, SEAL_WORDS, NOISE_MASK,
            )  # fmt: skip
            for branch in range(count):
                _rotate(plan + branch * LANES * FIELDS, keys, scores, LANES)
        token = _decide(work, notes, keys, scores, buckets)
    tl.store(out + row, token, (slot >= 0) | (keeps == 0))
    tl.store(counts + row, slot >= 0, (slot >= 0) | (keeps == 0))


@kernel
def list_choices(
    logits, stride, vocab_size, notes, work, units, secrets, survival, always_picks,
    tokens, chances,
    TABLE_SIZE: tl.constexpr, VECTOR: tl.constexpr, LEVELS: tl.constexpr, WORK: tl.constexpr,
    PATTERN_WORDS: tl.constexpr, SEAL_WORDS: tl.constexpr, NOISE_MASK: tl.constexpr,
):  # fmt: skip
    """Draw each row, and write what `cpu._list_choices` does."""
    row = tl.program_id(0).to(tl.int64)
    notes, work = notes + row * NOTES, work + row * WORK
    slot, entries = tl.load(notes + OWNER), tl.arange(0, DRAWS)
    if slot >= 0:
        values, size = row_of(logits, stride, vocab_size, row, VECTOR)
        count = draw_row(
            values, size, notes, work, slot, units, secrets, survival, always_picks,
            TABLE_SIZE, LEVELS, PATTERN_WORDS, SEAL_WORDS, NOISE_MASK,
        )  # fmt: skip
        ids = tl.load(work + TOKENS + entries).to(tl.int64)
        drawn = load_entries(work, entries, count)[1].to(tl.int64)
        # One maximum finds the most draws and, of equals, the lowest id.
        ranked = tl.where(drawn > 0, (drawn << 32) | (0x7FFFFFFF - ids), 0)
        best = tl.max(tl.where(ids == tl.load(notes + DRAFT), ranked, 0))
        for place in tl.static_range(CHOICES):
            if place > 0:
                ranked = tl.where(ranked == best, 0, ranked)
                best = tl.max(ranked)
            token = tl.where(best > 0, 0x7FFFFFFF - (best & 0x7FFFFFFF), -1)
            tl.store(tokens + row * CHOICES + place, token)
            tl.store(chances + row * CHOICES + place, (best >> 32).to(tl.float32) / DRAWS)


@kernel
def pick_along_drafts(
    notes, work, starts, units, secrets, survival, keys, scores, worth, buckets, plans,
    tokens, chances, out, counts, keeps,
    TABLE_SIZE: tl.constexpr, WORK: tl.constexpr,
    PATTERN_WORDS: tl.constexpr, SEAL_WORDS: tl.constexpr, NOISE_MASK: tl.constexpr,
    MOST_DRAFTS: tl.constexpr, BRANCHES: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """A program for each sequence. Row i's draft is a candidate, and the later rows its branch."""
    first, rows = rows_of(starts, tl.program_id(0))
    notes, work = notes + first * NOTES, work + first * WORK
    slot, count = tl.load(notes + OWNER, rows > 0, -1), rows * 0
    picks = tl.zeros((BRANCHES,), tl.int64)
    if slot >= 0:
        keys, scores = keys + slot * buckets * WAYS, scores + slot * buckets * WAYS
        tokens, chances = tokens + first * CHOICES, chances + first * CHOICES
        plan = plans + tl.program_id(0).to(tl.int64) * BRANCHES * LANES * FIELDS
        if MOST_DRAFTS > 0:
            tree = tokens, CHOICES, tokens + CHOICES, chances + CHOICES, CHOICES, CHOICES
            plan_branches(
                plan, tree, (notes + CONTEXT, NOTES, NOTES), tl.full((BRANCHES,), 1.0, tl.float32),
                rows - 1, rows - 1, 1, units, secrets + slot * (PATTERN + PATTERN_WORDS), survival,
                worth, buckets, TABLE_SIZE, LANES, PATTERN_WORDS, SEAL_WORDS, NOISE_MASK,
            )  # fmt: skip
        goes_on = rows > 0
        while goes_on:
            own = notes + count * NOTES
            if MOST_DRAFTS > 0 and (count < rows - 1) & (tl.load(own + RIVALS) > 0):
                _rotate(plan + count * LANES * FIELDS, keys, scores, LANES)
            token = _decide(work + count * WORK, own, keys, scores, buckets)
            picks = tl.where(tl.arange(0, BRANCHES) == count, token, picks)
            goes_on = (token >= 0) & (token == tl.load(own + DRAFT))
            count += 1
    write_picks(out, counts, keeps, picks, count, MOST_DRAFTS)
