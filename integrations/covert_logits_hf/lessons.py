"""What a head learns from: a model's own answers, and what it would say after other candidates."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from covert_logits.detection.assistance.linear import mean_score

from .predictors import Tap
from .releases import forward_with_cache
from .sampling import Sampling, encode_prompts, sample

Lessons = dict[str, Tensor]
"""[rows, ...] each.

prompt: its last ids, padded with -1 on the left.
hidden, picked: for each step of the answer, the model's last state and the token that it led to.
steps, candidates, chances: for each lesson, a token that a step offered, and its probability.
tokens, probabilities: for each lesson, what follows that candidate.
"""

PROMPT_TOKENS = 192
BRANCHES_A_STEP = 1.25
_OF_A_LESSON = "steps", "candidates", "chances", "tokens", "probabilities"
_AMPLE_SCORE, _AMPLE_CHANCE, _KEPT_SHARE = 0.6, 0.15, 0.78
_ROWS_AT_ONCE = 4  # bounds the memory for logits


@torch.no_grad()
def take_lessons(
    model: Any, tokenizer: Any, prompts: Sequence[str], length: int, sampling: Sampling
) -> Lessons:
    inputs, tap = encode_prompts(tokenizer, prompts, model.device), Tap(model)
    try:
        steps = [
            (step.hidden.to(torch.bfloat16, copy=True), *step[2:])
            for step in sample(model, inputs, length, sampling)
        ]
    finally:
        tap.close()
    hidden, tokens, probabilities, picked = (torch.stack(x, 1) for x in zip(*steps, strict=True))
    is_picked, mask = tokens == picked[..., None], inputs["attention_mask"].bool()
    parts = [(
        torch.arange(length - 1, device=picked.device).expand(len(picked), -1),
        picked[:, :-1],
        (probabilities * is_picked).sum(2)[:, :-1],
        tokens[:, 1:],
        probabilities[:, 1:],
    )]  # fmt: skip
    if _can_branch(model):
        chances, best = (probabilities * ~is_picked).flatten(1).topk(int(BRANCHES_A_STEP * length))
        at, candidates = best // tokens.shape[2], tokens.flatten(1).gather(1, best)
        following = [
            sampling.likeliest(_logits_after(model, tap.cache, rows, mask, at, candidates))
            for rows in torch.arange(len(at), device=at.device).split(_ROWS_AT_ONCE)
        ]
        after, how_likely = map(torch.cat, zip(*following, strict=True))
        parts.append((at, candidates, chances, after, how_likely))
    lessons = {name: torch.cat(x, 1) for name, *x in zip(_OF_A_LESSON, *parts, strict=True)}
    prompt = inputs["input_ids"].masked_fill(~mask, -1)
    prompt = pad(prompt, (PROMPT_TOKENS - prompt.shape[1], 0), value=-1)
    lessons |= {"prompt": prompt, "hidden": hidden, "picked": picked}
    return {name: values.cpu() for name, values in lessons.items()}


def most_useful(lessons: Lessons) -> Lessons:
    """Adds each lesson's `importance`, and drops the least important.

    Lookahead gains nothing after a forced token, and an unlikely candidate is seldom picked.
    """
    chances = lessons["chances"]
    was_picked = lessons["picked"].gather(1, lessons["steps"]) == lessons["candidates"]
    scores = torch.from_numpy(mean_score(chances.numpy())).float()
    importance = (scores / _AMPLE_SCORE).clamp(max=1)
    importance *= torch.where(was_picked, 1, (chances / _AMPLE_CHANCE).clamp(max=1))
    importance, kept = importance.topk(math.ceil(_KEPT_SHARE * chances.shape[1]))
    rows = torch.arange(len(kept))[:, None]
    chosen = {name: lessons[name][rows, kept] for name in _OF_A_LESSON}
    return lessons | chosen | {"importance": importance}


def _can_branch(model: Any) -> bool:
    """A recurrent state or a sliding window can't go back to an earlier step."""
    return model.config._attn_implementation in ("sdpa", "eager") and all(
        type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers
    )


def _logits_after(
    model: Any, cache: Any, rows: Tensor, prompt_mask: Tensor, steps: Tensor, candidates: Tensor
) -> Tensor:
    """One pass for all of these rows' branches, each of which sees the answer up to its step."""
    prompt_mask, steps, count = prompt_mask[rows], steps[rows], steps.shape[1]
    scratch = DynamicCache(config=model.config)
    for index, layer in enumerate(cache.layers):
        scratch.update(layer.keys[rows], layer.values[rows], index)
    answer = torch.arange(cache.get_seq_length() - prompt_mask.shape[1], device=rows.device)
    itself = torch.eye(count, dtype=torch.bool, device=rows.device).expand(len(rows), -1, -1)
    visible = prompt_mask[:, None].expand(-1, count, -1), answer < steps[..., None], itself
    bias = torch.where(torch.cat(visible, 2), 0.0, torch.finfo(model.dtype).min).to(model.dtype)
    logits: Tensor = forward_with_cache(
        model,
        scratch,
        input_ids=candidates[rows],
        attention_mask=bias[:, None],
        position_ids=prompt_mask.sum(1, keepdim=True) + steps,
    ).logits
    return logits
