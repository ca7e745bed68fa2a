"""Successive-cancellation list decoding of a polar code with parity-frozen inputs.

A node's codeword is (left ^ right, right). Each of its bits is a parity of message bits, given by
a *column* mask, so a path is only its message so far: partial sums are recomputed, never stored.
Beliefs are tanh(llr / 2), positive for a zero bit, which makes both updates exact and cheap.
Arrays have the path as their last axis, so that loops vectorise across the list.

The steps are those of Tal and Vardy, "List decoding of polar codes" (2015): a check-node update
for a left child, a variable-node update for a right one, and a split and a pruning at each leaf.
"""

import numpy as np
from numpy.typing import NDArray

from ...arrays import Bits, Indices, Messages, Scores, Weights, Words
from ...compiled import compiled, inlined
from ...errors import KeyFileError
from ...format import words
from ...format.prf import popcount

Beliefs = NDArray[np.float32]  # rows [2^level, 2^(level + 1)) belong to a level
PathIndices = NDArray[np.uint32]

_LEFT, _RIGHT, _LEAF = range(3)
_CERTAIN = np.float32(1 - 2**-20)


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
        self._masks = np.concatenate(masks)

    def decode(self, llr: Scores, list_size: int) -> tuple[Messages, Scores]:
        """Up to `list_size` messages [L, words] and their posterior shares [L], for `llr` [n]."""
        return _decode(llr, self._steps, self._masks, list_size)


@inlined
def _parities(messages: Messages, paths: int, masks: Words, row: int, out: Words) -> None:
    """Words whose bit counts have the parity of each path's message under masks[row]."""
    low = masks[row, 0]
    for path in range(paths):
        out[path] = messages[0, path] & low
    for word in range(1, masks.shape[1]):
        bits = masks[row, word]
        for path in range(paths if bits else 0):
            out[path] ^= messages[word, path] & bits


@inlined
def _signed(belief: np.float32, parity: np.uint32) -> np.float32:
    return -belief if popcount(parity) & 1 else belief


@inlined
def _bounded(belief: np.float32) -> np.float32:
    belief = _CERTAIN if belief > _CERTAIN else belief
    return -_CERTAIN if belief < -_CERTAIN else belief


@compiled
def _survivors(weights: Weights, list_size: int, kept: PathIndices) -> int:
    """Indices of the largest weights, by bisection on the floats' bit patterns."""
    order = weights.view(np.int32)
    low, high = np.int32(1), np.int32(0x3F800001)
    while len(order) > list_size and high - low > 1:
        middle = np.int32((low + high) >> 1)
        above = np.int32(0)
        for i in range(len(order)):
            above = np.int32(above + (order[i] >= middle))
        if above < list_size:
            high = middle
        else:
            low = middle
            if above == list_size:
                break
    count = 0
    for i in range(len(order)):
        kept[count] = i
        count += order[i] > low
    for i in range(len(order)):
        if order[i] == low and count < list_size:
            kept[count] = i
            count += 1
    return count


@inlined
def _check_node_update(beliefs: Beliefs, size: int, paths: int, product: Beliefs) -> None:
    """A left child's bit is the XOR of two of its parent's, so their beliefs multiply."""
    for j in range(size):
        for path in range(paths):
            product[path] = beliefs[2 * size + j, path] * beliefs[3 * size + j, path]
        for path in range(paths):
            beliefs[size + j, path] = product[path]


@inlined
def _variable_node_update(
    beliefs: Beliefs,
    origins: PathIndices,
    level: int,
    messages: Words,
    paths: int,
    masks: Words,
    first_mask: int,
    scratch: tuple[Words, Beliefs, Beliefs],
) -> None:
    """With the left child's bits decided, both halves of the parent tell of the right child."""
    size, (left_bits, upper, lower) = 1 << level, scratch
    for j in range(size):
        _parities(messages, paths, masks, first_mask + j, left_bits)
        if level + 2 == len(origins):  # all paths share the channel's beliefs
            for path in range(paths):
                upper[path], lower[path] = beliefs[2 * size + j, 0], beliefs[3 * size + j, 0]
        else:
            for path in range(paths):
                upper[path] = beliefs[2 * size + j, origins[level + 1, path]]
                lower[path] = beliefs[3 * size + j, origins[level + 1, path]]
        for path in range(paths):
            x, y = _signed(upper[path], left_bits[path]), lower[path]
            beliefs[size + j, path] = _bounded((x + y) / (np.float32(1) + x * y))


