"""The text of a file that an option names, such as a prompt or a list."""

from ..errors import InputError
from ..reading.encodings import encoding_of
from ..reading.kinds import kind_of, parts_of
from ..reading.limits import room_for
from ..reading.parts import File

NO_TEXT = "The input holds no text."
_DOCUMENT_SUFFIXES = (".html", ".htm", ".xhtml", ".pdf", ".docx", ".odt", ".rtf")


def text_of(data: bytes, suffix: str = "") -> str:
    """Anything but a page or a document stays as it is, so that a prompt's JSON can be parsed."""
    file = File(f"file{suffix}", data, room_for(len(data)))
    if file.suffix in _DOCUMENT_SUFFIXES:
        parts = parts_of(file, kind_of(file))
        text = "\n\n".join(part for part in parts if isinstance(part, str) and part.strip())
    else:
        text = data.decode(encoding_of(data).name, "replace").removeprefix("\ufeff")
    if not text.strip():
        raise InputError(NO_TEXT)
    return text
