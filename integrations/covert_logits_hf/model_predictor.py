"""What may follow each candidate, by the generating model or a draft model.

A token is run once. When the text takes a branch, its logits and cache entries stand in for the
loop's next forward pass, and what lies further along it serves the next steps.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache, DynamicCache
from transformers.modeling_outputs import CausalLMOutputWithPast

from covert_logits import CannotMarkError
from covert_logits.arrays import Indices
from covert_logits.lookahead.head_predictor import CHOICES
from covert_logits.lookahead.schedule import EXTRA_PASSES, Costs
from covert_logits.lookahead.tree import Tree

from .branches import LEAST_CHANCE, Node, Shoot
from .checks import has_foreign_hooks
from .passes import Passes, Shoots, passes_for, require_attention
from .predictors import Tap
from .releases import CACHE_NAME, cached_length, forward_with_cache
from .sampling import Sampling

# From the chances [nodes, tokens] after some nodes, the depth and width of a step there.
Foresight = Callable[[Tensor], Indices]
_PLAIN_INPUTS = {CACHE_NAME, "input_ids", "attention_mask", "position_ids"}
_PLAIN_OPTIONS = {"use_cache", "return_dict", "logits_to_keep"}


class ModelPredictor:
    """The trees depend on a row's own text alone. What is run early changes only the cost."""

    _mask: Tensor  # of the cache

    def __init__(self, model: Any, sampling: Sampling, width: int, foresee: Foresight) -> None:
        self._model, self._sampling, self._width, self._foresee = model, sampling, width, foresee
        self._limit = getattr(model.config.get_text_config(), "max_position_embeddings", 1 << 40)
        self._last_token = model.get_input_embeddings().num_embeddings - 1
        self._passes: Passes | None = None
        self._roots: list[Node] = []
        self._keeps = True

    def observe(self, input_ids: Tensor) -> None:
        """Called at every step, after the model's forward pass."""
        raise NotImplementedError

    def tree(self, candidates: Tensor, chances: Tensor, sizes: Indices) -> Tree:
        """`sizes` [rows, 2] are depths and widths. Rows of depth 0 only prepare their next pass."""
        steps = zip(self._roots, _followers(candidates, chances), sizes.tolist(), strict=True)
        for root, followers, size in steps:
            (root.tokens, root.chances), (root.depth, root.width) = followers, size
        while any(needed := [root.needed() for root in self._roots]):
            self._run(needed, self._roots if self._keeps else None)

        width = max(len(root.tokens[: root.width]) for root in self._roots)
        shape = len(sizes), width, sizes[:, 0].max(), CHOICES
        tokens, probabilities = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        for row, root in enumerate(self._roots):
            for column, candidate in enumerate(root.tokens[: root.width]):
                for level, node in enumerate(root.branch(candidate, root.depth)[0]):
                    place = row, column, level, slice(min(CHOICES, len(node.tokens)))
                    tokens[place] = node.tokens[:CHOICES]
                    probabilities[place] = node.chances[:CHOICES]
        following = [torch.from_numpy(part).to(chances.device) for part in (tokens, probabilities)]
        followed = following[1][:, :, 0, 0] > 0
        return Tree(candidates[:, :width], chances[:, :width] * followed, *following)

    def close(self) -> None:
        if self._passes is not None:
            self._passes.close()
        self._passes, self._roots = None, []

    def _start_over(self, cache: Any, mask: Tensor) -> None:
        """After a pass that didn't come from the branches."""
        if self._passes is None or self._passes.cache is not cache:
            self.close()
            self._passes = passes_for(self._model, cache, self._forward)
        self._passes.clear()
        self._mask, self._roots = mask, [Node() for _ in mask]

    def _advance(self, tokens: list[int]) -> Tensor | None:
        """Append a token to each row, and return its logits. None if a plain pass does as well."""
        assert self._passes is not None
        steps = list(zip(self._roots, tokens, strict=True))
        missing = [[] if token in root.children else [Shoot(root, token)] for root, token in steps]
        if all(missing) or (any(missing) and not self._passes.adds_rows):
            return None
        if any(missing):
            self._run(missing, None)
        self._roots = [root.children[token] for root, token in steps]
        self._passes.keep(self._roots)
        self._mask = pad(self._mask, (0, 1), value=True)
        logits = torch.stack([root.logits for root in self._roots])
        for node in (node for root in self._roots for node in root.walk()):
            node.logits = node.logits.clone()  # a view would hold all logits of its pass
        return logits

    def _run(self, needed: Shoots, roots: list[Node] | None) -> None:
        assert self._passes is not None
        ran, logits = self._passes.run(needed, roots, self._mask)
        tokens, chances = self._sampling.likeliest(logits)
        count, sizes = max(self._width, CHOICES), self._foresee(chances).tolist()
        followers = _followers(tokens[:, :count], chances[:, :count])
        for ((parent, token), place), (ids, shares), (depth, width), own_logits in zip(
            ran, followers, sizes, logits, strict=True
        ):
            places = (*parent.places, place)
            parent.children[token] = Node(ids, shares, depth, width, own_logits, places)

    def _forward(
        self, tokens: Tensor, mask: Tensor, positions: Tensor, cache: Cache, **options: Any
    ) -> Tensor:
        logits: Tensor = forward_with_cache(
            self._model,
            cache,
            input_ids=tokens.clamp(max=self._last_token),
            attention_mask=mask,
            position_ids=positions.clamp(max=self._limit - 1),
            **options,
        ).logits
        return logits


