"""Marked answers of a fixed length, for `plan` and the benchmarks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from covert_logits import Key
from covert_logits.format.message import ResponseMark

from .batch import BatchProcessor
from .calls import Call
from .lookahead import Lookahead
from .sampling import Sampling, entropy_bits, sample


class Survey(NamedTuple):
    ids: list[list[int]]
    marks: list[ResponseMark | None]
    entropy: float  # of the final distributions, in bits a token


def survey(
    model: Any,
    inputs: Any,
    key: Key,
    payloads: Sequence[int | None],
    steps: int,
    sampling: Sampling,
    *,
    lookahead: Lookahead | None = None,
    seed: int = 0,
    may_end: bool = False,
) -> Survey:
    run = None if lookahead is None else lookahead.begin(model, key, sampling)
    batch = BatchProcessor(key, Call(key, tuple(payloads), seed).next_rows, lookahead=run)
    shape = len(payloads), model.config.get_text_config().vocab_size

    def choose(input_ids: Tensor, tokens: Tensor, probabilities: Tensor) -> Tensor:
        scores = probabilities.new_full(shape, -torch.inf).scatter_(1, tokens, probabilities.log())
        kept = batch(input_ids, scores).gather(1, tokens).softmax(1)
        return tokens.gather(1, torch.multinomial(kept, 1))[:, 0]

    model, options = model if run is None else run.model, {"may_end": may_end, "with_states": False}
    try:
        columns = [
            (step.picked, entropy_bits(step.probabilities))
            for step in sample(model, inputs, steps, sampling, choose, **options)
        ]
    finally:
        batch.close()
    ids, entropy = (torch.stack(part, dim=1) for part in zip(*columns, strict=True))
    return Survey(ids.tolist(), [row.mark for row in batch.rows], entropy.mean().item())
