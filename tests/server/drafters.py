"""Tiny checkpoints for each kind of speculation, around a folder with an `exact_llama`.

All but the n-grams draft the token that the model finds likeliest after the last one.
"""

import json
import shutil

import torch
from safetensors.torch import load_file, save_file

DRAFTS = 3
_FIRST_LAYER = "model.layers.0."


def speculating(kind, model_folder, folder):
    """Returns the folder to serve, and the flags."""
    config = {"method": kind, "num_speculative_tokens": DRAFTS}
    if kind == "ngram_gpu":
        config |= {"prompt_lookup_max": 2, "prompt_lookup_min": 1}
    elif kind == "draft_model":
        config["model"] = str(model_folder)
    elif kind == "eagle":
        config["model"] = str(_eagle_head(model_folder, folder / kind))
    else:
        model_folder = _with_mtp_layer(model_folder, folder / kind)
    return model_folder, ("--speculative-config", json.dumps(config))


def _eagle_head(source, folder):
    weights = load_file(source / "model.safetensors")
    head = {f"layers.0.{n}": x for n, x in _first_layer(weights).items() if "input_layer" not in n}
    size = weights["lm_head.weight"].shape[1]
    head["fc.weight"] = torch.eye(size, 2 * size)  # of the embedding and the state, the first
    head["embed_tokens.weight"] = weights["model.embed_tokens.weight"]
    return _save(source, folder, head, num_hidden_layers=1)


def _with_mtp_layer(source, folder):
    """MiMo is Qwen2 with an MTP layer, and Qwen2 is Llama with biases."""
    weights = load_file(source / "model.safetensors")
    for name in [
        name
        for name in weights
        if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight"))
    ]:
        weights[name.replace("weight", "bias")] = torch.zeros(len(weights[name]))
    layer, size = _first_layer(weights), weights["lm_head.weight"].shape[1]
    layer |= {f"{name}_layernorm.weight": torch.ones(size) for name in ("token", "hidden", "final")}
    layer["input_proj.weight"] = torch.eye(size, 2 * size).roll(size, 1)
    weights |= {f"model.mtp_layers.0.{name}": x for name, x in layer.items()}
    kind = {"architectures": ["MiMoForCausalLM"], "model_type": "qwen2"}
    return _save(source, folder, weights, num_nextn_predict_layers=1, **kind)


def _first_layer(weights):
    own = (name for name in weights if name.startswith(_FIRST_LAYER))
    return {name.removeprefix(_FIRST_LAYER): weights[name].clone() for name in own}


def _save(source, folder, weights, **settings):
    shutil.copytree(source, folder)
    save_file(weights, folder / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder
