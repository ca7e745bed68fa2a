"""Rich Text Format, with its notes, headers, boxes and pictures."""

import re
from collections.abc import Iterator

from ..extras import needs
from .encodings import decoded
from .parts import File, Part, Picture, Unread

# The library skips the groups that these words open, or joins them to the word before.
_ASIDE = re.compile(
    r"(?<!\\)(?:\\\*\s*)?\\(?:footnote|annotation|(?:header|footer)[lrf]?|shptxt|dptxbxtext)\b"
)
_BITMAP = re.compile(r"\\(?:png|jpeg)blip(?:\\[a-z]+-?\d*|\{[^{}]*\}|\s)*+([0-9a-fA-F\s]*+)")
_UNREADABLE = re.compile(r"\\(?:objdata|emfblip|macpict|dibitmap|wbitmap|bin\d)")
_METAFILE = re.compile(r"\\wmetafile")


def read(file: File) -> Iterator[Part]:
    with needs("documents"):
        from striprtf.striprtf import rtf_to_text
    # The format is ASCII, but some writers put UTF-8 or their code page in it.
    source = yield from decoded(file.data, "cp1252")
    # Around a field, the library would write a link's address into the text.
    opened = _ASIDE.sub(r"\\line", source).replace("{\\field", "{")
    text = rtf_to_text(opened, errors="replace")
    yield text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    bitmaps = _BITMAP.findall(source)
    for number, digits in enumerate(bitmaps, start=1):
        yield Picture(f"Picture {number}", bytes.fromhex("".join(digits.split())))
    # Word saves each bitmap a second time, as a metafile.
    if _UNREADABLE.search(source) or len(_METAFILE.findall(source)) > len(bitmaps):
        yield Unread("An embedded object or drawing was not read; save the file as DOCX.")
