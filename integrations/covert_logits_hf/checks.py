"""Refuse models and settings that would give unmarked or unreadable text."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from torch.nn import Module
from transformers import GenerationMixin

from covert_logits import CannotMarkError
from covert_logits.format.units import UnitRule
from covert_logits.format.vocabulary import Vocabulary
from covert_logits.pick.obstacles import Obstacle, find_obstacle

CONTINUOUS_BATCHING = (
    "Continuous batching (`generate_batch`, cache_implementation='paged') hides the rows' history, "
    "so it can't carry the mark. Use `generate` with another cache, or vLLM."
)


def sampling_obstacle(config: Any) -> Obstacle | None:
    """`config` is a call's complete GenerationConfig."""
    obstacle = find_obstacle(
        do_sample=bool(config.do_sample),
        num_beams=config.num_beams,
        top_k=config.top_k,
        top_p=config.top_p,
        min_p=config.min_p,
    )
    if obstacle is None and config.assistant_ensemble_weight is not None:
        return Obstacle("an ensemble with the assistant", "leave assistant_ensemble_weight out")
    return obstacle


def require_text_model(model: Any) -> None:
    """Refuse what can be told before the model runs, and so before it streams anything."""
    name = type(model).__name__
    if "text" not in getattr(model, "output_modalities", ("text",)):
        raise CannotMarkError(f"{name} doesn't write text, so it can't carry the mark.")
    parts = model.modules() if isinstance(model, Module) else [model]
    if not any(isinstance(part, GenerationMixin) for part in parts):
        raise own_decoding(model)


def has_foreign_hooks(model: Module) -> bool:
    """A user's hook, as for steering, may treat a pass over branches unlike a plain one."""
    ours = ("transformers.", "accelerate.", "torch.", "covert_logits_hf.")
    return any(
        not str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith(ours)
        for part in model.modules()
        for hook in (*part._forward_pre_hooks.values(), *part._forward_hooks.values())
    )


def own_decoding(model: Any) -> CannotMarkError:
    return CannotMarkError(
        f"{type(model).__name__} decodes in a way of its own here, which can't carry the mark. "
        "Use a model and a method that go through transformers' plain sampling."
    )


def require_vocabulary(model: Any, vocabulary: Vocabulary) -> None:
    """Compare tokenizers where the model's is on disk, and sizes in any case."""
    name = model.config.name_or_path
    owner = f"The model {name}".strip()
    vocabulary.require_size(model.config.get_text_config(decoder=True).vocab_size, f"{owner}'s ids")
    if path := tokenizer_file(name):
        vocabulary.require_same(
            _vocabulary_at(path, path.stat().st_mtime_ns, vocabulary.rule), owner
        )


def tokenizer_file(name: str) -> Path | None:
    for file in ("tokenizer.json", "tekken.json"):
        if name and (local := Path(name, file)).is_file():
            return local
        with suppress(ValueError):  # not a hub name
            if isinstance(cached := try_to_load_from_cache(name, file), str):
                return Path(cached)
    return None


@lru_cache(maxsize=4)
def _vocabulary_at(path: Path, modified: int, rule: UnitRule) -> Vocabulary:
    return Vocabulary.of(path, rule)