class OwnPredictor(ModelPredictor):
    """The generating model, on the loop's cache."""

    def __init__(
        self, model: Any, tap: Tap, sampling: Sampling, width: int, foresee: Foresight
    ) -> None:
        super().__init__(model, sampling, width, foresee)
        self._tap, self._is_kept = tap, False
        # This rotation depends on the furthest position in a pass.
        rope = getattr(model.config.get_text_config(), "rope_parameters", None)
        self._keeps = "longrope" not in str(rope) and not has_foreign_hooks(model)

    def observe(self, input_ids: Tensor) -> None:
        if not self._is_kept:
            cache = self._tap.cache
            require_attention(cache)
            self._start_over(cache, self._tap.mask(cached_length(cache)))
        self._is_kept = False

    @property
    def costs(self) -> Costs:
        return self._passes.costs if self._passes is not None and self._keeps else EXTRA_PASSES

    def kept_pass(self, inputs: Mapping[str, Any]) -> Any:
        """What the model would return for the loop's `inputs`, or None if it has to run."""
        if self._passes is None:
            return None
        self._keeps = self._keeps and self._is_next_token(inputs, self._passes.cache)
        if not self._keeps or (logits := self._advance(inputs["input_ids"][:, 0].tolist())) is None:
            return None
        self._is_kept = True
        return CausalLMOutputWithPast(logits=logits[:, None], **{CACHE_NAME: self._passes.cache})

    def _is_next_token(self, inputs: Mapping[str, Any], cache: Cache) -> bool:
        """Whether the loop asks for just what a branch was run with."""
        given = {name for name, value in inputs.items() if value is not None and value is not False}
        if given - _PLAIN_OPTIONS | {"attention_mask"} != _PLAIN_INPUTS:
            return False
        rows, length = self._mask.shape
        mask, positions = inputs.get("attention_mask"), inputs["position_ids"]
        expected = pad(self._mask, (0, 1), value=True)
        mask = torch.ones_like(expected) if mask is None else mask
        return (
            inputs[CACHE_NAME] is cache
            and cached_length(cache) == length < self._limit
            and inputs["input_ids"].shape == (rows, 1)
            and isinstance(mask, Tensor)
            and torch.equal(mask.to(expected), expected)
            and positions.shape in ((rows, 1), (1, 1))
            and bool((positions.to(expected.device)[:, 0] == self._mask.sum(1)).all())
        )


class StandIn:
    """The generating model as one loop sees it. The model itself stays as other threads know it."""

    def __init__(self, model: Any, tap: Tap, predictor: OwnPredictor | None) -> None:
        self._model, self._tap, self._predictor = model, tap, predictor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __call__(self, **inputs: Any) -> Any:
        if self._predictor is not None and (kept := self._predictor.kept_pass(inputs)) is not None:
            return kept
        self._tap.expect_pass()
        return self._model(**inputs)


class DraftPredictor(ModelPredictor):
    """Another model, on a cache of its own. That falls behind until a step needs it."""

    def __init__(
        self, model: Any, tap: Tap, sampling: Sampling, width: int, foresee: Foresight
    ) -> None:
        super().__init__(model, sampling, width, foresee)
        self._tap, self._cache = tap, DynamicCache(config=model.config)
        require_attention(self._cache)

    def observe(self, input_ids: Tensor) -> None:
        if not input_ids.shape[1]:
            raise CannotMarkError("A draft model needs `input_ids`; pass them, or use the model.")
        self._input_ids = input_ids
        if self._roots and cached_length(self._cache) == input_ids.shape[1] - 1:
            self._advance(input_ids[:, -1].tolist())

    def tree(self, candidates: Tensor, chances: Tensor, sizes: Indices) -> Tree:
        known, length = cached_length(self._cache), self._input_ids.shape[1]
        if known < length:
            mask = self._tap.mask(length)
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, known:]
            new = self._input_ids[:, known:]
            self._forward(new, mask.long(), positions, self._cache, logits_to_keep=1)
            self._start_over(self._cache, mask)
        return super().tree(candidates, chances, sizes)


def _followers(tokens: Tensor, chances: Tensor) -> list[tuple[list[int], list[float]]]:
    """For each row, the first token and those that are worth running."""
    counts = (chances >= LEAST_CHANCE).sum(1).clamp(min=1).tolist()
    rows = zip(tokens.tolist(), chances.nan_to_num().tolist(), counts, strict=True)
    return [(ids[:count], shares[:count]) for ids, shares, count in rows]
