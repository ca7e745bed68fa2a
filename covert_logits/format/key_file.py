"""A key's fields and its file. No error from here holds a secret, in its text or in its frames."""

import base64
import hashlib
import json
import os
import re
import tempfile
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from ..errors import KeyFileError
from .units import UnitRule
from .versions import LATEST, RuleFields
from .vocabulary import Vocabulary

FORMAT = "covert-logits-key"
MAX_KEY_FILE_BYTES = 64 << 20
_MAY_HOLD_A_SECRET = re.compile(rf"[0-9a-fA-F]{{32}}|[{{\n]|{FORMAT}[:\"']|.{{300}}")


class KeySettings(TypedDict):
    """The fields of a key file, apart from its secret and its id."""

    format: str
    version: int
    payload_bits: int
    nonce_bits: int
    code_bits: int
    seal_bits: int
    presence_bits: int
    context_widths: list[int]
    tokenizer_name: str | None
    tokenizer: str | None
    generator: NotRequired[list[str]]  # version 1; the rest are version 2
    message_inputs: NotRequired[list[int]]
    rules: NotRequired[RuleFields]
    unique_payloads: NotRequired[bool]
    tokenizer_sha256: NotRequired[str | None]
    vocabulary_sha256: NotRequired[str | None]


def key_id_of(secret: bytes, settings: KeySettings) -> str:
    """From version 2, a hash stands in for the tokenizer, so a key can travel without it."""
    fields = {"secret": secret.hex(), **settings}
    if "tokenizer_sha256" in settings:
        del fields["tokenizer"]
    canonical = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]


def tokenizer_hash(packed: str | None) -> str | None:
    return None if packed is None else hashlib.sha256(packed.encode()).hexdigest()


@lru_cache(maxsize=4)
def pack(tokenizer_json: str) -> str:
    return base64.b64encode(zlib.compress(tokenizer_json.encode())).decode()


@lru_cache(maxsize=8)  # the keys of a ring usually share one tokenizer
def unpack(packed: str, rule: UnitRule) -> Vocabulary:
    return Vocabulary(zlib.decompress(base64.b64decode(packed)).decode(), rule)


def read(path: str | os.PathLike[str]) -> tuple[bytes, KeySettings] | KeyFileError:
    """The error is returned, so that its traceback has no frame with the file's content."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_KEY_FILE_BYTES)
    except (OSError, TypeError, ValueError) as error:
        if _MAY_HOLD_A_SECRET.search(str(path)):
            return KeyFileError("Can't read that key file. Give the file's path, not its content.")
        return KeyFileError(f"Can't read the key file {path}: {getattr(error, 'strerror', error)}.")
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        return KeyFileError(f"{path} is damaged or is not a covert-logits key file.")
    if isinstance(fields.get("version"), int) and fields["version"] > LATEST:
        return KeyFileError(f"{path} is from a newer release; upgrade covert-logits.")
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        key_id, secret = fields.pop("key_id"), bytes.fromhex(fields.pop("secret"))
        settings, held = cast(KeySettings, fields), tokenizer_hash(fields["tokenizer"])
        if key_id_of(secret, settings) == key_id and settings.get("tokenizer_sha256", held) == held:
            return secret, settings
    return KeyFileError(f"{path} is damaged: it doesn't match its key id. Restore a backup.")


def write(
    path: str | os.PathLike[str], secret: bytes, settings: KeySettings
) -> KeyFileError | None:
    """Returns any error, as `read` does."""
    fields = {"key_id": key_id_of(secret, settings), "secret": secret.hex(), **settings}
    try:
        with tempfile.NamedTemporaryFile("w", dir=Path(path).parent, prefix=".key") as file:
            file.write(json.dumps(fields, indent=1) + "\n")
            file.flush()
            os.fsync(file.fileno())
            os.link(file.name, path)  # unlike a rename, this fails if the name is taken
    except FileExistsError:
        return KeyFileError(f"{path} exists; a key is never overwritten.")
    except (OSError, TypeError, ValueError) as error:
        return KeyFileError(
            f"Can't write the key file {path}: {getattr(error, 'strerror', error)}."
        )
    return None
