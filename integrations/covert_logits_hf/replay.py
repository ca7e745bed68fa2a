"""The trees that a lookahead would have seen, had it written these texts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from covert_logits import Key
from covert_logits.detection.assistance.protocol import Passage
from covert_logits.lookahead.branches import HostTree
from covert_logits.lookahead.head_predictor import CHOICES
from covert_logits.lookahead.host import on_host

from .lookahead import Lookahead
from .sampling import Sampling, sample


def trees_along(
    model: Any, lookahead: Lookahead, key: Key, passages: Sequence[Passage], sampling: Sampling
) -> list[HostTree]:
    """For each passage, a row for each of its tokens. They run as one batch, token by token."""
    contexts = _padded([passage.context for passage in passages], "left", model)
    texts = _padded([passage.ids for passage in passages], "right", model)
    inputs = {"input_ids": contexts.clamp(min=0), "attention_mask": (contexts >= 0).long()}
    shape = *texts.shape, lookahead.width, lookahead.depth, CHOICES
    types = np.int64, np.float32
    found = HostTree._make(np.zeros(size, kind) for size in (shape[:3], shape) for kind in types)
    run = lookahead.begin(model, key, sampling)

    def choose(input_ids: Tensor, tokens: Tensor, chances: Tensor) -> Tensor:
        step = input_ids.shape[1] - contexts.shape[1]
        going_on = texts[:, step] >= 0
        if (tree := run.next_tree(input_ids, tokens, chances, going_on)) is not None:
            for whole, part in zip(found, on_host(tree), strict=True):
                whole[:, step][tuple(map(slice, part.shape))] = part
        return torch.where(going_on, texts[:, step], tokens[:, 0])

    try:
        options = {"may_end": True, "with_states": False}
        for _ in sample(run.model, inputs, texts.shape[1], sampling, choose, **options):
            pass
    finally:
        run.close()
    lengths = (len(passage.ids) for passage in passages)
    return [HostTree._make(part[i, :length] for part in found) for i, length in enumerate(lengths)]


def _padded(rows: list[list[int]], side: str, model: Any) -> Tensor:
    last = model.config.get_text_config().vocab_size - 1  # a tokenizer may have more tokens
    tensors = [torch.tensor(row, device=model.device).clamp(max=last) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=-1, padding_side=side)
