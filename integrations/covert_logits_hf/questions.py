"""Prompts that a chat model writes for itself, since few prompts teach a head few topics."""

import re
from typing import Any

import torch

from .sampling import Sampling, sample

_TOKENS = 32
_SAMPLING = Sampling(top_k=200, top_p=0.98)
_PLACE = "\0"
_WHOLE_SENTENCES = re.compile(r".*[.?!]", re.DOTALL)


def invent_questions(model: Any, tokenizer: Any, attempts: int) -> list[str]:
    """The model continues its template from where a user's message starts. Needs a template."""
    chat = tokenizer.apply_chat_template([{"role": "user", "content": _PLACE}], tokenize=False)
    opening = [chat.partition(_PLACE)[0]] * attempts
    inputs = tokenizer(opening, return_tensors="pt", add_special_tokens=False).to(model.device)
    steps = sample(model, inputs, _TOKENS, _SAMPLING, may_end=True)
    special, questions = set(tokenizer.all_special_ids), []
    for ids in torch.stack([step.picked for step in steps], dim=1).tolist():
        end = next((i for i, token in enumerate(ids) if token in special), len(ids))
        if found := _WHOLE_SENTENCES.match(tokenizer.decode(ids[:end])):
            questions.append(found[0].strip())
    return questions
