"""The start-up check of `pick.agreement`, for the rule's kernels."""

import torch
from torch import Tensor

from ..format.key import Key
from ..pick.agreement import Shapes, Stepper, require_agreement
from ..pick.state import Drafts, History
from ..pick.torch_picker import TorchPicker
from .head_predictor import CHOICES
from .rule import LookaheadRule
from .tree import WIDTH, Tree


def require_rule_agreement(
    key: Key,
    device: torch.device,
    shapes: Shapes,
    *,
    with_tree: bool,
    depth: int = 1,
    sequences: int = 32,
) -> None:
    """For looking ahead in trees of this depth, or else along drafts."""

    def stepper(picker: TorchPicker) -> Stepper:
        rule, random = LookaheadRule(picker), torch.Generator().manual_seed(0)

        def step(
            logits: Tensor, slots: Tensor, history: History[Tensor], drafts: Drafts[Tensor] | None
        ) -> list[Tensor]:
            if with_tree:
                picks = [rule.pick(logits, slots, made_up_tree(logits, depth, random), history)]
            else:
                picks = [*rule.step(logits, slots, history, drafts)]
            return [*picks, *(part.clone() for part in rule.memory())]

        return step

    require_agreement(key, device, shapes, stepper, sequences)


def made_up_tree(logits: Tensor, depth: int, random: torch.Generator) -> Tree:
    """Candidates lead to each other, so pairs recur. The CPU breaks ties, so always alike."""
    rows, shape = len(logits), (len(logits), WIDTH, depth, CHOICES)
    chances, candidates = logits.cpu().float().softmax(1).topk(WIDTH)
    places = torch.randint(WIDTH, shape, generator=random).view(rows, -1)
    following = candidates.gather(1, places).view(shape), torch.rand(shape, generator=random)
    return Tree._make(part.to(logits.device) for part in (candidates, chances, *following))
