"""What may follow each candidate, by a checkpoint's multi-token-prediction layers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache

from covert_logits import CannotMarkError
from covert_logits.lookahead.head_predictor import CHOICES

from .caches import RoomyLayer, attention_bias, past_the_end
from .predictors import Tap
from .sampling import Sampling


class MtpPredictor:
    """One layer for each level. Past the last layer, that one is fed its own output.

    Entry i of layer k joins token i + k + 1, at that token's position, with state i of the layer
    below. So the last k + 1 entries of layer k differ between branches, and the rest are cached.
    """

    def __init__(self, mtp: Any, tap: Tap, sampling: Sampling, depth: int) -> None:
        self._mtp, self._tap, self._sampling = mtp, tap, sampling
        self._layers = min(depth, len(mtp.layers))
        self._cache = Cache(layers=[RoomyLayer() for _ in range(self._layers)])
        # For each layer, the states from below that its cache doesn't cover yet.
        self._unread: list[list[Tensor]] = [[] for _ in range(self._layers + 1)]

    def observe(self, input_ids: Tensor) -> None:
        # Padding on the left gives each layer a state to start from, however short the prompt.
        left, states = self._layers, self._tap.hidden
        self._unread[0].append(states if self._unread[0] else pad(states, (0, 0, left, 0)))
        self._tokens = pad(input_ids, (left, 0))
        self._mask = pad(self._tap.mask(input_ids.shape[1]), (left, 0))

    def predict(self, rows: Tensor, candidates: Tensor, depth: int) -> tuple[Tensor, Tensor]:
        self._catch_up()
        width, mask = candidates.shape[1], self._mask[rows]
        some_rows = slice(None) if len(rows) == len(self._mask) else rows
        branches = torch.arange(width, device=rows.device)
        chain, levels = candidates[..., None], []
        states = self._tap.hidden.new_empty((*candidates.shape, 0, self._tap.hidden.shape[2]))
        for level in range(depth):
            index = min(level, self._layers - 1)
            if index == level:
                shared = self._unread[index][0][rows, None].expand(-1, width, -1, -1)
                states, earlier = torch.cat([shared, states], dim=2), branches[:0]
            else:
                states = states[:, :, -1:]
            count, known = states.shape[2], self._cache.get_seq_length(index)
            owners = torch.cat([earlier, branches.repeat_interleave(count)])
            own = (owners[:, None] == owners).tril()[len(earlier) :].expand(len(rows), -1, -1)
            offsets = torch.arange(level + 1 - count, level + 1, device=rows.device).repeat(width)
            states = self._layer(
                index,
                states.flatten(1, 2),
                chain[..., -count:].flatten(1),
                torch.cat([mask[:, None, :known].expand(-1, width * count, -1), own], dim=2),
                mask.sum(1, keepdim=True) + offsets,
                past_the_end(self._cache, some_rows, len(earlier)),
            ).unflatten(1, (width, count))
            tokens, chances = self._sampling.likeliest(self._mtp.shared_head(states[:, :, -1]))
            levels.append((tokens[..., :CHOICES], chances[..., :CHOICES]))
            chain, earlier = torch.cat([chain, tokens[..., :1]], dim=2), owners
        all_tokens, all_chances = zip(*levels, strict=True)
        return torch.stack(all_tokens, dim=2), torch.stack(all_chances, dim=2)

    def _catch_up(self) -> None:
        length, positions = self._tokens.shape[1], (self._mask.cumsum(1) - 1).clamp(min=0)
        for index in range(self._layers):
            states, known = torch.cat(self._unread[index], dim=1), self._cache.get_seq_length(index)
            self._unread[index], entries = [states[:, -1:]], length - 1 - index
            if known + states.shape[1] - 1 != entries:
                raise CannotMarkError("MTP lookahead needs `input_ids` and a fresh cache.")
            if known < entries:
                order = torch.arange(entries, device=states.device)
                visible = (order <= order[known:, None]) & self._mask[:, None, :entries]
                new = slice(known + index + 1, None)
                inputs = states[:, :-1], self._tokens[:, new], visible, positions[:, new]
                self._unread[index + 1].append(self._layer(index, *inputs, self._cache))
        self._unread[-1].clear()

    def _layer(
        self,
        index: int,
        states: Tensor,
        tokens: Tensor,
        visible: Tensor,
        positions: Tensor,
        cache: Cache,
    ) -> Tensor:
        mtp, bias = self._mtp, attention_bias(visible, states.dtype)
        embeddings = mtp.embed_tokens(tokens)
        rotation = mtp.rotary_emb and mtp.rotary_emb(embeddings, position_ids=positions)
        after: Tensor = mtp.layers[index](embeddings, states, rotation, bias, positions, cache)
        return mtp.shared_post_norm(after) if mtp.use_shared_post_norm else after
