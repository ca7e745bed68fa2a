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
from typing import NamedTuple, NotRequired, TypedDict, cast

from ..environment import variable_in
from ..errors import CovertLogitsError, KeyFileError
from . import key_export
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


class StoredKey(NamedTuple):
    secret: bytes
    settings: KeySettings
    exported_id: str | None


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


def read(source: str | os.PathLike[str]) -> StoredKey | KeyFileError:
    """The error is returned, so that its traceback has no frame with the key's content."""
    try:
        if variable := variable_in(source):
            if not (content := os.fsencode(os.environ.get(variable, ""))):
                return KeyFileError(f"The environment variable {variable} isn't set.")
        else:
            with Path(source).open("rb") as file:
                content = file.read(MAX_KEY_FILE_BYTES)
    except CovertLogitsError as error:
        return KeyFileError(str(error))
    except (OSError, TypeError, ValueError) as error:
        if _MAY_HOLD_A_SECRET.search(str(source)):
            return KeyFileError("Can't read that key file. Give the file's path, not its content.")
        cause = getattr(error, "strerror", error)
        return KeyFileError(f"Can't read the key file {source}: {cause}.")
    fields, exported = None, False
    with suppress(ValueError, RecursionError, zlib.error):
        text = content.decode(json.detect_encoding(content))
        exported = not text.lstrip().startswith("{")
        fields = key_export.decode(text) if exported else json.loads(text)
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        return KeyFileError(f"{source} is damaged or is not a covert-logits key file.")
    if isinstance(fields.get("version"), int) and fields["version"] > LATEST:
        return KeyFileError(f"{source} is from a newer release; upgrade covert-logits.")
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        key_id, secret = fields.pop("key_id"), bytes.fromhex(fields.pop("secret"))
        settings, held = cast(KeySettings, fields), tokenizer_hash(fields["tokenizer"])
        # A version 1 id covers the whole tokenizer, so only an export's checksum guards it.
        has_its_id = (exported and fields["version"] == 1) or key_id_of(secret, settings) == key_id
        if has_its_id and (exported or settings.get("tokenizer_sha256", held) == held):
            return StoredKey(secret, settings, key_id if exported else None)
    return KeyFileError(f"{source} is damaged: it doesn't match its key id. Restore a backup.")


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
