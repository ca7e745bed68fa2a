"""Successive-cancellation list decoding of a polar code with parity-frozen inputs.

A node's codeword is (left ^ right, right). Each of its bits is a parity of message bits, given by
a *column* mask, so a path is only its message so far: partial sums are recomputed, never stored.
Beliefs are tanh(llr / 2), positive for a zero bit, which makes both updates exact and cheap.
Arrays have the path as their last axis, so that loops vectorise across the list.
"""

import numpy as np

from . import words
from .compiled import Array, compiled, inlined
from .errors import KeyFileError
from .prf import popcount

_LEFT, _RIGHT, _LEAF = range(3)
_CERTAIN = np.float32(1 - 2**-20)


class ListDecoder:
    def __init__(self, generator: Array) -> None:
        """`generator` holds [k, n] bits."""
        self._k = len(generator)
        steps: list[tuple[int, int, int, int]] = []
        masks: list[Array] = []
        known = rows = 0

        def add(kind: int, level: int, columns: Array, new_bit: int = -1) -> None:
            nonlocal rows
            steps.append((kind, level, rows, new_bit))
            masks.append(columns)
            rows += len(columns)

        def visit(columns: Array, level: int) -> None:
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

    def decode(self, llr: Array, list_size: int) -> tuple[Array, Array]:
        """Up to `list_size` messages [L, words] and their posterior shares [L], for `llr` [n]."""
        return _decode(llr, self._steps, self._masks, list_size)


@inlined
def _parities(messages: Array, paths: int, masks: Array, row: int, out: Array) -> None:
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
def _survivors(weights: Array, list_size: int, kept: Array) -> int:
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


@compiled
def _decode(llr: Array, steps: Array, masks: Array, list_size: int) -> tuple[Array, Array]:
    n, one = len(llr), np.float32(1)
    top = int(np.log2(n))
    # Rows [2^level, 2^(level + 1)) belong to a level; `origin` says which column a path reads.
    beliefs = np.empty((2 * n, list_size), np.float32)
    origin = np.zeros((top + 1, list_size), np.uint32)
    for j in range(n):
        beliefs[n + j, 0] = _bounded(one - 2 * one / (one + np.exp(np.float32(llr[j]))))
    messages = np.zeros((masks.shape[1], list_size), np.uint32)
    weights = np.ones(2 * list_size)
    rounded = np.empty(2 * list_size, np.float32)
    kept = np.empty(2 * list_size + 1, np.uint32)
    parents = np.empty(list_size, np.uint32)
    scratch = np.empty(list_size, np.uint32)
    upper, lower = np.empty(list_size, np.float32), np.empty(list_size, np.float32)
    paths = 1
    for step in range(len(steps)):
        kind, level, first_mask, new_bit = steps[step]
        size = 1 << level
        if kind == _LEFT:
            for j in range(size):
                for path in range(paths):
                    upper[path] = beliefs[2 * size + j, path] * beliefs[3 * size + j, path]
                for path in range(paths):
                    beliefs[size + j, path] = upper[path]
        elif kind == _RIGHT:
            for j in range(size):
                _parities(messages, paths, masks, first_mask + j, scratch)
                if level + 1 == top:  # all paths share the channel's beliefs
                    upper[:paths], lower[:paths] = beliefs[n + j, 0], beliefs[n + size + j, 0]
                else:
                    for path in range(paths):
                        upper[path] = beliefs[2 * size + j, origin[level + 1, path]]
                        lower[path] = beliefs[3 * size + j, origin[level + 1, path]]
                for path in range(paths):
                    x, y = _signed(upper[path], scratch[path]), lower[path]
                    beliefs[size + j, path] = _bounded((x + y) / (one + x * y))
        if kind != _LEAF:
            for path in range(paths):
                origin[level, path] = path
            continue

        word, bit = max(new_bit, 0) >> 5, np.uint32((new_bit >= 0) << (new_bit & 31))
        if_zero, if_one = weights[:paths], weights[paths : 2 * paths]
        for path in range(paths):
            if_one[path] = if_zero[path]
        for j in range(size):
            _parities(messages, paths, masks, first_mask + j, scratch)
            flip = -one if masks[first_mask + j, word] & bit else one
            for path in range(paths):
                agreement = _signed(beliefs[size + j, path], scratch[path])
                if_zero[path] *= one + agreement
                if_one[path] *= one + flip * agreement
        if new_bit < 0:
            continue
        total = 0.0
        for i in range(2 * paths):
            weights[i] += 1e-300
            total += weights[i]
        for i in range(2 * paths):
            rounded[i] = weights[i] * (1 / total)
        count = _survivors(rounded[: 2 * paths], list_size, kept)
        for path in range(count):
            weights[path] = rounded[kept[path]]
            parents[path] = kept[path] - paths if kept[path] >= paths else kept[path]
        _reorder(messages, parents[:count], scratch)
        _reorder(origin[level + 1 : top], parents[:count], scratch)
        for path in range(count):
            messages[word, path] |= bit if kept[path] >= paths else np.uint32(0)
        paths = count
    shares = weights[:paths] + 1e-300
    return messages[:, :paths].T.copy(), shares / shares.sum()


@compiled
def _reorder(rows: Array, parents: Array, scratch: Array) -> None:
    for row in range(len(rows)):
        for path in range(len(parents)):
            scratch[path] = rows[row, parents[path]]
        for path in range(len(parents)):
            rows[row, path] = scratch[path]
