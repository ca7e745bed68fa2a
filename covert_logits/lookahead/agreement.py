"""The start-up check of `pick.agreement`, for the rule's kernels."""

import torch
from torch import Tensor

from ..format.key import Key
from ..pick.agreement import Shapes, Stepper, require_agreement
from ..pick.host import Host
from ..pick.state import Drafts, History
from ..pick.torch_picker import TorchPicker
from .head_predictor import CHOICES
from .rule import LookaheadRule
from .tree import WIDTH, Tree

_checked: set[tuple[torch.device, bool]] = set()


def checked_rule(
    picker: TorchPicker, logits: Tensor, depth: int, *, with_tree: bool
) -> LookaheadRule:
    """A rule for such logits. Raises if the picker has kernels, and the rule's fail."""
    key, device = picker.codebook.key, picker.device
    if not isinstance(picker.backend, Host) and (device, with_tree) not in _checked:
        shapes = Shapes(logits.shape[1], [logits.dtype], most_drafts=0 if with_tree else 3)
        require_rule_agreement(key, device, shapes, with_tree=with_tree, depth=depth)
        _checked.add((device, with_tree))
    return LookaheadRule(picker, depth)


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
        rule, random = LookaheadRule(picker, depth), torch.Generator().manual_seed(0)

        def step(
            logits: Tensor, slots: Tensor, history: History[Tensor], drafts: Drafts[Tensor] | None
        ) -> list[Tensor]:
            if not with_tree:  # its weights count draws, so rounding would show in the table
                return [*rule.step(logits, slots, history, drafts)]
            picks = rule.pick(logits, slots, made_up_tree(logits, depth, random), history)
            return [picks, *(part.clone() for part in rule.memory())]

        return step

    require_agreement(key, device, shapes, stepper, sequences)


def made_up_tree(logits: Tensor, depth: int, random: torch.Generator) -> Tree:
    """Candidates lead to each other, so pairs recur. The CPU breaks ties, so always alike."""
    rows, shape = len(logits), (len(logits), WIDTH, depth, CHOICES)
    chances, candidates = logits.cpu().float().softmax(1).topk(WIDTH)
    places = torch.randint(WIDTH, shape, generator=random).view(rows, -1)
    following = candidates.gather(1, places).view(shape), torch.rand(shape, generator=random)
    return Tree._make(part.to(logits.device) for part in (candidates, chances, *following))
