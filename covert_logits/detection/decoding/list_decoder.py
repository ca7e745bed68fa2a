"""Successive-cancellation list decoding of a polar code with parity-frozen inputs.

A node's codeword is (left ^ right, right). Each of its bits is a parity of message bits, given by
a *column* mask, so a path is only its message so far: partial sums are recomputed, never stored.
Beliefs are tanh(llr / 2), positive for a zero bit, which makes both updates exact and cheap.
A vector holds one value of WIDTH paths, a *group*, so arrays are [group, row, WIDTH].

The steps are those of Tal and Vardy, "List decoding of polar codes" (2015): a check-node update
for a left child, a variable-node update for a right one, and a split and a pruning at each leaf.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ...arrays import Bits, Indices, Messages, Reals, Scores, Words
from ...compiled import kernel, subroutine
from ...errors import KeyFileError
from ...format import words
from ...vectors import (
    WIDTH,
    Vector,
    aligned,
    entry,
    lane_numbers,
    load,
    permuted,
    popcounts,
    put,
    repeated,
    store,
    to_floats,
    viewed,
    where,
)
from .pruning import prune

# Rows [2^level, 2^(level + 1)) hold a level's beliefs, as the bits of floats. A path's *lineage*
# follows: its two branches' shares, its message, and the path whose beliefs it reads at each level.
# Places in these arrays are flat indices.
Paths = NDArray[np.uint32]

_LEFT, _RIGHT, _LEAF = range(3)
_MESSAGE = 2  # its first row in the lineage
_CERTAIN = 1 - 2**-20


class ListDecoder:
    def __init__(self, generator: Bits) -> None:
        """`generator` holds [k, n] bits."""
        steps: list[tuple[int, int, int, int]] = []
        masks: list[Words] = []
        known = rows = 0

        def add(kind: int, level: int, columns: Words, new_bit: int = -1) -> None:
            nonlocal rows
            steps.append((kind, level, rows, new_bit))
            masks.append(columns)
            rows += len(columns)

        def visit(columns: Words, level: int) -> None:
            nonlocal known
            new = words.to_integer(np.bitwise_or.reduce(columns)) & ~known
            if new.bit_count() <= 1:
                add(_LEAF, level, columns, new.bit_length() - 1)
                known |= new
                return
            if level == 0:
                raise KeyFileError("The key's code is not a polar code.")
            right = columns[len(columns) // 2 :]
            left = columns[: len(right)] ^ right
            add(_LEFT, level - 1, left[:0])
            visit(left, level - 1)
            add(_RIGHT, level - 1, left)
            visit(right, level - 1)

        visit(words.from_bits(generator.T), generator.shape[1].bit_length() - 1)
        self._steps = np.array(steps)
        self._words = words.word_count(len(generator))
        # Two words are always read, without a loop.
        self._masks = np.pad(np.concatenate(masks), ((0, 0), (0, max(0, 2 - self._words))))

    def decode_each(self, llr: Reals, list_size: int) -> tuple[Messages, Scores]:
        """For `llr` [B, n]: messages [B, L, words] and the logs of their posterior shares [B, L].

        L is at most `list_size`. A shorter list is filled up with shares of 0.
        """
        (rows, n), width = llr.shape, self._masks.shape[1]
        beliefs = np.tanh(llr * np.float32(0.5), dtype=np.float32)
        messages = np.zeros((rows, list_size, width), np.uint32)
        log_shares = np.empty((rows, list_size))
        groups, lineage = -(-list_size // WIDTH), _MESSAGE + width + n.bit_length()
        size = groups * (2 * n + lineage)
        vectors = aligned((size + max(n, groups * lineage), WIDTH), np.uint32)
        paths, spare = vectors[:size].reshape(groups, -1, WIDTH), vectors[size:]
        kept = np.empty((2, list_size + WIDTH), np.uint32)  # branches, then their parents
        room = paths, spare, np.empty((groups, 2, WIDTH)), kept
        longest = _decode(beliefs, self._steps, self._masks, *room, messages, log_shares)
        return messages[:, :longest, : self._words].copy(), log_shares[:, :longest]


@subroutine
def _gather(
    paths: Paths, first: int, rows: int, names: Paths, at: int, out: Paths, to: int
) -> None:
    """Copy rows of the paths in names[at:]. Their numbers never fall, so they span few groups."""
    group, last = entry(names, at) // WIDTH, entry(names, at + WIDTH - 1) // WIDTH
    sources = load(names, at)
    while group <= last:
        start, reached = group * paths.shape[1] * WIDTH + first, sources >= group * WIDTH
        for row in range(rows):
            taken = permuted(load(paths, start + row * WIDTH), sources)
            store(out, to + row * WIDTH, where(reached, taken, load(out, to + row * WIDTH)))
        group += 1


@subroutine
def _signed(beliefs: Vector, paths: Paths, message: int, masks: Words, column: int) -> Vector:
    """Beliefs, negated where a path's message has odd parity under masks[column]."""
    first, word = column * masks.shape[1], 2
    bits = load(paths, message) & entry(masks, first)
    bits ^= load(paths, message + WIDTH) & entry(masks, first + 1)
    while word < masks.shape[1]:
        bits ^= load(paths, message + word * WIDTH) & entry(masks, first + word)
        word += 1
    return viewed(beliefs ^ (popcounts(bits) << 31), np.float32)


@subroutine
def _bounded(beliefs: Vector) -> Vector:
    beliefs = where(beliefs < _CERTAIN, beliefs, _CERTAIN)
    return viewed(where(beliefs > -_CERTAIN, beliefs, -_CERTAIN), np.uint32)


