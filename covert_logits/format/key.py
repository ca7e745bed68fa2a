"""The key: a secret, the settings, the code and the tokenizer, in one file."""

import hmac
import operator
import os
import secrets
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import SupportsIndex

import numpy as np

from ..arithmetic import MAX_CONTEXT_WIDTH
from ..arrays import Bits, CipherKey
from ..errors import CovertLogitsError, KeyFileError, PayloadError, VocabularyMismatchError
from . import key_export, key_file, polar, versions
from .key_file import KeySettings
from .tokenizer_files import tokenizer_json_of
from .vocabulary import Vocabulary

MAX_PAYLOAD_BITS = 256
MAX_NONCE_BITS = 32
MAX_PRESENCE_BITS = 4096
ENUMERABLE_BITS = 8
MAKE_ANOTHER_KEY = (
    "A key from `keygen --for-server` takes each payload once, or answers would repeat each other. "
    "To reuse payloads, make a key with `covert-logits keygen MODEL`, without --for-server."
)
# Seal bits over code bits is this over the message's length: simulated best at alpha 1e-6.
_SEAL_RATIO = 29


class Key:
    """Everything that marking and detection need. Make one with `generate` or `load`.

    Whoever holds it can read and forge marks. `key_id` is public, and `repr` shows no secret.
    """

    def __init__(
        self, secret: bytes, settings: KeySettings, exported_id: str | None = None
    ) -> None:
        self._secret = secret
        self._settings = settings
        self._exported_id = exported_id
        self.payload_bits: int = settings["payload_bits"]
        self.nonce_bits: int = settings["nonce_bits"]
        self.code_bits: int = settings["code_bits"]
        self.seal_bits: int = settings["seal_bits"]
        self.presence_bits: int = settings["presence_bits"]
        self.context_widths: tuple[int, ...] = tuple(settings["context_widths"])
        self.tokenizer_name: str | None = settings["tokenizer_name"]
        self.unique_payloads = settings.get("unique_payloads", False)
        fields = settings.get("rules", versions.VERSION_1)
        self.rules = versions.rules_of(settings["version"], fields, self.context_widths)

    @classmethod
    def generate(
        cls,
        tokenizer: object,
        *,
        payload_bits: int = 32,
        nonce_bits: int | None = None,
        presence_bits: int = 0,
        context_widths: Sequence[int] | None = None,
        for_server: bool = False,
    ) -> "Key":
        """Make a new random key. `save` keeps it.

        Args:
            tokenizer: A hub name, a folder, a file or a loaded tokenizer, also tekken or tiktoken.
                None makes a key for `covert_logits.actions` alone.
            payload_bits: 0 to 256. With 0, a text is only found to be marked or not.
            nonce_bits: 0 to 32, and 8 by default. They are drawn for each response, so that one
                payload gives many texts, and each costs about a bit of evidence.
            presence_bits: A multiple of 32, up to 4,096. They show a mark in weaker text, but
                bias a fixed key's choices.
            context_widths: Rising, from 1 to 16. Narrow contexts survive edits; wider ones take
                over when those repeat. The default is (3, 6, 12).
            for_server: Make a key for record numbers, which needs less text and survives more
                edits. It has no nonce and narrower contexts, so each payload is for one response.

        Raises:
            CovertLogitsError: A setting is out of range, or the tokenizer can't be loaded.
        """
        if for_server and (nonce_bits or not payload_bits):
            raise CovertLogitsError(
                "A key for a server has no nonce, and needs a payload: leave those sizes out."
            )
        if nonce_bits is None:
            nonce_bits = 0 if for_server else 8
        if context_widths is None:
            context_widths = versions.SERVER_WIDTHS if for_server else versions.DEFAULT_WIDTHS
        _require_range("payload_bits", payload_bits, MAX_PAYLOAD_BITS)
        _require_range("nonce_bits", nonce_bits, MAX_NONCE_BITS)
        _require_range("presence_bits", presence_bits, MAX_PRESENCE_BITS)
        if presence_bits % 32:
            raise CovertLogitsError("presence_bits must be a multiple of 32.")
        widths = list(context_widths)
        allowed = set(range(1, MAX_CONTEXT_WIDTH + 1))
        if not widths or widths != sorted(allowed.intersection(widths)):
            raise CovertLogitsError(f"context_widths must rise, within 1 to {MAX_CONTEXT_WIDTH}.")
        k, n, seal_bits = payload_bits + nonce_bits, 0, 256
        if k > ENUMERABLE_BITS:
            n = 1 << (256 * k // _SEAL_RATIO).bit_length()
            seal_bits = _SEAL_RATIO * n // k // 32 * 32
        fields = versions.latest_fields(widths)
        rule = versions.rules_of(versions.LATEST, fields, widths).units
        packed = None if tokenizer is None else key_file.pack(tokenizer_json_of(tokenizer))
        named = isinstance(tokenizer, str | Path)
        settings: KeySettings = {
            "format": key_file.FORMAT,
            "version": versions.LATEST,
            "payload_bits": payload_bits,
            "nonce_bits": nonce_bits,
            "code_bits": n,
            "seal_bits": seal_bits,
            "presence_bits": presence_bits,
            "context_widths": widths,
            "tokenizer_name": str(tokenizer) if named else getattr(tokenizer, "name_or_path", None),
            "unique_payloads": bool(for_server),
            "message_inputs": polar.best_inputs(k, n),
            "rules": fields,
            "vocabulary_sha256": packed and key_file.unpack(packed, rule).model_hash,
            "tokenizer_sha256": key_file.tokenizer_hash(packed),
            "tokenizer": packed,
        }
        return cls(secrets.token_bytes(32), settings)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, tokenizer: object = None) -> "Key":
        """Read a key, from this release or an earlier one.

        Args:
            path: A key file, a file with the line from `export`, or "env:NAME" for a variable.
            tokenizer: For an exported key, its tokenizer, in any form that `generate` takes.

        Raises:
            KeyFileError: The key is missing, damaged, or from a newer release.
            VocabularyMismatchError: `tokenizer` isn't the exported key's.
        """
        found = key_file.read(path)
        if isinstance(found, KeyFileError):
            del path  # it may be the key's text, given by mistake, and tools print frames' locals
            raise found
        key = cls(*found)
        del found
        return key if tokenizer is None else key.with_tokenizer(tokenizer)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a new file that only its owner can read.

        Raises:
            KeyFileError: `path` exists, since a key is never replaced, or it can't be written.
        """
        if self._exported_id:
            raise KeyFileError("An exported key makes no key file; store the line from `export`.")
        if error := key_file.write(path, self._secret, self._settings):
            raise error

    def export(self) -> str:
        """The key without its tokenizer, as one secret line of under 4 KB. Its id is the same."""
        fields: dict[str, object] = {**self._settings, "tokenizer": None}
        if fields.pop("generator", None) is not None:
            fields["message_inputs"] = polar.inputs_of(self.generator)
            fields["vocabulary_sha256"] = self._settings["tokenizer"] and self.vocabulary.model_hash
        return key_export.encode({"key_id": self.key_id, "secret": self._secret.hex(), **fields})

    @property
    def needs_tokenizer(self) -> bool:
        """An exported key does, until `with_tokenizer`."""
        return bool(self._settings.get("vocabulary_sha256")) and not self._settings["tokenizer"]

    def with_tokenizer(self, tokenizer: object) -> "Key":
        """This key, able to mark and detect. One that needs no tokenizer is returned as it is.

        Raises:
            VocabularyMismatchError: The key was made for another tokenizer.
        """
        if not self.needs_tokenizer:
            return self
        packed = key_file.pack(tokenizer_json_of(tokenizer))
        key = Key(self._secret, self._settings | {"tokenizer": packed}, self.key_id)
        if key.vocabulary.model_hash != self._settings["vocabulary_sha256"]:
            raise VocabularyMismatchError(
                f"Key {self.key_id} was made for another tokenizer than this one{self._made_for}."
            )
        return key

    def missing_tokenizer(self) -> CovertLogitsError:
        return CovertLogitsError(
            f"Key {self.key_id} was exported without its tokenizer{self._made_for}. Give its name "
            "or folder with --tokenizer, or as `Key.load(path, tokenizer=...)`."
        )

    @property
    def _made_for(self) -> str:
        return f" (it is for {self.tokenizer_name})" if self.tokenizer_name else ""

    @cached_property
    def key_id(self) -> str:
        """Public. It commits to the secret and to every setting."""
        return self._exported_id or key_file.key_id_of(self._secret, self._settings)

    @property
    def message_bits(self) -> int:
        return self.payload_bits + self.nonce_bits

    @cached_property
    def generator(self) -> Bits:
        """The polar code's generator matrix, [message_bits, code_bits] bits."""
        if (inputs := self._settings.get("message_inputs")) is not None:
            return polar.generator_matrix(self.message_bits, self.code_bits, inputs)
        packed = np.frombuffer(bytes.fromhex("".join(self._settings["generator"])), np.uint8)
        return np.unpackbits(packed, bitorder="little").reshape(self.message_bits, self.code_bits)

    @property
    def vocabulary(self) -> Vocabulary:
        if self._settings["tokenizer"] is None:
            if self.needs_tokenizer:
                raise self.missing_tokenizer()
            raise CovertLogitsError("This key has no tokenizer, so it can only mark actions.")
        return key_file.unpack(self._settings["tokenizer"], self.rules.units)

    @cached_property
    def secret_pieces(self) -> list[bytes]:
        """For recognising this key in an input: any 11 bytes in a row of its secret hold one."""
        return [self._secret[start : start + 8] for start in range(0, len(self._secret) - 7, 4)]

    def subkey(self, purpose: str, data: bytes = b"") -> CipherKey:
        """Eight words that are independent for each purpose and data."""
        digest = hmac.digest(self._secret, purpose.encode() + b"\0" + data, "sha256")
        return np.frombuffer(digest, "<u4").copy()

    def checked_payload(self, payload: object) -> int:
        """Return `payload` as an int, or raise `PayloadError` if it doesn't fit this key."""
        if payload is None and self.payload_bits == 0:
            return 0
        if isinstance(payload, bool) or not isinstance(payload, SupportsIndex):
            raise PayloadError(f"A payload must be an integer, not {type(payload).__name__}.")
        if not 0 <= (value := operator.index(payload)) < 1 << self.payload_bits:
            raise PayloadError(
                f"The payload doesn't fit this key's {self.payload_bits} bits (0 to "
                f"{(1 << self.payload_bits) - 1}). Make a key with more `payload_bits`."
            )
        return value

    def __repr__(self) -> str:
        return f"Key(key_id={self.key_id!r}, payload_bits={self.payload_bits})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self.key_id == other.key_id

    def __hash__(self) -> int:
        return hash(self.key_id)


def _require_range(name: str, value: int, most: int) -> None:
    if type(value) is not int or not 0 <= value <= most:
        raise CovertLogitsError(f"{name} must be an integer from 0 to {most}, not {value!r}.")
