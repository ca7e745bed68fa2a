"""From final logits to tokens: our step, vLLM's watermark and its unmarked draw, side by side."""

import itertools
import time
from importlib.util import find_spec

import numpy as np
import torch

from covert_logits.lookahead.agreement import made_up_tree
from covert_logits.lookahead.head import Head
from covert_logits.lookahead.heads.copying import CopyingNetwork
from covert_logits.lookahead.heads.parts import HeadShape
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.lookahead.slots import HeadLookahead
from covert_logits_hf.distill import HEAD_WIDTH, MEMORY, Recipe

from ..report import interval, resample, table
from .load import STEPS, VOCAB_SIZE, Load, marked_picker

BATCHES, ROUNDS = (1, 32, 256), 21


class Ours:
    def __init__(self, load):
        self._load = load
        self._picker, self._slots = marked_picker(load.sequences, load.device)
        self._rule, state = LookaheadRule(self._picker), self._picker.state
        self._picker.commit(self._slots, load.before)
        self._memory = [state.seen, state.recent, state.used, *self._rule.memory()]
        self._at_start = [part.clone() for part in self._memory]

    def reset(self):
        for part, saved in zip(self._memory, self._at_start, strict=True):
            part.copy_(saved)

    def plain(self, i):
        load = self._load
        return self._picker.step(load.logits[i], self._slots, load.histories[i], load.drafts[i])

    def along_drafts(self, i):
        load = self._load
        return self._rule.step(load.logits[i], self._slots, load.histories[i], load.drafts[i])

    def in_tree(self):
        """Eight candidates with three sequels each, from a predictor that costs nothing."""
        load, random = self._load, torch.Generator().manual_seed(0)
        trees = {id(one): made_up_tree(one, 1, random) for one in load.logits[:4]}
        return lambda i: self._rule.pick(
            load.logits[i], self._slots, trees[id(load.logits[i])], load.histories[i]
        )

    def with_heads(self):
        """A random head of the default size, for a model of 4,096 hidden dimensions."""
        load, width = self._load, Recipe.width
        sizes = Recipe.shortlist, width, width // HEAD_WIDTH, MEMORY
        head = Head(CopyingNetwork(HeadShape("random", VOCAB_SIZE, 4096, *sizes)))
        head.network.row_of[:] = head.network.token_of[:] = torch.arange(VOCAB_SIZE)
        head.network.inputs.normal_()
        head.network.outputs.normal_()
        head = head.to(load.device, torch.bfloat16).eval().requires_grad_(False)
        lookahead, ones = HeadLookahead(self._picker, head), torch.ones_like(self._slots).float()
        states = torch.randn((load.sequences, 4096), device=load.device, dtype=torch.bfloat16)
        positions = [history.end.long() - 1 for history in load.histories]
        return lambda i: lookahead.pick(
            load.logits[i], self._slots, load.histories[i], states, positions[i], ones
        )


def microseconds(steps, reset):
    """[eager or graph, rounds, steps]. The order turns each round, so drift hits all alike."""

    def eagerly(step):
        for i in range(STEPS):
            step(i)

    graphs = [torch.cuda.CUDAGraph() for _ in steps]
    for step, graph in zip(steps, graphs, strict=True):
        eagerly(step)
        with torch.cuda.graph(graph):
            eagerly(step)
    times = np.zeros((2, ROUNDS, len(steps)))
    for graphed, number in itertools.product((0, 1), range(ROUNDS)):
        for index in np.roll(np.arange(len(steps)), number):
            reset()
            torch.cuda.synchronize()
            began = time.perf_counter()
            graphs[index].replay() if graphed else eagerly(steps[index])
            torch.cuda.synchronize()
            times[graphed, number, index] = (time.perf_counter() - began) * 1e6 / STEPS
    return times


def both(times):
    return "{:,.0f} / {:,.0f}".format(*np.median(times, axis=1)[::-1])


def ratios(ours, theirs):
    return [interval(resample(np.median, mode)) for mode in (ours / theirs)[::-1]]


def measure(device):
    if find_spec("vllm"):
        from .native import Native
    else:
        Native = None
        print("vLLM isn't installed, so only our step is timed.")
    plain, ahead = [], []
    for shape, batch in itertools.product(
        (
            "top-k 50",
            "no top-k",
            "no top-k, bfloat16",
            "flat",
            "peaked, top-k 50",
            "peaked, no top-k",
        ),
        BATCHES,
    ):
        drafted = shape.startswith("peaked")
        ours = Ours(load := Load(batch, shape, device, drafted))
        steps = {"ours": ours.plain}
        if Native:
            native = Native(load)
            steps |= {"marked": native.marked, "unmarked": native.unmarked}
            steps |= {} if drafted else {"bare": native.bare_kernel}
        if drafted:
            steps["along three drafts"] = ours.along_drafts
        elif shape in ("top-k 50", "no top-k"):
            steps |= {"in a given tree": ours.in_tree(), "with heads": ours.with_heads()}
        times = dict(
            zip(steps, microseconds([*steps.values()], ours.reset).transpose(2, 0, 1), strict=True)
        )
        name, own = f"three drafts, {shape}" if drafted else shape, times.pop("ours")
        marked, bare, unmarked = (times.pop(peer, None) for peer in ("marked", "bare", "unmarked"))
        cells = ["" if one is None else both(one) for one in (own, marked, bare, unmarked)]
        plain.append([name, batch, *cells, *(ratios(own, marked) if Native else ("", ""))])
        ahead += [[way, shape, batch, both(t), *ratios(t, own)] for way, t in times.items()]
    peers = "vLLM's watermark", "Its kernel alone", "Unmarked"
    compared = "Ratio in a graph", "Ratio, eager"
    yield "gpu steps", table(["Logits", "Batch", "Ours", *peers, *compared], plain)
    ahead.sort(key=lambda row: row[0])
    yield "gpu lookahead", table(["Lookahead", "Logits", "Batch", "Step", *compared], ahead)
