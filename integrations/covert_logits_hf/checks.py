"""Refuse models and settings that would give unmarked or unreadable text."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache

from covert_logits.format.units import UnitRule
from covert_logits.format.vocabulary import Vocabulary
from covert_logits.pick.obstacles import Obstacle, find_obstacle

CONTINUOUS_BATCHING = (
    "Continuous batching (`generate_batch`, cache_implementation='paged') hides the rows' history, "
    "so it can't carry the mark. Use `generate` with another cache, or vLLM."
)


def require_sampling(config: Any) -> None:
    """`config` is a call's complete GenerationConfig."""
    obstacle = find_obstacle(
        do_sample=bool(config.do_sample),
        num_beams=config.num_beams,
        top_k=config.top_k,
        top_p=config.top_p,
        min_p=config.min_p,
    )
    if obstacle is None and config.assistant_ensemble_weight is not None:
        obstacle = Obstacle("an ensemble with the assistant", "leave assistant_ensemble_weight out")
    if obstacle:
        raise obstacle.error()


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
    if name and (local := Path(name, "tokenizer.json")).is_file():
        return local
    with suppress(ValueError):  # not a hub name
        if isinstance(cached := try_to_load_from_cache(name, "tokenizer.json"), str):
            return Path(cached)
    return None


@lru_cache(maxsize=4)
def _vocabulary_at(path: Path, modified: int, rule: UnitRule) -> Vocabulary:
    return Vocabulary.of(path, rule)
