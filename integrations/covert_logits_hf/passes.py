"""Two ways to run branches on a model's cache, and to make one of them the cache's next token."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache, DynamicCache
from transformers.cache_utils import DynamicLayer

from covert_logits import CannotMarkError
from covert_logits.lookahead.schedule import FIRST_PASS_KEPT, KEPT_PASSES, Costs

from .branches import Node, Shoot
from .caches import RoomyLayer, attention_bias, make_roomy, past_the_end

# A pass is filled up to this many tokens with ones that later steps may need.
FILLED_TOKENS = 24
# Above this many, a second pass is cheaper than padding every row to the widest.
PADDED_TOKENS = 256

Forward = Callable[[Tensor, Tensor, Tensor, Cache], Tensor]  # tokens, mask, positions -> logits
Shoots = Sequence[list[Shoot]]  # for each row


class Passes(Protocol):
    cache: Any
    # Whether a row can get its next token in a later pass than the other rows did.
    adds_rows: bool
    costs: Costs

    def run(
        self, needed: Shoots, roots: Sequence[Node] | None, mask: Tensor
    ) -> tuple[list[tuple[Shoot, int]], Tensor]:
        """One pass. Returns the shoots that it ran, with their places, and their logits.

        With the rows' `roots`, it may add what later steps will need. `mask` is the cache's.
        """
        ...

    def keep(self, roots: Sequence[Node]) -> None:
        """Append these children of the old roots to the cache."""

    def clear(self) -> None:
        """Forget all branches."""

    def close(self) -> None:
        """Leave the cache as transformers would."""


def passes_for(model: Any, cache: Any, forward: Forward) -> Passes:
    """`cache` holds the text so far."""
    require_attention(cache)
    layers = [layer for layer in cache.layers if isinstance(layer, DynamicLayer)]
    # State outside the layers can't be forked. An empty layer has its state in the model.
    extras = {name for name in vars(cache) if name[0] != "_"} - set(vars(DynamicCache()))
    if extras or not all(layer.is_initialized for layer in layers):
        raise _unfit_cache()
    if (
        # Such a model takes order from `position_ids` and the mask, not from places in the cache.
        model.is_backend_compatible()
        and model.config._attn_implementation in ("sdpa", "eager")
        and type(cache) is DynamicCache
        and all(type(layer) in (DynamicLayer, RoomyLayer) for layer in cache.layers)
        and len({layer.get_seq_length() for layer in layers}) == 1
    ):
        return SideBySide(cache, forward, model.dtype)
    return Forked(cache, forward)


def require_attention(cache: Any) -> None:
    is_dynamic = isinstance(cache, DynamicCache) and not cache.offloading
    if not (is_dynamic and any(isinstance(layer, DynamicLayer) for layer in cache.layers)):
        raise _unfit_cache()


def _unfit_cache() -> CannotMarkError:
    return CannotMarkError(
        "Lookahead by a model needs a dynamic cache that isn't offloaded, has an attention layer "
        "and keeps all state in its layers. Use that cache, or `Lookahead.from_heads`."
    )


class SideBySide:
    """A row's branches lie past the end of its cache, and a mask keeps them apart."""

    adds_rows, costs = True, KEPT_PASSES

    def __init__(self, cache: Cache, forward: Forward, dtype: torch.dtype) -> None:
        self.cache, self._forward, self._dtype = cache, forward, dtype
        self._restore = make_roomy(cache)
        self._used = 0

    def run(
        self, needed: Shoots, roots: Sequence[Node] | None, mask: Tensor
    ) -> tuple[list[tuple[Shoot, int]], Tensor]:
        chosen = _fill_pass(needed, roots)
        rows, width = list(chosen), max(map(len, chosen.values()))
        first, self._used = self._used, self._used + width
        tokens, levels = np.zeros((2, len(rows), width), np.int64)
        visible = np.tile(np.eye(width, self._used, first, dtype=bool), (len(rows), 1, 1))
        ran, indices = [], []
        for i, shoots in enumerate(chosen.values()):
            for j, shoot in enumerate(shoots):
                tokens[i, j], levels[i, j] = shoot.token, len(shoot.parent.places)
                visible[i, j, list(shoot.parent.places)] = True
                ran.append((shoot, first + j))
                indices.append(i * width + j)

        def tensor(values: Any) -> Tensor:
            return torch.as_tensor(values, device=mask.device)

        some_rows = slice(None) if len(rows) == len(mask) else tensor(rows)
        mask = mask[some_rows]
        seen = torch.cat([mask[:, None].expand(-1, width, -1), tensor(visible)], dim=2)
        logits = self._forward(
            tensor(tokens),
            attention_bias(seen, self._dtype),
            mask.sum(1, keepdim=True) + tensor(levels),
            past_the_end(self.cache, some_rows, first),
        ).flatten(0, 1)
        return ran, logits if len(indices) == len(logits) else logits[indices]

    def keep(self, roots: Sequence[Node]) -> None:
        orders = [_renumber(root) for root in roots]
        count = max(map(len, orders))
        order = None
        if any(places != list(range(len(places))) for places in orders):
            order = torch.tensor([places + [0] * (count - len(places)) for places in orders])
            order = order.to(self.cache.layers[0].keys.device)
        for layer in self.cache.layers:
            layer.take_in(order)
        self._used = count - 1

    def clear(self) -> None:
        self._used = 0

    def close(self) -> None:
        self._restore()


