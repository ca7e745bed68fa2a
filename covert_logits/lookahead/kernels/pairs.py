# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Listing the pairs of a step's branches, with their weights and keyed scores.

A branch has LANES lanes, four for each level. Level 0 holds its own pair. A *plan* is a
scratch array of each lane's key, bucket, weight and score.
"""

import triton
import triton.language as tl

from ...pick.kernels.contexts import load_recent, none_pending, push, unit_of, unused
from ...pick.kernels.layout import CHUNK
from ...pick.kernels.scores import pair_tails
from ...pick.kernels.shared import fold, shared
from .. import formulas, table

continuation_weight = shared(formulas.continuation_weight)
rotated = shared(formulas.rotated)
upper_tail = shared(formulas.upper_tail)
normal_score = shared(formulas.normal_score)

ALONE, ENDS_IN_LETTER = tl.constexpr(table.ALONE), tl.constexpr(table.ENDS_IN_LETTER)
AFTER_LETTER, WAYS = tl.constexpr(table.AFTER_LETTER), tl.constexpr(table.WAYS)
KEY, BUCKET, WEIGHT, SCORE, FIELDS = map(tl.constexpr, range(5))
OWN = tl.constexpr(0)


@triton.jit
def bucket_of(context, buckets):
    return ((context >> 32) & 0x7FFFFFFF).to(tl.int32) % buckets


@triton.jit
def tree_contexts(
    out, units, recents, used, slot, candidates, chances, tokens, width, depth, choices,
    TABLE_SIZE: tl.constexpr, WIDTHS: tl.constexpr, BRANCHES: tl.constexpr, LANES: tl.constexpr,
):  # fmt: skip
    """Write [BRANCHES, LANES // 4] contexts. Returns each candidate's share of its unit."""
    branch = tl.arange(0, BRANCHES)
    real = branch < width
    unit = unit_of(units, TABLE_SIZE, tl.load(candidates + branch, real, -1))
    chance = tl.load(chances + branch, real, 0.0)
    pooled = tl.sum(tl.where(unit[:, None] == unit[None, :], chance[:, None], 0.0), axis=0)
    recent, pending = load_recent(recents, slot, branch * 0), none_pending(branch * 0, LANES // 4)
    for level in range(depth + 1):
        following = tl.load(tokens + (branch * depth + level) * choices, real & (level < depth), -1)
        context = unused(used, recent, pending, WIDTHS)
        tl.store(out + branch * (LANES // 4) + level, context)
        recent, pending = push(recent, unit, unit), push(pending, context, unit)
        unit = unit_of(units, TABLE_SIZE, following)
    tl.debug_barrier()
    return chance / tl.maximum(pooled, 1e-30)


@triton.jit
def plan_branches(
    plan, tree, contexts, shares, count, depth, shrink, units, secrets, survival, worth,
    buckets, TABLE_SIZE: tl.constexpr, LANES: tl.constexpr,
    PATTERN_WORDS: tl.constexpr, SEAL_WORDS: tl.constexpr, NOISE_MASK: tl.constexpr,
):  # fmt: skip
    """`tree` and `contexts` are pointers and strides. Branch b has `depth - b * shrink` levels."""
    candidates, candidate_stride, tokens, chances, branch_stride, choices = tree
    for first in range(0, count * LANES, CHUNK):
        lane = first + tl.arange(0, CHUNK)
        branch, level, choice = lane // LANES, lane % LANES // 4, lane % 4
        real = (branch < count) & (level <= depth - branch * shrink)
        ahead, at = real & (level > 0) & (choice < choices), branch * branch_stride
        candidate = tl.load(candidates + branch * candidate_stride, real, -1)
        token = tl.load(tokens + at + (level - 1) * choices + choice, ahead, -1)
        token = tl.where(lane % LANES == OWN, candidate, token)
        before = tl.load(tokens + at + (level - 2) * choices, ahead & (level > 1), -1)
        before = tl.where(level == 1, candidate, before)
        chance = tl.load(chances + at + (level - 1) * choices + choice, ahead, 0.0)
        for earlier in tl.static_range(LANES // 4 - 2):
            chance *= tl.load(chances + at + earlier * choices, ahead & (earlier < level - 1), 1.0)
        share = tl.gather(shares, tl.minimum(branch, shares.shape[0] - 1), 0)
        weight = tl.where(level > 0, continuation_weight(chance) * share, 1.0)
        is_joined = _worth(worth, TABLE_SIZE, before, ENDS_IN_LETTER) != 0
        weight *= _worth(worth, TABLE_SIZE, token, tl.where(is_joined, AFTER_LETTER, ALONE))

        context = tl.load(contexts[0] + branch * contexts[1] + level * contexts[2], real, 0)
        unit = unit_of(units, TABLE_SIZE, token)
        weight = tl.where((unit != 0) & (context != 0) & (share > 0), weight, 0.0)
        tails = pair_tails(secrets, survival, context, unit, PATTERN_WORDS, SEAL_WORDS, NOISE_MASK)
        fields, inside = plan + lane * FIELDS, branch < count
        tl.store(fields + KEY, fold(context, unit.to(tl.int64)), inside)
        tl.store(fields + BUCKET, bucket_of(context, buckets), inside)
        tl.store(fields + WEIGHT, weight.to(tl.int32, bitcast=True), inside)
        score = normal_score(tails).to(tl.float32)
        tl.store(fields + SCORE, score.to(tl.int32, bitcast=True), inside)
    tl.debug_barrier()


@triton.jit
def _worth(worth, table_size, token, column):
    return tl.load(worth + tl.minimum(token, table_size - 1) * 3 + column, token >= 0, 0.0)
