"""A plain, fast sampling loop, for traces and training data."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from .caches import make_roomy
from .models import require_room
from .releases import forward_with_cache

# Without top-k, this many tokens stand for the distribution.
WIDEST = 1024


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    min_p: float = 0.0

    @classmethod
    def of(cls, config: Any) -> "Sampling":
        """From a GenerationConfig, or from parsed command-line arguments."""
        top_p = 1.0 if config.top_p is None else config.top_p
        return cls(config.temperature or 1.0, config.top_k or 0, top_p, config.min_p or 0.0)

    def likeliest(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens that can be sampled, best first, and their final probabilities."""
        values, tokens = logits.float().topk(min(self.top_k or WIDEST, logits.shape[-1]))
        weights = (values / self.temperature).softmax(-1)
        kept = weights.cumsum(-1) - weights < self.top_p
        weights = weights * (kept & (weights >= self.min_p * weights[..., :1]))
        return tokens, weights / weights.sum(-1, keepdim=True)


class Step(NamedTuple):
    """One position of a batch."""

    input_ids: Tensor
    hidden: Tensor  # the last layer's state, which gave the logits
    tokens: Tensor
    probabilities: Tensor
    picked: Tensor


def entropy_bits(probabilities: Tensor) -> Tensor:
    bits: Tensor = torch.special.entr(probabilities).sum(1) / math.log(2)
    return bits


def encode_prompts(tokenizer: Any, prompts: Sequence[str], device: Any = "cpu") -> Any:
    """A left-padded batch; for a chat model, each prompt is a user's message."""
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    chat = tokenizer.chat_template is not None
    if chat:
        messages = [[{"role": "user", "content": prompt}] for prompt in prompts]
        prompts = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
    options = {"padding": True, "padding_side": "left", "add_special_tokens": not chat}
    return tokenizer(list(prompts), return_tensors="pt", **options).to(device)


def answer(model: Any, tokenizer: Any, prompt: str, **options: Any) -> str:
    """One sampled answer, through `generate` with these options."""
    inputs = encode_prompts(tokenizer, [prompt], model.device)
    start = 0 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    require_room(model, start + options["max_new_tokens"])
    output = model.generate(
        **inputs, do_sample=True, pad_token_id=tokenizer.pad_token_id, **options
    )
    return str(tokenizer.decode(output[0, start:], skip_special_tokens=True))


@torch.no_grad()
def sample(
    model: Any,
    inputs: Any,
    steps: int,
    sampling: Sampling,
    choose: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
    *,
    may_end: bool = False,
    with_states: bool = True,
) -> Iterator[Step]:
    """`choose(input_ids, tokens, probabilities)` replaces the draw.

    Rows never stop; unless `may_end`, they can't sample an end token either. Without
    `with_states`, each step's `hidden` is empty.
    """
    input_ids, mask = inputs["input_ids"], inputs["attention_mask"]
    require_room(model, input_ids.shape[1] + steps)
    cache = DynamicCache(config=model.config)
    make_roomy(cache, steps)
    positions, new = (mask.cumsum(1) - 1).clamp(min=0), input_ids
    ends = model.generation_config.eos_token_id
    for _ in range(steps):
        output = forward_with_cache(
            model,
            cache,
            input_ids=new,
            attention_mask=mask,
            position_ids=positions,
            logits_to_keep=1,
            output_hidden_states=with_states,
        )
        logits = output.logits[:, -1]
        if ends is not None and not may_end:
            logits[:, ends] = -torch.inf
        tokens, probabilities = sampling.likeliest(logits)
        if choose is None:
            new = tokens.gather(1, torch.multinomial(probabilities, 1))
        else:
            new = choose(input_ids, tokens, probabilities)[:, None]
        hidden = output.hidden_states[-1][:, -1] if with_states else logits.new_empty(0)
        yield Step(input_ids, hidden, tokens, probabilities, new[:, 0])
        input_ids = torch.cat([input_ids, new], dim=1)
        mask, positions = torch.cat([mask, torch.ones_like(new)], dim=1), positions[:, -1:] + 1
