"""Several keys from files, folders and the environment, each with its tokenizer."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import KeyFileError, VocabularyMismatchError
from .key import Key
from .key_file import FORMAT

_HEAD_BYTES = 4096


def key_sources(sources: Sequence[str], notify: Callable[[str], object] = str) -> list[str]:
    """A folder stands for the keys in it. `notify` hears of each other file there."""
    found = []
    for source in sources:
        if not os.path.isdir(source):  # noqa: PTH112 (Path's raises on a long name)
            found.append(source)
            continue
        paths = sorted(path for path in Path(source).iterdir() if not path.name.startswith("."))
        keys = [str(path) for path in paths if _looks_like_a_key(path)]
        if not keys:
            raise KeyFileError(f"The folder {source} holds no key file.")
        for path in paths:
            if str(path) not in keys:
                notify(f"{path} is not a key file, and is left out.")
        found += keys
    return found


def load_ring(sources: Sequence[str], tokenizers: Sequence[str] = ()) -> list[Key]:
    """An exported key takes whichever of `tokenizers` is its own."""
    keys = sorted(map(Key.load, sources), key=lambda key: key.needs_tokenizer)
    return [_completed(key, tokenizers) for key in dict.fromkeys(keys)]


def _completed(key: Key, tokenizers: Sequence[str]) -> Key:
    for tokenizer in tokenizers[:-1]:
        with suppress(VocabularyMismatchError):
            return key.with_tokenizer(tokenizer)
    if key.needs_tokenizer and not tokenizers:
        raise key.missing_tokenizer()
    return key.with_tokenizer(tokenizers[-1]) if tokenizers else key


def _looks_like_a_key(path: Path) -> bool:
    """A damaged one counts, so that loading it fails."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).replace(b"\0", b"")
    is_database = head.startswith(b"SQLite") or path.name.endswith(("-wal", "-shm"))
    return not is_database and (FORMAT.encode() in head or b'"secret"' in head)