@inlined
def _weigh_branches(
    beliefs: Beliefs,
    size: int,
    messages: Words,
    paths: int,
    masks: Words,
    first_mask: int,
    new_bit: tuple[int, np.uint32],
    weights: Scores,
    bits: Words,
) -> None:
    """Weigh each path by a leaf: with the new bit (word, mask) at 0, then, `paths` on, at 1."""
    one, if_zero, if_one = np.float32(1), weights[:paths], weights[paths : 2 * paths]
    for path in range(paths):
        if_one[path] = if_zero[path]
    for j in range(size):
        _parities(messages, paths, masks, first_mask + j, bits)
        flip = -one if masks[first_mask + j, new_bit[0]] & new_bit[1] else one
        for path in range(paths):
            agreement = _signed(beliefs[size + j, path], bits[path])
            if_zero[path] *= one + agreement
            if_one[path] *= one + flip * agreement


@inlined
def _prune(
    weights: Scores, paths: int, rounded: Weights, kept: PathIndices, parents: PathIndices
) -> int:
    """Keep the likeliest of 2 * paths branches, as many as `parents` holds. Returns how many."""
    total = 0.0
    for i in range(2 * paths):
        weights[i] += 1e-300
        total += weights[i]
    for i in range(2 * paths):
        rounded[i] = weights[i] * (1 / total)
    count = _survivors(rounded[: 2 * paths], len(parents), kept)
    for path in range(count):
        weights[path] = rounded[kept[path]]
        parents[path] = kept[path] - paths if kept[path] >= paths else kept[path]
    return count


@compiled
def _inherit(rows: Words, parents: PathIndices, scratch: Words) -> None:
    for row in range(len(rows)):
        for path in range(len(parents)):
            scratch[path] = rows[row, parents[path]]
        for path in range(len(parents)):
            rows[row, path] = scratch[path]


@compiled
def _decode(llr: Scores, steps: Indices, masks: Words, list_size: int) -> tuple[Messages, Scores]:
    n, one = len(llr), np.float32(1)
    top = int(np.log2(n))
    beliefs = np.empty((2 * n, list_size), np.float32)
    origins = np.zeros((top + 1, list_size), np.uint32)  # the column that a path reads at a level
    for j in range(n):
        beliefs[n + j, 0] = _bounded(one - 2 * one / (one + np.exp(np.float32(llr[j]))))
    messages = np.zeros((masks.shape[1], list_size), np.uint32)
    weights, rounded = np.ones(2 * list_size), np.empty(2 * list_size, np.float32)
    kept, parents = np.empty(2 * list_size + 1, np.uint32), np.empty(list_size, np.uint32)
    scratch = np.empty(list_size, np.uint32)
    upper, lower = np.empty(list_size, np.float32), np.empty(list_size, np.float32)
    paths = 1
    for step in range(len(steps)):
        kind, level, first_mask, new_bit = steps[step]
        size = 1 << level
        if kind == _LEFT:
            _check_node_update(beliefs, size, paths, upper)
        elif kind == _RIGHT:
            room = scratch, upper, lower
            _variable_node_update(beliefs, origins, level, messages, paths, masks, first_mask, room)
        if kind != _LEAF:
            for path in range(paths):
                origins[level, path] = path
            continue

        word, bit = max(new_bit, 0) >> 5, np.uint32((new_bit >= 0) << (new_bit & 31))
        new = word, bit
        _weigh_branches(beliefs, size, messages, paths, masks, first_mask, new, weights, scratch)
        if new_bit < 0:  # a frozen leaf only reweighs the paths
            continue
        count = _prune(weights, paths, rounded, kept, parents)
        _inherit(messages, parents[:count], scratch)
        _inherit(origins[level + 1 : top], parents[:count], scratch)
        for path in range(count):
            messages[word, path] |= bit if kept[path] >= paths else np.uint32(0)
        paths = count
    shares = weights[:paths] + 1e-300
    return messages[:, :paths].T.copy(), shares / shares.sum()
