"""Real architectures with random weights, for the test key's tokenizer."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 2,
}


def tiny_llama(vocab_size=4096, seed=0, **sizes):
    torch.manual_seed(seed)
    return LlamaForCausalLM(LlamaConfig(vocab_size=vocab_size, **SIZES | sizes)).eval()


def prompt_ids(rows=1, length=5):
    ids = torch.arange(300, 300 + rows * length).view(rows, length)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def generate(model, rows=1, tokens=50, inputs=None, **options):
    """The new token ids of each row."""
    inputs = inputs or prompt_ids(rows)
    options = {"do_sample": True, "max_new_tokens": tokens, "min_new_tokens": tokens} | options
    return model.generate(**inputs, **options)[:, inputs["input_ids"].shape[1] :].tolist()
