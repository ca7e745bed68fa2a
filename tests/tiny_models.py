"""Real architectures with random weights, for the test key's tokenizer."""

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import Glm4MoeConfig, Glm4MoeForCausalLM, LlamaConfig, LlamaForCausalLM
from transformers.modeling_layers import MtpModel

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


# Architectures whose cache can't hold branches side by side.
OTHER_CACHES = {
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "head_dim": 8,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mistral": {"sliding_window": 4},
}


def tiny_model(kind, vocab_size=4096, **sizes):
    torch.manual_seed(0)
    sizes = SIZES | OTHER_CACHES.get(kind, {}) | sizes
    config = transformers.AutoConfig.for_model(kind, vocab_size=vocab_size, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tiny_mtp(folder, patch, vocab_size=4096, layers=2):
    """A checkpoint with multi-token-prediction layers. `patch` must last as long as it is used."""
    experts = {"n_routed_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
    torch.manual_seed(0)
    config = Glm4MoeConfig(vocab_size=vocab_size, num_mtp_layers=layers, **experts, **SIZES)
    model = Glm4MoeForCausalLM(config)
    model.save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    # The constructor leaves the experts' weights as uninitialised memory.
    for number, layer in enumerate(MtpModel(model, layers).layers, start=2):
        for name, x in layer.state_dict().items():
            stored = f"model.layers.{number}.{name.removeprefix('mtp_block.')}"
            weights[stored] = ("norm" in name) + 0.3 * torch.randn(x.shape)
    save_file(weights, folder / "model.safetensors")
    # The class names the layer that follows the 46 of the real checkpoint.
    names = [rf"model\.layers\.{number}.*" for number in range(2, 2 + layers)]
    patch.setattr(Glm4MoeForCausalLM, "_keys_to_ignore_on_load_unexpected", names)
    return Glm4MoeForCausalLM.from_pretrained(folder)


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


def padded(rows=3):
    inputs = prompt_ids(rows, 6)
    inputs["attention_mask"][0, :3] = 0
    return inputs


def generate(model, rows=1, tokens=50, inputs=None, **options):
    """The new token ids of each row."""
    inputs = inputs or prompt_ids(rows)
    options = {"do_sample": True, "max_new_tokens": tokens, "min_new_tokens": tokens} | options
    return model.generate(**inputs, **options)[:, inputs["input_ids"].shape[1] :].tolist()
