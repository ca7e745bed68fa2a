"""The members of zip and tar files, and what gzip, bzip2 and xz compress."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import IO, cast

from ..errors import InputError
from . import limits
from .isolation import reason_for
from .parts import File, Member, Part, is_prose
from .signatures import binary_format

_NOISE = {".git", ".hg", ".svn", ".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini"}
_OPENERS: dict[str | None, Callable[[IO[bytes]], object]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
}


def is_noise(name: str) -> bool:
    """Whether a file or folder is what an operating system or version control leaves behind."""
    return name in _NOISE or name.startswith("._")


def read_zip(file: File) -> Iterator[Part]:
    from . import office

    with zipfile.ZipFile(io.BytesIO(file.data)) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        sizes = (entry.file_size for entry in entries if entry.file_size <= limits.MAX_FILE_BYTES)
        if sum(max(size, limits.MEMBER_BYTES) for size in sizes) > file.room:
            raise InputError(limits.NO_ROOM)
        members = (_zip_member(archive, one) for one in entries if _matters(one.filename))
        if is_prose(comment := archive.comment.decode(errors="replace")):
            yield comment
        is_document = office.is_document(archive.namelist())
        yield from office.read(file, members) if is_document else members


def read_tar(file: File) -> Iterator[Part]:
    with tarfile.open(fileobj=io.BytesIO(file.data), mode="r:") as archive:
        for entry in archive:
            if entry.isdir() or not _matters(entry.name):
                continue
            if entry.isfile():
                yield _member(entry.name, entry.size, partial(archive.extractfile, entry))
            else:
                yield Member(entry.name, error="It is a link or a device, not a file.")


def read_compressed(file: File) -> Iterator[Part]:
    with unpacked(io.BytesIO(file.data), binary_format(file.data), file.room) as stream:
        yield Member(unpacked_name(file.name), limits.read_bytes(stream))


def unpacked_name(name: str) -> str:
    path = PurePosixPath(name)
    return path.stem if path.suffix.lower() in (".gz", ".tgz", ".bz2", ".xz") else path.name


def is_compression(kind: str | None) -> bool:
    return kind in _OPENERS


def unpacked(packed: IO[bytes], kind: str | None, room: int) -> IO[bytes]:
    return io.BufferedReader(_Bounded(cast(io.BufferedIOBase, _OPENERS[kind](packed)), room))


class _Bounded(io.RawIOBase):
    """Raises `OSError`, which unlike an `InputError` ends a table and not just its row."""

    def __init__(self, stream: io.BufferedIOBase, room: int) -> None:
        self._stream, self._room = stream, room

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self._stream.tell() > self._room:
            raise OSError(limits.NO_ROOM)
        return self._stream.readinto1(buffer)


def _matters(name: str) -> bool:
    return not any(map(is_noise, name.split("/")))


def _zip_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Member:
    if entry.flag_bits & 1:
        return Member(entry.filename, error="It is locked with a password; unpack it first.")
    return _member(entry.filename, entry.file_size, partial(archive.open, entry))


def _member(name: str, size: int, open_it: Callable[[], IO[bytes] | None]) -> Member:
    if size > limits.MAX_FILE_BYTES:
        return Member(name, error=limits.TOO_LARGE)
    try:
        with cast(IO[bytes], open_it()) as stream:
            return Member(name, stream.read(size + 1))
    except Exception as error:  # the other members may be whole
        return Member(name, error=reason_for(error))
