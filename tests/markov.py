"""A four-token Markov model, sampled under a new key for every sequence."""

import itertools
from functools import cache

import numpy as np
import torch

from covert_logits import Key
from covert_logits.format.message import Codebook, ResponseMark
from covert_logits.pick.tensors import to_tensor
from covert_logits.pick.torch_picker import TorchPicker

from .support import reseeded, toy_tokenizer

# "a" and "A" share a unit, and the space is silent. With such narrow contexts, n-grams collide.
KEY = Key.generate(toy_tokenizer(["a", "A", "b", " ", "c"]), context_widths=(1, 2))
MOVES = torch.tensor(
    [
        [0.10, 0.15, 0.55, 0.10, 0.10],
        [0.05, 0.05, 0.10, 0.10, 0.70],
        [0.40, 0.20, 0.15, 0.15, 0.10],
        [0.20, 0.10, 0.30, 0.10, 0.30],
        [0.10, 0.05, 0.75, 0.05, 0.05],
    ]
)
LENGTH, START, BATCH = 4, 3, 250


@cache
def law():
    return {
        path: float(np.prod([MOVES[a, b] for a, b in itertools.pairwise((START, *path))]))
        for path in itertools.product(range(len(MOVES)), repeat=LENGTH)
    }


@cache
def secrets(first):
    keys = (reseeded(KEY, seed) for seed in range(first, first + BATCH))
    rows = [ResponseMark(5, 0, b"fixed").secrets(Codebook(key)) for key in keys]
    return to_tensor(np.stack(rows), torch.device("cpu"))


def sequences(count, make_step, backend=None):
    """`make_step(picker)` returns a function from (logits, slots) to tokens."""
    found, slots = [], torch.arange(BATCH)
    for first in range(0, count, BATCH):
        picker = TorchPicker(KEY, BATCH, torch.device("cpu"), backend=backend)
        picker.state.secrets[:], picker.state.marked[:] = secrets(first), 1
        step, history = make_step(picker), torch.full((BATCH, 1), START)
        for length in range(1, LENGTH + 1):
            picker.commit(slots, history, slots * 0 + 1, slots * 0 + length, 1)
            picked = step(MOVES[history[:, -1]].log(), slots)
            history = torch.cat([history, picked[:, None]], dim=1)
        found += map(tuple, history[:, 1:].tolist())
    return found
