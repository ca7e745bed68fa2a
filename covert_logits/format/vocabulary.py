"""A tokenizer, and the bytes and the unit of each of its tokens."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from ..arithmetic import SILENT
from ..arrays import Indices, TokenIds, Units
from ..errors import InputError, VocabularyMismatchError
from .tokenizer_files import tokenizer_json_of
from .tokenizing import Tokenizing
from .units import UnitRule

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = dict(enumerate(sorted(set(range(256)) - set(_PRINTABLE)), start=256))
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")


class _Spellings(NamedTuple):
    tokens: list[bytes]
    added: dict[int, str]


class Vocabulary:
    def __init__(self, tokenizer_json: str, rule: UnitRule) -> None:
        self.tokenizer_json, self.rule = tokenizer_json, rule

    @classmethod
    def of(cls, source: object, rule: UnitRule) -> "Vocabulary":
        return cls(tokenizer_json_of(source), rule)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.tokenizer_json)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @cached_property
    def tokens(self) -> list[bytes]:
        """The bytes of each id. Special tokens have none."""
        return self._spellings.tokens

    @cached_property
    def model_hash(self) -> str:
        """Of the tokens that aren't added ones, so it is the same in any file or wrapper."""
        added = self._spellings.added
        own = ((i, token) for i, token in enumerate(self.tokens) if token and i not in added)
        return hashlib.sha256("".join(f"{i} {t.hex()}\n" for i, t in own).encode()).hexdigest()

    @cached_property
    def _spellings(self) -> _Spellings:
        spec = json.loads(self.tokenizer_json)
        vocab, suffix = spec["model"]["vocab"], spec["model"].get("end_of_word_suffix") or ""
        ids = vocab if isinstance(vocab, dict) else {text: i for i, (text, _) in enumerate(vocab)}
        decoders = json.dumps(spec["decoder"])
        byte_level, byte_fallback = '"ByteLevel"' in decoders, '"ByteFallback"' in decoders
        added = spec["added_tokens"]
        tokens = [b""] * (1 + max([*ids.values(), *(token["id"] for token in added)]))
        for text, i in ids.items():
            text = text.removesuffix(suffix)
            if byte_level:
                tokens[i] = text.translate(_BYTE_OF).encode("latin-1", "replace")
            elif byte_fallback and (byte := _FALLBACK_BYTE.fullmatch(text)):
                tokens[i] = bytes.fromhex(byte[1])
            else:
                tokens[i] = text.replace("▁", " ").encode()
        for token in added:
            tokens[token["id"]] = b"" if token["special"] else token["content"].encode()
        return _Spellings(tokens, {token["id"]: token["content"] for token in added})

    @cached_property
    def units(self) -> Units:
        """The unit of each id, then one SILENT entry for all ids past the end."""
        units = np.array([*map(self.rule.unit_of, self.tokens), SILENT], np.int64)
        units[[i for i, text in self._spellings.added.items() if self.rule.is_markup(text)]] = (
            SILENT
        )
        return units

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, text: str) -> TokenIds:
        return self._tokenizing.ids(_valid(text))

    def offsets(self, text: str, wanted: Indices | None = None) -> Indices:
        """[tokens, 2]: the characters that each token of `encode(text)` covers.

        `wanted` picks tokens, in rising order.
        """
        return self._tokenizing.offsets(_valid(text), wanted)

    @cached_property
    def _tokenizing(self) -> Tokenizing:
        return Tokenizing(self.tokenizer, self.tokens)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids)))

    def checked_ids(self, ids: object) -> TokenIds:
        """A flat array of valid ids, with those of a padded output layer moved to the end entry."""
        array = np.asarray(
            ids.tolist() if hasattr(ids, "is_cuda") and hasattr(ids, "tolist") else ids
        )
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise InputError("Pass one text, or one flat sequence of integer token ids.")
        if array.size and (least := array[array.argmin()]) < 0:
            raise InputError(f"Token id {least} is negative; remove placeholders first.")
        self.require_size(int(array[array.argmax()]) + 1 if array.size else 1, "The token ids")
        return np.minimum(array.astype(np.int64), len(self))

    def require_size(self, size: int, owner: str) -> None:
        # Output layers are often padded, but not to twice the tokenizer.
        if size > 2 * len(self):
            raise VocabularyMismatchError(
                f"{owner} can reach {size - 1}, but the key's tokenizer has {len(self)} tokens. "
                "Use a key made for this model's tokenizer."
            )

    def differences(self, other: "Vocabulary") -> int:
        """How many ids mean something else. Those after the shorter one's end don't count."""
        shared = min(len(self), len(other))
        ours, theirs = self.units[:shared], other.units[:shared]
        # Wrappers differ in which few tokens they call special.
        return int(np.count_nonzero((ours != theirs) & (ours != SILENT) & (theirs != SILENT)))

    def require_same(self, other: "Vocabulary", owner: str) -> None:
        differing, shared = self.differences(other), min(len(self), len(other))
        if differing:
            raise VocabularyMismatchError(
                f"{owner} uses another tokenizer than the key ({differing} of {shared} tokens "
                "differ). Make a key for it with `covert-logits keygen`."
            )


def _valid(text: str) -> str:
    """Half of a surrogate pair, as a cut JSON string can hold, becomes one "?"."""
    return text.encode(errors="replace").decode()
