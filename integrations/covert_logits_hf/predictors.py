"""What may follow each candidate: by the model, a draft model, MTP layers or a trained head."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import Cache, DynamicCache
from transformers.cache_utils import DynamicLayer

from covert_logits import CannotMarkError
from covert_logits.lookahead.head_predictor import CHOICES

from .releases import CACHE_NAME, forward_with_cache
from .sampling import RoomyLayer, Sampling


class Predictor(Protocol):
    def observe(self, input_ids: Tensor) -> None:
        """Called at every step, after the model's forward pass."""

    def predict(self, rows: Tensor, candidates: Tensor, depth: int) -> tuple[Tensor, Tensor]:
        """A `Tree`'s tokens and probabilities, for these rows of the batch."""
        ...


class Tap:
    """The model's latest forward pass, seen through a hook on its decoder."""

    cache: Any
    hidden: Tensor

    def __init__(self, model: Any) -> None:
        self.muted = False
        self._mask: Tensor | None = None
        self._thread = threading.get_ident()  # other threads may be using the model too
        self._hook = model.get_decoder().register_forward_hook(self._record, with_kwargs=True)

    def mask(self, length: int) -> Tensor:
        """[batch, length]: which positions so far aren't padding."""
        if self._mask is None or self._mask.shape != (len(self.hidden), length):
            return torch.ones(
                (len(self.hidden), length), dtype=torch.bool, device=self.hidden.device
            )
        return self._mask.bool()

    def close(self) -> None:
        self._hook.remove()

    def _record(self, module: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        if not self.muted and threading.get_ident() == self._thread:
            self.cache, self.hidden = output.get(CACHE_NAME), output.last_hidden_state
            self._mask = kwargs.get("attention_mask")


Forward = Callable[[Tensor, Tensor, Tensor, Cache], Tensor]  # tokens, mask, positions -> logits


def _grow(
    forward: Forward,
    cache: Any,
    mask: Tensor,
    rows: Tensor,
    candidates: Tensor,
    depth: int,
    sampling: Sampling,
) -> tuple[Tensor, Tensor]:
    """One pass a level, with all candidates side by side, on a scratch copy of the cache."""
    width = candidates.shape[1]
    scratch = Cache(layers=[RoomyLayer(depth * width) for _ in cache.layers])
    for index, layer in enumerate(cache.layers):
        whole = len(rows) == len(mask)
        scratch.update(*(x if whole else x[rows] for x in (layer.keys, layer.values)), index)
    dtype, mask = cache.layers[0].keys.dtype, mask[rows]
    visible = mask[:, None].expand(-1, width, -1)
    own_branch = torch.eye(width, dtype=torch.bool, device=mask.device).expand(len(rows), -1, -1)
    tokens, levels = candidates, []
    for level in range(depth):
        visible = torch.cat([visible, own_branch], dim=2)
        bias = torch.where(visible, 0.0, torch.finfo(dtype).min).to(dtype)[:, None]
        positions = (mask.sum(1, keepdim=True) + level).expand(-1, width)
        choices, probabilities = sampling.likeliest(forward(tokens, bias, positions, scratch))
        levels.append((choices[..., :CHOICES], probabilities[..., :CHOICES]))
        tokens = choices[..., 0]
    all_choices, all_probabilities = zip(*levels, strict=True)
    return torch.stack(all_choices, dim=2), torch.stack(all_probabilities, dim=2)


class ModelPredictor:
    """The generating model on its live cache, or a draft model on a cache of its own."""

    def __init__(self, model: Any, tap: Tap, sampling: Sampling, *, is_draft: bool) -> None:
        self._model, self._tap, self._sampling = model, tap, sampling
        self._own_cache = DynamicCache(config=model.config) if is_draft else None
        self._limit = getattr(model.config.get_text_config(), "max_position_embeddings", 1 << 40)
        self._last_token = model.get_input_embeddings().num_embeddings - 1

    def observe(self, input_ids: Tensor) -> None:
        self._input_ids = input_ids

    def predict(self, rows: Tensor, candidates: Tensor, depth: int) -> tuple[Tensor, Tensor]:
        cache = self._tap.cache if self._own_cache is None else self._own_cache
        if cache is None or any(
            type(part) not in (DynamicLayer, RoomyLayer) for part in cache.layers
        ):
            raise CannotMarkError(
                "Lookahead by a model needs a dynamic cache with full attention in every layer. "
                "Use that cache, or `Lookahead.from_heads`."
            )
        if cache is self._own_cache:
            self._catch_up(cache)
        mask = self._tap.mask(cache.get_seq_length())
        self._tap.muted = True
        try:
            return _grow(self._forward, cache, mask, rows, candidates, depth, self._sampling)
        finally:
            self._tap.muted = False

    def _catch_up(self, cache: Any) -> None:
        if not self._input_ids.shape[1]:
            raise CannotMarkError("A draft model needs `input_ids`; pass them, or use the model.")
        known, mask = cache.get_seq_length(), self._tap.mask(self._input_ids.shape[1])
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, known:]
        self._forward(self._input_ids[:, known:], mask, positions, cache, logits_to_keep=1)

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


class MtpPredictor:
    """A checkpoint's first multi-token-prediction layer, fed its own output for deeper levels."""

    def __init__(self, mtp: Any, tap: Tap, sampling: Sampling) -> None:
        self._mtp, self._tap, self._sampling = mtp, tap, sampling
        self._cache = Cache(layers=[DynamicLayer()])
        self._unread: list[Tensor] = []  # model states that the layer's cache doesn't cover yet

    def observe(self, input_ids: Tensor) -> None:
        self._input_ids = input_ids
        self._unread.append(self._tap.hidden)

    def predict(self, rows: Tensor, candidates: Tensor, depth: int) -> tuple[Tensor, Tensor]:
        states, length = torch.cat(self._unread, dim=1), self._input_ids.shape[1]
        self._unread, known = [states[:, -1:]], self._cache.get_seq_length()
        if known + states.shape[1] != length or length < 2:
            raise CannotMarkError("MTP lookahead needs two or more `input_ids` and a fresh cache.")
        # Entry i joins state i and token i + 1, at the token's position.
        mask = self._tap.mask(length)[:, :-1]
        if known < length - 1:
            causal = torch.ones((length - 1, length - 1), dtype=torch.bool, device=mask.device)
            visible = causal.tril()[known:] & mask[:, None, None]
            bias = torch.where(visible, 0.0, torch.finfo(states.dtype).min).to(states.dtype)
            tokens, positions = self._input_ids[:, known + 1 :], mask.cumsum(1)[:, known:]
            self._layer(states[:, :-1], tokens, bias, positions, self._cache)
        state = states[rows, -1:].expand(-1, candidates.shape[1], -1)

        def forward(tokens: Tensor, bias: Tensor, positions: Tensor, cache: Cache) -> Tensor:
            nonlocal state
            state = self._layer(state, tokens, bias, positions + 1, cache)
            logits: Tensor = self._mtp.shared_head(state)
            return logits

        return _grow(forward, self._cache, mask, rows, candidates, depth, self._sampling)

    def _layer(
        self, states: Tensor, tokens: Tensor, bias: Tensor, positions: Tensor, cache: Cache
    ) -> Tensor:
        mtp = self._mtp
        embeddings = mtp.embed_tokens(tokens)
        rotation = mtp.rotary_emb and mtp.rotary_emb(embeddings, position_ids=positions)
        after: Tensor = mtp.layers[0](embeddings, states, rotation, bias, positions, cache)
        return mtp.shared_post_norm(after) if mtp.use_shared_post_norm else after
