"""Any tokenizer that users have, as the JSON of the `tokenizers` library."""

import json
from contextlib import suppress
from pathlib import Path
from typing import cast

from tokenizers import Tokenizer

from ..errors import CovertLogitsError
from .tekken import TekkenFile, loaded_tekken_json, tekken_file_json
from .tiktoken_files import CONFIG, TOKEN_LINE, Encoding, encoding_json, tiktoken_file_json

# The first that a folder has is taken.
FILE_NAMES = ("tokenizer.json", "tekken.json", "tiktoken.model", "*.tiktoken", "tokenizer.model")
MAX_FILE_BYTES = 256 << 20
_KINDS = "a tokenizer.json, a tekken.json or a tiktoken file"


def tokenizer_json_of(source: object) -> str:
    """From a hub name, a folder, a file, or a loaded fast, tekken or tiktoken tokenizer."""
    named = isinstance(source, str | Path)
    try:
        return _named_json(str(source)) if named else _loaded_json(source)
    except Exception as error:  # tokenizers raises plain Exception, and bad fields any kind
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if not isinstance(error, CovertLogitsError):
            cause = f"it is damaged or unreadable ({type(error).__name__}: {cause:.200})"
        name = source if named else f"this {type(source).__name__}"
        raise CovertLogitsError(f"Can't load a tokenizer from {name}: {cause}.") from error


def _loaded_json(source: object) -> str:
    if isinstance(fast := getattr(source, "backend_tokenizer", source), Tokenizer):
        return str(fast.to_str())
    if isinstance(source, Encoding):
        return encoding_json(source)
    if tekken := loaded_tekken_json(source):
        return tekken
    raise CovertLogitsError(
        "pass a hub name, a folder, a fast tokenizer, a tekken tokenizer or a tiktoken Encoding"
    )


def _named_json(name: str) -> str:
    if not (path := Path(name)).exists():
        with suppress(Exception):  # one request is enough for most models
            return str(Tokenizer.from_pretrained(name).to_str())
        path = _download(name)
    return _file_json(_file_in(path) if path.is_dir() else path)


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download  # slow to import, and detection doesn't need it

    wanted = [*FILE_NAMES, CONFIG, "tokenization_*.py"]
    try:
        return Path(snapshot_download(name, allow_patterns=wanted))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise CovertLogitsError(
            f"there is no such path, and the hub didn't give it ({cause}); "
            f"give a hub name or a folder that has {_KINDS}"
        ) from error


def _file_in(folder: Path) -> Path:
    for name in FILE_NAMES:
        found = sorted(folder.glob(name))
        if len(found) > 1:
            raise CovertLogitsError(f"it has several {name} files; give the path of one")
        if found:
            return found[0]
    raise CovertLogitsError(f"it needs {_KINDS}; give a folder that has one, or a loaded tokenizer")


def _file_json(path: Path) -> str:
    """By content, since `tokenizer.model` names both tiktoken and SentencePiece files."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise CovertLogitsError(f"it is too large to be {_KINDS}")
    if TOKEN_LINE.match(content):
        return tiktoken_file_json(content, path.parent)
    fields = json.loads(content) if content.lstrip().startswith(b"{") else {}
    if "model" in fields:
        return str(Tokenizer.from_buffer(content).to_str())
    if "config" in fields:
        return tekken_file_json(cast(TekkenFile, fields))
    raise CovertLogitsError(
        f"{path.name} isn't {_KINDS}; for SentencePiece, pass transformers' AutoTokenizer to "
        "Key.generate, or give the folder that its save_pretrained writes"
    )