@subroutine
def _check_node_update(paths: Paths, child: int, size: int) -> None:
    """A left child's bit is the XOR of two of its parent's, so their beliefs multiply."""
    for j in range(size):
        upper = viewed(load(paths, child + (size + j) * WIDTH), np.float32)
        lower = viewed(load(paths, child + (2 * size + j) * WIDTH), np.float32)
        store(paths, child + j * WIDTH, viewed(upper * lower, np.uint32))


@subroutine
def _variable_node_update(
    paths: Paths, child: int, size: int, parent: Paths, message: int, masks: Words, column: int
) -> None:
    """With the left child's bits decided, both halves of the parent tell of the right child."""
    for j in range(size):
        x = _signed(load(parent, j * WIDTH), paths, message, masks, column + j)
        y = viewed(load(parent, (size + j) * WIDTH), np.float32)
        store(paths, child + j * WIDTH, _bounded((x + y) / (x * y + 1)))


@subroutine
def _weigh_branches(
    paths: Paths,
    leaf: int,
    size: int,
    message: int,
    masks: Words,
    column: int,
    new_bit: int,
    weights: Vector,
) -> tuple[Vector, Vector]:
    """The paths' weights after a leaf: with the new bit at 0, and at 1."""
    if_zero = if_one = weights
    word, bit = new_bit >> 5 if new_bit >= 0 else 0, 1 << (new_bit & 31)
    for j in range(size):
        signed = _signed(load(paths, leaf + j * WIDTH), paths, message, masks, column + j)
        agreement = to_floats(signed, np.float64)
        flip = 1 - 2 * ((entry(masks, (column + j) * masks.shape[1] + word) & bit) > 0)
        if_zero, if_one = if_zero * (agreement + 1), if_one * (agreement * flip + 1)
    return if_zero, if_one


@subroutine
def _split(
    paths: Paths, lineage: int, live: int, new_bit: int, spare: Paths, weights: Scores, kept: Words
) -> int:
    """The likeliest branches become the paths, each with its parent's lineage. Returns how many."""
    stride, rows = paths.shape[1] * WIDTH, paths.shape[1] - lineage // WIDTH
    found = prune(weights, live, kept.shape[1] - WIDTH, spare, kept)
    for i in range(2 * -(-live // WIDTH)):
        store(paths, (i >> 1) * stride + lineage + (i & 1) * WIDTH, load(spare, i * WIDTH))
    for group in range(-(-found // WIDTH)):
        store(kept, kept.shape[1] + group * WIDTH, load(kept, group * WIDTH) >> 1)
        _gather(
            paths, lineage, rows, kept, kept.shape[1] + group * WIDTH, spare, group * rows * WIDTH
        )
    for group in range(-(-found // WIDTH)):
        own, ones = group * stride + lineage, load(kept, group * WIDTH) & 1
        for row in range(rows):
            store(paths, own + row * WIDTH, load(spare, (group * rows + row) * WIDTH))
        word = own + (_MESSAGE + (new_bit >> 5)) * WIDTH
        store(paths, word, load(paths, word) | (ones << (new_bit & 31)))
        share = where(ones > 0, load(paths, own + WIDTH), load(paths, own))
        store(weights, 2 * group * WIDTH, to_floats(viewed(share, np.float32), np.float64))
    return found


@kernel
def _decode(
    channel: Reals,
    steps: Indices,
    masks: Words,
    paths: Paths,
    spare: Paths,
    weights: Scores,
    kept: Words,
    messages: Messages,
    log_shares: Scores,
) -> int:
    """`weights` [group, bit, WIDTH] are the paths' likelihoods. Returns the longest list's size."""
    n, width, list_size = channel.shape[1], masks.shape[1], log_shares.shape[1]
    stride, lineage, longest = paths.shape[1] * WIDTH, 2 * n * WIDTH, 0
    for row in range(len(channel)):
        for j in range(n):
            store(paths, (n + j) * WIDTH, _bounded(repeated(entry(channel, row * n + j))))
        for j in range(2 * n, paths.shape[1]):
            store(paths, j * WIDTH, 0)
        store(weights, 0, 1)
        live = 1
        for step in range(len(steps)):
            kind, level = entry(steps, 4 * step), entry(steps, 4 * step + 1)
            column, new_bit = entry(steps, 4 * step + 2), entry(steps, 4 * step + 3)
            size = 1 << level
            for group in range(-(-live // WIDTH)):
                node, weight = group * stride + size * WIDTH, 2 * group * WIDTH
                message = group * stride + lineage + _MESSAGE * WIDTH
                origin = message + (width + level) * WIDTH
                if kind == _LEFT:
                    _check_node_update(paths, node, size)
                elif kind == _RIGHT:
                    _gather(paths, 2 * size * WIDTH, 2 * size, paths, origin + WIDTH, spare, 0)
                    _variable_node_update(paths, node, size, spare, message, masks, column)
                else:
                    if_zero, if_one = _weigh_branches(
                        paths, node, size, message, masks, column, new_bit, load(weights, weight)
                    )
                    store(weights, weight, if_zero)
                    store(weights, weight + WIDTH, if_one)
                    continue
                store(paths, origin, lane_numbers() + group * WIDTH)
            if new_bit >= 0:  # a frozen leaf only reweighs the paths
                live = _split(paths, lineage, live, new_bit, spare, weights, kept)
        whole = 0.0
        for path in range(live):
            whole += entry(weights, path + (path & -WIDTH))
            first = path // WIDTH * stride + lineage + _MESSAGE * WIDTH + path % WIDTH
            for j in range(width):
                put(messages, (row * list_size + path) * width + j, entry(paths, first + j * WIDTH))
        for path in range(list_size):
            share = entry(weights, path + (path & -WIDTH)) / whole if path < live else 0.0
            put(log_shares, row * list_size + path, math.log(share))
        longest = live if live > longest else longest
    return longest