def _fill_pass(needed: Shoots, roots: Sequence[Node] | None) -> dict[int, list[Shoot]]:
    """The rows that take part, and their tokens."""
    # A row without branches would need a pass of its own after the pick.
    rows = [row for row, own in enumerate(needed) if own or (roots and not roots[row].children)]
    if 2 * len(rows) > len(needed):  # to leave a row out, the others' entries are copied
        rows = list(range(len(needed)))
    counts = [len(own) for own in needed]
    width = min(max(counts), max(PADDED_TOKENS, 2 * sum(counts)) // len(rows))
    width = max(1, width, FILLED_TOKENS // len(rows))
    return {
        row: roots[row].wanted(needed[row], width) if roots else needed[row][:width] for row in rows
    }


def _renumber(root: Node) -> list[int]:
    """Close the gaps among a new root's descendants. Returns their old places, after its own."""
    nodes = list(root.walk())
    old = [node.places[-1] for node in nodes]
    new = {place: index - 1 for index, place in enumerate(old)}
    for node in nodes:
        node.places = tuple(new[place] for place in node.places[1:])
    return old


class Forked:
    """Each branch is a row in a copy of the cache, which suits any kind of layer.

    A recurrent state can't be cut back, so only the first level is of use after the pick.
    """

    adds_rows, costs = False, FIRST_PASS_KEPT

    def __init__(self, cache: Cache, forward: Forward) -> None:
        self.cache, self._forward = cache, forward
        self._forks: dict[int, Cache] = {}  # by level

    def run(
        self, needed: Shoots, roots: Sequence[Node] | None, mask: Tensor
    ) -> tuple[list[tuple[Shoot, int]], Tensor]:
        level = len(next(shoots for shoots in needed if shoots)[0].parent.places)
        chosen = needed
        if roots and not level:
            chosen = [root.wanted(needed[row], len(root.tokens)) for row, root in enumerate(roots)]
        rows = [row for row, shoots in enumerate(chosen) for _ in shoots]
        shoots = [shoot for shoots in chosen for shoot in shoots]
        sources = [shoot.parent.places[-1] for shoot in shoots] if level else rows
        fork = copy.deepcopy(self._forks[level - 1] if level else self.cache)
        fork.reorder_cache(torch.tensor(sources, device=mask.device))
        self._forks = {level: fork} | ({0: self._forks[0]} if level else {})
        mask = pad(mask[rows], (0, level + 1), value=True).long()
        tokens = mask.new_tensor([[shoot.token] for shoot in shoots])
        logits = self._forward(tokens, mask, mask.sum(1, keepdim=True) - 1, fork)
        return [(shoot, place) for place, shoot in enumerate(shoots)], logits[:, 0]

    def keep(self, roots: Sequence[Node]) -> None:
        fork = self._forks[0]
        fork.reorder_cache(torch.tensor([root.places[0] for root in roots]))
        vars(self.cache).update(vars(fork))
        for root in roots:
            root.places, root.children = (), {}
        self.clear()

    def clear(self) -> None:
        self._forks = {}

    def close(self) -> None:
        self.clear()
