"""Logits processors that make a random model write to a plan."""

from functools import cache

import torch


@cache
def word_ids(tokenizer):
    """Whole words, which come back as the same tokens when the text is read."""
    pieces = tokenizer.convert_ids_to_tokens(list(range(1000, 4000)))
    return [1000 + i for i, piece in enumerate(pieces) if piece[0] == "Ġ" and piece[1:].isalpha()]


def scripted(tokenizer, *plans):
    """A plan for each row, or one for all: a text is forced, and a number is that many free words.

    The end token follows. Each batch starts from the top.
    """
    words, lengths = word_ids(tokenizer), {}

    def steps_of(part):
        if isinstance(part, int):
            return [words] * part
        return [[token] for token in tokenizer.encode(part, add_special_tokens=False)]

    rows = [[step for part in plan for step in steps_of(part)] for plan in plans]

    def process(input_ids, scores):
        length = input_ids.shape[1]
        if length != lengths.get("next"):
            lengths["prompt"] = length
        lengths["next"], position = length + 1, length - lengths["prompt"]
        scores = torch.full_like(scores, -torch.inf)
        for index, row in enumerate(scores):
            steps = rows[index % len(rows)]
            row[steps[position] if position < len(steps) else tokenizer.eos_token_id] = 0
        return scores

    return process
