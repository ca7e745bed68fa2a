"""How much one input may cost. docs/files.md states the same figures."""

from typing import IO

from ..errors import InputError

MAX_FILE_BYTES = 100 << 20
MAX_DEPTH = 10
MAX_PIXELS = 100_000_000
MAX_STEP_SECONDS = 60  # for one page, picture or member
MAX_READER_BYTES = 3 << 30
# What each counts as, at least, so that many small ones use up an input's room too.
MEMBER_BYTES, PICTURE_BYTES = 16 << 10, 256 << 10
# No model's answer is longer, so a longer file isn't one as it stands.
LONGEST_ANSWER = 100_000

_BASE_ROOM, _ROOM_RATIO = 32 << 20, 100
TOO_LARGE = f"The input is over {MAX_FILE_BYTES >> 20} MiB; split it, or use `scan`."
NO_ROOM = (
    f"The input unpacks to over {_BASE_ROOM >> 20} MiB and {_ROOM_RATIO} times its size; "
    "unpack it first."
)


def room_for(size: int) -> int:
    """The bytes that an input of this size may unpack to, with all its levels together."""
    return _BASE_ROOM + _ROOM_RATIO * size


def seconds_for(size: int) -> float:
    """The processor time that a file's reader may take in all, without OCR."""
    return MAX_STEP_SECONDS * (1 + size / (1 << 20))


def read_bytes(file: IO[bytes]) -> bytes:
    data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InputError(TOO_LARGE)
    return data
