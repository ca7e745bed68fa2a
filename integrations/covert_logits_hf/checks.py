"""Refuse models and settings that would give unmarked or unreadable text."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache

from covert_logits import CannotMarkError
from covert_logits.units import Vocabulary

CONTINUOUS_BATCHING = (
    "Continuous batching (`generate_batch`, cache_implementation='paged') hides the rows' history, "
    "so it can't carry the mark. Use `generate` with another cache, or vLLM."
)


def require_sampling(config: Any) -> None:
    """`config` is a call's complete GenerationConfig."""
    problems = {
        "Greedy decoding": (not config.do_sample, "pass do_sample=True"),
        "Beam search": ((config.num_beams or 1) > 1, "pass num_beams=1"),
        "top_k=1": (config.top_k == 1, "raise top_k"),
        "top_p=0": (config.top_p == 0, "raise top_p"),
        "min_p=1": ((config.min_p or 0) >= 1, "lower min_p"),
        "An ensemble with the assistant": (
            config.assistant_ensemble_weight is not None,
            "leave assistant_ensemble_weight out",
        ),
    }
    for setting, (applies, fix) in problems.items():
        if applies:
            raise CannotMarkError(f"{setting} can't carry the mark: {fix}.")


def require_vocabulary(model: Any, vocabulary: Vocabulary) -> None:
    """Compare tokenizers where the model's is on disk, and sizes in any case."""
    name = model.config.name_or_path
    owner = f"The model {name}".strip()
    vocabulary.require_size(model.config.get_text_config(decoder=True).vocab_size, f"{owner}'s ids")
    if path := tokenizer_file(name):
        vocabulary.require_same(_vocabulary_at(path, path.stat().st_mtime_ns), owner)


def tokenizer_file(name: str) -> Path | None:
    if name and (local := Path(name, "tokenizer.json")).is_file():
        return local
    with suppress(ValueError):  # not a hub name
        if isinstance(cached := try_to_load_from_cache(name, "tokenizer.json"), str):
            return Path(cached)
    return None


@lru_cache(maxsize=4)
def _vocabulary_at(path: Path, modified: int) -> Vocabulary:
    return Vocabulary.of(path)
