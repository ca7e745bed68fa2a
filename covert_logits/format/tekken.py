"""Mistral's tekken tokenizers, from a file or loaded.

Their special tokens take the first ids, and no text encodes to one: "[INST]" in a text is ordinary
characters. So those ids are left out, where added tokens would be matched in text.
"""

import base64
from collections.abc import Mapping
from typing import TypedDict

from ..errors import CovertLogitsError
from .ranked_tokens import ranked_tokens_json
from .tiktoken_files import Encoding

# vLLM's tokenizer and transformers' backend wrap mistral_common's three layers.
_MAX_WRAPPERS = 4


class _Config(TypedDict):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int


class _Token(TypedDict):
    rank: int
    token_bytes: str


class TekkenFile(TypedDict):
    config: _Config
    vocab: list[_Token]


def tekken_file_json(fields: TekkenFile) -> str:
    config = fields["config"]
    first_id = config["default_num_special_tokens"]
    size = config["default_vocab_size"] - first_id  # a file lists more tokens than its model has
    ranks = {base64.b64decode(t["token_bytes"]): t["rank"] for t in fields["vocab"][:size]}
    if len(ranks) != size or list(ranks.values()) != list(range(size)):
        raise CovertLogitsError("some of its tokens are missing or repeated; download it again")
    return _shifted_json(ranks, config["pattern"], first_id)


def loaded_tekken_json(source: object) -> str | None:
    """None if `source` is no Tekkenizer, and wraps none."""
    for _ in range(_MAX_WRAPPERS + 1):
        model, first_id = getattr(source, "_model", None), getattr(source, "num_special_tokens", "")
        if isinstance(model, Encoding) and isinstance(first_id, int):
            return _shifted_json(model._mergeable_ranks, model._pat_str, first_id)
        source = getattr(source, "instruct_tokenizer", getattr(source, "tokenizer", None))
    return None


def _shifted_json(ranks: Mapping[bytes, int], pattern: str, first_id: int) -> str:
    return ranked_tokens_json({token: first_id + rank for token, rank in ranks.items()}, pattern)
