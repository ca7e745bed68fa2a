"""The files that paths stand for, and the entries of a folder that aren't read."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

from ..errors import InputError
from ..reading.archives import is_noise

STDIN = "-"
_NOT_A_FILE = "It is a pipe, a socket or a device, so it isn't read. Send it to standard input."
_OWN_DESCRIPTORS = ("/dev/fd/", "/dev/stdin", "/proc/self/fd/")  # as in `detect <(command)`

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Skipped(str):
    """The path of a folder's entry that gets an error record instead of being read."""

    reason: str

    @classmethod
    def because(cls, path: str, reason: str) -> Self:
        skipped = cls(path)
        skipped.reason = reason
        return skipped


def files_in(paths: Paths, own: Iterable[str | os.PathLike[str]] = ()) -> list[str]:
    """A folder stands for the files below it, in a fixed order, and for what is `Skipped` there.

    It doesn't stand for the command's `own` files, such as its keys and its report.
    """
    files: list[str] = []
    left_out = set(map(_identity, own)) - {None}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.fspath(given)
        if path == STDIN or isinstance(path, Skipped) or not os.path.isdir(path):  # noqa: PTH112 (Path's raises on a long name)
            files.append(path)
        else:
            files += (one for one in _below(path) if not left_out or _identity(one) not in left_out)
    if not files:
        raise InputError("There are no files to read.")
    return files


def opened(path: str) -> BinaryIO:
    """Refuses what could wait forever."""
    if isinstance(path, Skipped):
        raise InputError(path.reason)
    if not stat.S_ISREG(Path(path).stat().st_mode) and not path.startswith(_OWN_DESCRIPTORS):
        raise InputError(_NOT_A_FILE)
    return Path(path).open("rb")


def _below(top: str) -> Iterator[str]:
    pending = [top]
    while pending:
        folder, folders = pending.pop(), []
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            yield Skipped.because(folder, f"The folder can't be listed: {error.strerror}.")
            continue
        for entry in entries:
            if is_noise(entry.name):
                continue
            path = str(Path(entry.path))
            if reason := _reason_to_skip(entry):
                yield Skipped.because(path, reason)
            elif entry.is_dir():
                folders.append(path)
            else:
                yield path
        pending += reversed(folders)


def _reason_to_skip(entry: os.DirEntry[str]) -> str | None:
    if entry.name.startswith("."):  # they often hold credentials, which a report would show
        return "It is hidden, so it isn't read. Name it to read it."
    try:
        mode = entry.stat().st_mode
    except OSError as error:
        return f"It can't be opened: {error.strerror}."
    if stat.S_ISDIR(mode) and entry.is_symlink():
        return "It links to a folder, so it isn't read. Name it to read it."
    return None if stat.S_ISDIR(mode) or stat.S_ISREG(mode) else _NOT_A_FILE


def _identity(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_dev, status.st_ino
    return None
