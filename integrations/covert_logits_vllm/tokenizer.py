"""The key, checked against the tokenizer that vLLM has loaded."""

from typing import Any

from tokenizers import Tokenizer, decoders, models
from vllm.tokenizers import cached_tokenizer_from_config

from covert_logits import Key
from covert_logits.format.vocabulary import Vocabulary


def key_for(model: Any, key: Key) -> Key:
    """`model` is vLLM's ModelConfig. An exported key takes its tokenizer."""
    return key.with_tokenizer(_loaded(model)) if key.needs_tokenizer else key


def require_tokenizer(model: Any, vocabulary: Vocabulary) -> None:
    owner = f"The model {model.model}"
    vocabulary.require_size(model.get_vocab_size(), f"{owner}'s ids")
    loaded = cached_tokenizer_from_config(model)
    tokenizer = _spellings_only(loaded) if getattr(loaded, "is_spm", False) else _loaded(model)
    vocabulary.require_same(Vocabulary.of(tokenizer, vocabulary.rule), owner)


def _loaded(model: Any) -> Any:
    """Or its name, if it is of a kind that only its files describe."""
    tokenizer = cached_tokenizer_from_config(model)
    is_known = hasattr(tokenizer, "backend_tokenizer") or getattr(tokenizer, "is_tekken", False)
    return tokenizer if is_known else model.tokenizer


def _spellings_only(mistral: Any) -> Tokenizer:
    """Mistral's SentencePiece models may lack a tokenizer.json, and comparing needs no merges."""
    pieces = {piece: i for i, piece in enumerate(mistral.tokenizer.vocab())}
    tokenizer = Tokenizer(models.BPE(pieces, []))
    tokenizer.decoder = decoders.ByteFallback()
    tokenizer.add_special_tokens(mistral.all_special_tokens)
    return tokenizer
