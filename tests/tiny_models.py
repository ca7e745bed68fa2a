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


def exact_llama(vocab_size):
    """A model that never rounds, so every engine, batch and CPU gives it the same logits.

    Its state is the last token's embedding, which is all signs and so has a norm of exactly 1.
    Its output weights lie on a grid on which float32 adds exactly, in any order.
    """
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    model = tiny_llama(vocab_size, hidden_size=128, rms_norm_eps=1e-12, **heads)
    embeddings, output = model.get_input_embeddings().weight.data, model.lm_head.weight.data
    embeddings.copy_(torch.where(embeddings < 0, -1.0, 1.0))
    output.copy_((1.1 * output * 2**16).round() / 2**16)
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.data.zero_()
        layer.mlp.down_proj.weight.data.zero_()
    return model


def prompt_ids(rows=1, length=5):
    ids = torch.arange(300, 300 + rows * length).view(rows, length)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def generate(model, rows=1, tokens=50, inputs=None, **options):
    """The new token ids of each row."""
    inputs = inputs or prompt_ids(rows)
    options = {"do_sample": True, "max_new_tokens": tokens, "min_new_tokens": tokens} | options
    return model.generate(**inputs, **options)[:, inputs["input_ids"].shape[1] :].tolist()
