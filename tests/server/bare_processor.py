"""Our vLLM processor without an engine, on tensors laid out as vLLM's runner holds them."""

from types import SimpleNamespace

import torch
import vllm.v1.worker.cpu.shm  # noqa: F401  (CPU stand-ins for its pinned buffers)

from covert_logits_vllm import engine_options
from covert_logits_vllm.processor import CovertProcessor

from ..support import KEY_FILE


def bare_processor(requests, tokens, vocab_size):
    """Returns `step(logits, length)`, for a batch whose generated tokens are tokens[:, :length]."""
    slots = torch.arange(len(requests))
    zeros, lengths = torch.zeros((2, len(requests)), dtype=torch.int32)
    state = SimpleNamespace(
        device=slots.device,
        max_num_reqs=len(requests),
        vocab_size=vocab_size,
        all_token_ids=SimpleNamespace(gpu=tokens),
        prompt_len=SimpleNamespace(gpu=zeros),
        total_len=SimpleNamespace(gpu=lengths),
    )
    config = SimpleNamespace(
        **engine_options(KEY_FILE),
        model_config=SimpleNamespace(model="none"),
        num_speculative_tokens=0,
    )
    processor = CovertProcessor(config, state)
    for slot, params in enumerate(requests):
        processor.add_request(slot, params)
    processor.apply_staged_writes()

    def step(logits, length):
        lengths.fill_(length)
        return processor.draw(logits, slots, None, None, None)

    return step
