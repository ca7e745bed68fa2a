"""Compiled code on disk, in place of numba's own cache.

numba's fails where nothing is writable, loads damaged files and other users' files, and notices an
edit only in a function's own file. Here every such case just compiles again.
"""

import hashlib
import os
import pickle
import stat
import sys
from contextlib import suppress
from pathlib import Path

import llvmlite  # type: ignore[import-untyped, unused-ignore]
import numba
import numpy as np
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from .atomic import replace_file

_PACKAGE = Path(__file__).parent
_CHECKSUM_BYTES = 32


class _Sources:
    """The whole package as it was at import, since compiled code can inline any part of it."""

    def __init__(self) -> None:
        self.files: list[str] = []
        digest = hashlib.sha256()
        with suppress(OSError):  # with no files, nothing is cached
            files = sorted(str(path) for path in _PACKAGE.rglob("*.py") if path.stem.isidentifier())
            self._stamps = self._stamps_of(files)
            for file in files:
                digest.update(hashlib.sha256(Path(file).read_bytes()).digest())
            self.files = files
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        self.digest = digest.digest() + repr(versions).encode()

    def changed(self) -> bool:
        """After an upgrade under a running process, its modules may be of either release."""
        return self._stamps_of(self.files) != self._stamps

    @staticmethod
    def _stamps_of(files: list[str]) -> list[tuple[int, int, int]]:
        return [(one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in map(os.stat, files)]


def _folders() -> list[Path]:
    """In order of preference. Each installation has its own, so that two don't evict each other."""
    name = f"covert-logits-{hashlib.sha256(os.fsencode(_PACKAGE)).hexdigest()[:16]}"
    chosen = [Path(numba.config.CACHE_DIR, name).absolute()] if numba.config.CACHE_DIR else []
    personal = Path(user_cache_dir("numba", appauthor=False), name)
    if os.name != "posix":  # with no modes to check, only the user's own folder is known to be safe
        return [personal]
    folders = [*chosen, _PACKAGE / "__pycache__" / "compiled", personal]
    return [folder for folder in folders if folder.is_absolute()]  # "~" stays if there is no home


_SOURCES, _FOLDERS = _Sources(), _folders()
_USED: set[Path | None] = set()


def folders_used() -> set[Path | None]:
    """Where this process has found or saved code. None stands for code that it couldn't save."""
    return set(_USED)


class CodeCache:
    """What a numba dispatcher asks of its cache. Each signature has one file."""

    cache_path = None  # for the dispatcher's statistics

    def __init__(self, source_file: str, function_name: str) -> None:
        self._name = f"{Path(source_file).stem}.{function_name}"
        self._source_file = source_file
        self._enabled = source_file in _SOURCES.files and "<locals>" not in function_name

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        name = self._file_name(signature, context)
        for folder in _FOLDERS:
            with suppress(OSError):
                if self._usable() and (code := _read(folder / name)):
                    context.refresh()
                    _USED.add(folder)
                    return CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: object, result: CompileResult) -> None:
        if result.library.has_dynamic_globals:  # addresses that only hold in this process
            return
        name = self._file_name(signature, result.target_context)
        for folder in _FOLDERS:
            with suppress(OSError):
                if not self._usable():
                    break
                _write(folder / name, dumps(result._reduce()))
                _USED.add(folder)
                return
        _USED.add(None)

    def flush(self) -> None:
        """The dispatcher is about to compile again on request."""
        self._enabled = False

    def _usable(self) -> bool:
        return self._enabled and not _SOURCES.changed()

    def _file_name(self, signature: object, context: BaseContext) -> str:
        machine = sys.implementation.cache_tag, context.codegen().magic_tuple()
        variant = ascii((self._source_file, signature, machine))
        return f"{self._name}-{hashlib.sha256(variant.encode()).hexdigest()[:24]}.bin"


def _checksum(path: Path, code: bytes) -> bytes:
    """One comparison refuses a file that is damaged, misplaced, or from other sources."""
    return hashlib.sha256(_SOURCES.digest + path.name.encode() + code).digest()


def _require_trusted(status: os.stat_result) -> None:
    """Loading runs the file's code, in a process that holds keys."""
    if os.name == "posix" and (
        status.st_uid not in (0, os.geteuid())
        or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        or stat.S_ISLNK(status.st_mode)
    ):
        raise PermissionError("Another user could have written this.")


def _read(path: Path) -> bytes | None:
    _require_trusted(path.parent.lstat())
    with path.open("rb") as file:
        _require_trusted(os.fstat(file.fileno()))  # the folder may have been swapped since
        checksum, code = file.read(_CHECKSUM_BYTES), file.read()
    return code if checksum == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    path.parent.mkdir(0o755, parents=True, exist_ok=True)
    _require_trusted(path.parent.lstat())
    # Readable by all, so that a cache that root built into an image serves its other users.
    replace_file(path, _checksum(path, code) + code, mode=0o644)
