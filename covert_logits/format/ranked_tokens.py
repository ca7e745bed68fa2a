"""Tokens ranked as in tiktoken, as the JSON of a `tokenizers` BPE that gives the same ids.

transformers has a converter, but it needs tiktoken, renumbers special tokens after a gap, and
takes the split pattern as it is.
"""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tokenizers import Regex, pre_tokenizers

from ..errors import CovertLogitsError
from .split_patterns import translated

# Far above any model's vocabulary. A table with an entry for each id must fit in memory.
MAX_TOKEN_ID = 1 << 24
_BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": False,
    "use_regex": False,
}


class AddedToken(NamedTuple):
    id: int
    content: str
    special: bool = True


def ranked_tokens_json(
    ids: Mapping[bytes, int], pattern: str, added: Iterable[AddedToken] = ()
) -> str:
    """`ids` rise with the ranks. Ids that nothing has are left out, which makes them silent."""
    if any(bytes([byte]) not in ids for byte in range(256)):
        raise CovertLogitsError("it lacks a token for some single bytes; download it again")
    stand_ins = _stand_ins()
    vocab = {
        token.decode("latin-1").translate(stand_ins): ids[token]
        for token in sorted(filter(None, ids), key=ids.__getitem__)
    }
    # tiktoken joins any two neighbours that spell a token, the lowest rank first.
    merges = [
        (token[:cut], token[cut:])
        for token in vocab
        for cut in range(1, len(token))
        if token[:cut] in vocab and token[cut:] in vocab
    ]
    # One id can have one name only. An added token keeps its id only if the model has it too.
    by_id = {token.id: token for token in reversed(list(added))}
    count = len(vocab) + len(by_id)
    vocab |= {token.content: token.id for token in by_id.values()}
    if len(set(vocab.values())) != count or not all(0 <= i < MAX_TOKEN_ID for i in vocab.values()):
        raise CovertLogitsError(
            "its token ids clash or are out of range; check that its files belong together"
        )
    as_written = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    spec = {
        "version": "1.0",
        "added_tokens": [token._asdict() | as_written for token in sorted(by_id.values())],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [_splitter(pattern), _BYTE_LEVEL]},
        "decoder": _BYTE_LEVEL,
        "model": {"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": merges},
    }
    return json.dumps(spec, ensure_ascii=False, separators=(",", ":"))


def _stand_ins() -> dict[int, str]:
    """The character that `ByteLevel` writes for each byte that doesn't stand for itself."""
    alphabet = set(pre_tokenizers.ByteLevel.alphabet())
    unprintable = [byte for byte in range(256) if chr(byte) not in alphabet]
    return {byte: chr(256 + i) for i, byte in enumerate(unprintable)}


def _splitter(pattern: str) -> dict[str, object]:
    if not (pattern := translated(pattern)):
        raise CovertLogitsError("its split pattern is empty; correct it")
    try:
        Regex(pattern)
    except Exception as error:  # tokenizers raises plain Exception
        raise CovertLogitsError(f"its split pattern is invalid ({error}); correct it") from error
    # Like tiktoken, keep the matches and drop what lies between them.
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}
