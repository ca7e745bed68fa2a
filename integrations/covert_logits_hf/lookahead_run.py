"""The lookahead of one batch, step by step: from scores to sizes, a tree and the pick."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from covert_logits import CannotMarkError
from covert_logits.arrays import Indices, Reals
from covert_logits.lookahead.agreement import checked_rule
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.lookahead.schedule import EXTRA_PASSES, UNKNOWN, Costs, Schedule, confidence_of
from covert_logits.lookahead.tree import Tree, likeliest, offers_choice
from covert_logits.pick.torch_picker import TorchPicker

from .model_predictor import DraftPredictor, ModelPredictor, OwnPredictor, StandIn
from .predictors import Predictor, Tap
from .sampling import Sampling, entropy_bits

if TYPE_CHECKING:
    from .lookahead import Lookahead

_SURVEYED = 64  # tokens that stand for a step's distribution


def entropy_of(chances: Tensor) -> Reals:
    """As a schedule sees it. `chances` are sorted."""
    return entropy_bits(chances[:, :_SURVEYED]).numpy(force=True)


@dataclass
class Sizes:
    """How far each row looks ahead."""

    fullest: tuple[int, int]
    schedule: Schedule | None
    step: int = 0

    def __call__(self, chances: Tensor, confidence: Indices | int = UNKNOWN) -> Indices:
        """[rows, 2]: the depth and the width for steps with these sorted chances."""
        sizes = np.tile(self.fullest, (len(chances), 1))
        if self.schedule is not None:
            sizes = self.schedule.choose(entropy_of(chances), confidence, self.step)
        return np.asarray(sizes * offers_choice(chances).numpy(force=True)[:, None])


class LookaheadRun:
    """The loop calls `model` in place of the generating model, and `pick` after it."""

    def __init__(
        self, lookahead: "Lookahead", model: Any, sampling: Sampling, pad_token: int | None = None
    ) -> None:
        self._depth, self._width, self._pad_token = lookahead.depth, lookahead.width, pad_token
        self.sizes = Sizes((self._depth, self._width), lookahead.schedules.get(sampling))
        self._rule: LookaheadRule | None = None
        self._confidence: Indices | int = UNKNOWN
        self._tap = Tap(model)
        try:
            self.predictor = self._new_predictor(lookahead, model, sampling)
        except BaseException:
            self._tap.close()
            raise
        own = self.predictor if isinstance(self.predictor, OwnPredictor) else None
        self.model = StandIn(model, self._tap, own)

    def pick(self, picker: TorchPicker, input_ids: Tensor, scores: Tensor, slots: Tensor) -> Tensor:
        if self._rule is None:
            if not hasattr(self._tap, "hidden"):
                raise CannotMarkError("This model's decoder shows no states; leave lookahead out.")
            self._rule = checked_rule(picker, scores, self._depth, with_tree=True)
        candidates, chances = likeliest(scores, _SURVEYED)
        if self.sizes.step and self._pad_token is not None:
            # The loop ignores a finished row's pick, and pads it again.
            finished = (input_ids[:, -1:] == self._pad_token).to(scores.device)
            is_first = torch.arange(chances.shape[1], device=scores.device) == 0
            candidates = torch.where(finished, self._pad_token, candidates)
            chances = torch.where(finished, is_first, chances)
        tree = self.next_tree(input_ids, candidates, chances, picker.state.marked != 0)
        return self._rule.pick(scores, slots, tree)

    def next_tree(
        self, input_ids: Tensor, candidates: Tensor, chances: Tensor, looks_ahead: Tensor
    ) -> Tree | None:
        """Call it once at every step, with that step's likeliest tokens, best first."""
        self.predictor.observe(input_ids)
        sizes = self.sizes(chances, self._confidence) * looks_ahead.numpy(force=True)[:, None]
        tree = self.tree(candidates[:, : self._width], chances[:, : self._width], sizes)
        self.sizes.step += 1
        self._confidence = UNKNOWN
        if tree is not None and self.sizes.schedule is not None:
            self._confidence = confidence_of(tree.probabilities.numpy(force=True))
        return tree

    def tree(self, candidates: Tensor, chances: Tensor, sizes: Indices) -> Tree | None:
        if not sizes.any():
            return None
        if isinstance(self.predictor, ModelPredictor):
            return self.predictor.tree(candidates, chances, sizes)
        return _tree_by_depth(self.predictor, candidates, chances, sizes)

    @property
    def costs(self) -> Costs:
        """Known after the first step."""
        return self.predictor.costs if isinstance(self.predictor, OwnPredictor) else EXTRA_PASSES

    def close(self) -> None:
        self._tap.close()
        if isinstance(self.predictor, ModelPredictor):
            self.predictor.close()

    def _new_predictor(
        self, lookahead: "Lookahead", model: Any, sampling: Sampling
    ) -> Predictor | ModelPredictor:
        if lookahead.predictor is not None:
            return lookahead.predictor(model, self._tap, sampling)
        shared = self._tap, sampling, lookahead.width, self.sizes
        if model.get_decoder() is lookahead.model.get_decoder():
            return OwnPredictor(model, *shared)
        return DraftPredictor(lookahead.model, *shared)


def _tree_by_depth(
    predictor: Predictor, candidates: Tensor, chances: Tensor, sizes: Indices
) -> Tree:
    """Rows are predicted in groups of one depth, so that none pays for another's."""
    most_depth, most_width = sizes.max(0)
    allowed = torch.as_tensor(np.arange(most_width) < sizes[:, 1:], device=chances.device)
    chances = chances[:, :most_width] * allowed[:, : chances.shape[1]]
    width = int((chances > 0).sum(1).max())
    candidates, chances = candidates[:, :width], chances[:, :width]
    parts: list[Tensor] = []
    for depth in np.unique(sizes[sizes[:, 0] > 0, 0]).tolist():
        rows = torch.as_tensor(np.flatnonzero(sizes[:, 0] == depth), device=chances.device)
        found = predictor.predict(rows, candidates[rows], depth)
        parts = parts or [x.new_zeros((*candidates.shape, most_depth, x.shape[3])) for x in found]
        for whole, part in zip(parts, found, strict=True):
            whole[rows] = pad(part, (0, 0, 0, most_depth - depth))
    return Tree(candidates, chances, *parts)
