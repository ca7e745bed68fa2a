"""The polar code: which inputs carry the message, and the generator matrix that follows."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np

from ..arrays import Bits, Reals

DESIGN_MARGIN_BITS = 8


def design_amplitude(k: int, n: int) -> float:
    """Mean of a unit-variance channel output when the evidence is just enough for k bits."""
    return math.sqrt(2 * math.log(2) * (k + DESIGN_MARGIN_BITS) / n)


def reliabilities(k: int, n: int) -> Reals:
    """Variance of each input's LLR under successive cancellation (Gaussian approximation)."""
    variance = np.array([4 * design_amplitude(k, n) ** 2])
    while len(variance) < n:
        worse = _variance(1 - _information(2 * _variance(1 - _information(variance))))
        variance = np.stack([worse, 2 * variance], axis=1).ravel()
    return variance


def best_inputs(k: int, n: int) -> list[int]:
    """The k most reliable inputs. A key stores them, since floats differ between machines."""
    return sorted(np.argsort(reliabilities(k, n), kind="stable")[-k:].tolist()) if n else []


def generator_matrix(k: int, n: int, inputs: Sequence[int]) -> Bits:
    """The [k, n] bits G with codeword = message @ G over GF(2).

    Message bit i sits on inputs[i]. Each other input is frozen to a pseudorandom parity of the
    message bits before it.
    """
    if n == 0:
        return np.zeros((k, 0), np.uint8)
    parities = hashlib.shake_128(f"covert-logits polar {k} {n}".encode()).digest(k * n // 8)
    rows = np.unpackbits(np.frombuffer(parities, np.uint8)).reshape(k, n)
    rows[np.arange(n) < np.array(inputs)[:, None]] = 0
    rows[:, inputs] = np.eye(k, dtype=np.uint8)
    return _transformed(rows)


def inputs_of(generator: Bits) -> list[int]:
    """The `inputs` that gave this matrix."""
    return [int(row.argmax()) for row in _transformed(generator.copy()) if len(row)]


def _transformed(rows: Bits) -> Bits:
    """In place: the Kronecker power, as butterflies. It is its own inverse."""
    for level in range(rows.shape[1].bit_length() - 1):
        halves = rows.reshape(len(rows), -1, 2, 1 << level)
        halves[:, :, 0] ^= halves[:, :, 1]
    return rows


# Brännström, Rasmussen and Grant's fit of the mutual information of a Gaussian LLR.
_H1, _H2, _H3 = 0.3073, 0.8935, 1.1064


def _information(variance: Reals) -> Reals:
    return np.asarray((1 - 2 ** (-_H1 * variance**_H2)) ** _H3)


def _variance(information: Reals) -> Reals:
    doubt = np.maximum(1 - information ** (1 / _H3), 1e-300)
    return np.asarray((-np.log2(doubt) / _H1) ** (1 / _H2))
