"""A four-token Markov model, sampled under a new key for every sequence."""

import itertools
from functools import cache

import numpy as np
import torch

from covert_logits import Key
from covert_logits.format.message import Codebook, ResponseMark
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.lookahead.tree import Tree, likeliest
from covert_logits.pick.state import Drafts, History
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
LENGTH, START, BATCH, MOST_DRAFTS = 4, 3, 250, 3
CPU = torch.device("cpu")
DRAFTERS = {
    "likeliest": lambda last: MOVES.argmax(1).to(last.device)[last],
    "wrong": lambda last: MOVES.argmin(1).to(last.device)[last],
    "silent, then the same": lambda last: torch.where(last == 3, 2, 3),
}
BROKEN_ROWS = [([0, np.nan, 1], 2), ([0, -np.nan, 1], 2), ([0, np.inf, 1], 1), ([-np.inf] * 3, 0)]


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
    return torch.from_numpy(np.stack(rows).view(np.int32))


def sequences(count, make_step, device=CPU, fused=False):
    """`make_step(picker)` returns a function from (logits, slots, history) to tokens."""
    found, moves = [], MOVES.log().to(device)
    for first in range(0, count, BATCH):
        picker, slots = _picker(first, device, fused)
        step, tokens = make_step(picker), slots.new_full((BATCH, 1), START)
        for length in range(1, LENGTH + 1):
            history = History(tokens, slots * 0 + 1, slots * 0 + length)
            picked = step(moves[tokens[:, -1]], slots, history)
            tokens = torch.cat([tokens, picked[:, None]], dim=1)
        found += map(tuple, tokens[:, 1:].tolist())
    return found


def drafted_sequences(count, make_step, drafter, device=CPU, fused=False):
    """With speculation: `drafter(tokens)` names each one's sequel, and blocks have random lengths.

    `make_step(picker)` returns a function like `TorchPicker.step`.
    """
    found, moves, random = [], MOVES.log().to(device), torch.Generator().manual_seed(0)
    places = torch.arange(MOST_DRAFTS + 1, device=device)
    for first in range(0, count, BATCH):
        picker, slots = _picker(first, device, fused)
        step, ends = make_step(picker), slots * 0 + 1
        tokens = slots.new_full((BATCH, (LENGTH + 1) * (MOST_DRAFTS + 1)), START)
        while ends.min() <= LENGTH:
            block = [tokens[slots, ends - 1]]
            for _ in range(MOST_DRAFTS):
                block.append(drafter(block[-1]))
            rows = torch.randint(1, 2 * MOST_DRAFTS, (BATCH,), generator=random).to(device)
            rows = rows.clamp(max=MOST_DRAFTS + 1)
            inputs = torch.stack(block, dim=1)[places < rows[:, None]]
            drafts = Drafts(torch.nn.functional.pad(rows.cumsum(0), (1, 0)), inputs, MOST_DRAFTS)
            picks = step(moves[inputs], slots, History(tokens, slots * 0 + 1, ends), drafts)
            tokens[slots[:, None], ends[:, None] + places] = picks.tokens
            ends = ends + picks.counts
        found += map(tuple, tokens[:, 1 : LENGTH + 1].tolist())
    return found


def _picker(first, device, fused):
    picker = TorchPicker(KEY, BATCH, device, fused=fused)
    picker.state.secrets[:], picker.state.marked[:] = secrets(first).to(device), 1
    return picker, torch.arange(BATCH, device=device)


def in_tree(moves, *, depth=3, forgets=False, rehearses=False):
    """A `make_step` that looks ahead with these moves, or with a function of the candidates."""

    def follow(tokens):
        levels = []
        for _ in range(depth):
            levels.append(moves.to(tokens.device)[tokens].topk(2))
            tokens = levels[-1].indices[..., 0]
        return [torch.stack(part, dim=2) for part in zip(*levels, strict=True)][::-1]

    def make_step(picker):
        rule, predict = LookaheadRule(picker), moves if callable(moves) else follow

        def step(logits, slots, history):
            candidates, chances = likeliest(logits, 4)
            tree = Tree(candidates, chances, *predict(candidates))
            if forgets:  # later steps see again the scores that decided this one
                rule.table.keys.zero_()
            if rehearses:  # an engine may compute a step and throw it away
                rule.pick(logits, slots, tree, history)
            return rule.pick(logits, slots, tree, history)

        return step

    return make_step
