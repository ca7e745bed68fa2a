"""The toy model's answers under the real lookahead rule, and assistants that read them."""

from functools import cache

import numpy as np
import torch

from covert_logits.detection.assistance.sampling import StatedSettings
from covert_logits.format.message import ResponseMark
from covert_logits.lookahead.branches import HostTree
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.lookahead.tree import Tree, offers_choice
from covert_logits.pick.state import History
from covert_logits.pick.torch_picker import TorchPicker

from .support import seeded_key
from .toy_assistants import ToyModel

QUESTION, TEXTS = "Why?", 12


@cache
def key():
    return seeded_key(for_server=True)


class RememberingToy(ToyModel):
    def following(self, history):
        return _following(history[0], *history[-2:])


@cache
def _following(*history):
    return ToyModel().following(history)


def tree_after(history, depth):
    """One row of a `Tree`, with the toy's true probabilities."""
    candidates, log_p = RememberingToy().following(history)
    tokens, chances = np.zeros((2, len(candidates), depth, 3))
    for i, candidate in enumerate(candidates):
        path = [*history, candidate]
        for level in range(depth):
            after, log_after = RememberingToy().following(path)
            tokens[i, level], chances[i, level] = after[:3], np.exp(log_after[:3])
            path.append(after[0])
    return candidates, np.float32(np.exp(log_p)), tokens.astype(np.int64), np.float32(chances)


@cache
def answers(depth, length=130):
    """(mark, ids) of answers to QUESTION, picked by the real rule."""
    picker, slots = TorchPicker(key(), TEXTS, torch.device("cpu")), torch.arange(TEXTS)
    marks = [ResponseMark.seeded(key(), payload, payload) for payload in range(TEXTS)]
    picker.start(dict(enumerate(marks)))
    lookahead = LookaheadRule(picker, max(depth, 1))
    history = torch.tensor([ToyModel().opening([{"content": QUESTION}])] * TEXTS)
    for _ in range(length):
        picker.commit(slots, History(history, slots * 0 + 2, slots * 0 + history.shape[1]))
        rows = [tree_after(row, max(depth, 1)) for row in history.tolist()]
        tree = Tree(*(torch.from_numpy(np.stack(part)) for part in zip(*rows, strict=True)))
        chances = tree.candidate_probabilities
        logits = torch.full((TEXTS, 4000), -torch.inf).scatter(1, tree.candidates, chances.log())
        tree = tree._replace(candidate_probabilities=chances * offers_choice(chances)[:, None])
        picked = lookahead.pick(logits, slots, tree if depth else None)
        history = torch.cat([history, picked[:, None]], dim=1)
    return list(zip(marks, history[:, 2:].tolist(), strict=True))


class ReplayingToy(RememberingToy):
    def __init__(self, depth):
        super().__init__()
        self.settings, self._depth = StatedSettings(lookahead=f"depth {depth}"), depth

    def trees(self, passages, key, temperature, top_p):
        return [self._along(*passage) for passage in passages]

    def _along(self, context, ids):
        rows = [tree_after(context + ids[:i], self._depth) for i in range(len(ids))]
        tree = HostTree._make(map(np.stack, zip(*rows, strict=True)))
        chances = tree.candidate_probabilities
        return tree._replace(candidate_probabilities=chances * offers_choice(chances)[:, None])


class ErraticReplayer(ReplayingToy):
    """Its trees are noise among the text's own tokens, so pairs recur in and across branches."""

    def _along(self, context, ids):
        rng, shape = np.random.default_rng(len(ids)), (len(ids), 4, self._depth, 3)
        candidates, tokens = rng.choice(ids[:4], shape[:2]), rng.choice(ids[:4], shape)
        candidates[:, 0], tokens[:-1, 0, 0, :2] = ids, np.array(ids[1:])[:, None]
        chances = rng.random(shape, np.float32)
        return HostTree(candidates, chances[:, :, 0, 0].copy(), tokens, chances)
