"""All that differs between the supported releases of transformers."""

import inspect
from typing import Any

from transformers import Cache, GenerationMixin

from covert_logits import CannotMarkError

# The keyword and the output field, renamed in 5.24. Earlier releases ignore the new name without
# an error, and later ones warn of the old.
CACHE_NAME = (
    "cache"
    if "cache" in inspect.signature(GenerationMixin.prepare_inputs_for_generation).parameters
    else "past_key_values"
)


def cached_length(cache: Cache) -> int:
    """A recurrent layer counts in a tensor, which it goes on changing."""
    try:
        return int(cache.get_seq_length())
    except ValueError:  # older releases count in attention layers only
        return 0


def forward_with_cache(model: Any, cache: Cache, **inputs: Any) -> Any:
    """A forward pass that reads and extends `cache`."""
    known = cached_length(cache)
    output = model(**inputs, **{CACHE_NAME: cache}, use_cache=True)
    # A model that has another name for it would predict from the newest tokens alone.
    if cached_length(cache) == known:
        raise CannotMarkError(
            f"This {model.config.model_type} model keeps no attention cache in `{CACHE_NAME}`, "
            "which planning, training heads and lookahead need. Use another model, or `generate` "
            "without lookahead."
        )
    return output
