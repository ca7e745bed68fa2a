"""One file as one text: plain text, Markdown, HTML, PDF or DOCX."""

import io
import re
import zipfile
from collections.abc import Callable
from typing import BinaryIO

import chardet

from ..errors import InputError
from ..extras import needs

MAX_FILE_BYTES = 100 << 20
MAX_UNPACKED_BYTES = 1 << 30
_BLOCKS = (
    "p, div, br, hr, li, dt, dd, tr, pre, blockquote, h1, h2, h3, h4, h5, h6, section, article"
)


def read_bytes(file: BinaryIO) -> bytes:
    data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"The input is over {MAX_FILE_BYTES >> 20} MiB; split it, or use `scan`.")
    return data


def encoding_of(data: bytes) -> str:
    found = chardet.detect(
        data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=MAX_FILE_BYTES
    )
    if found["encoding"] is None:
        raise InputError("The input is binary, not text.")
    return found["encoding"]


def text_of(data: bytes, suffix: str = "") -> str:
    text = _READERS.get(suffix.lower(), _plain)(data)
    if not text.strip():
        raise InputError("The input holds no text.")
    return text


def _plain(data: bytes) -> str:
    return data.decode(encoding_of(data), "replace")


def _html(data: bytes) -> str:
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(_plain(data))
    page.strip_tags(["script", "style", "template", "head"])
    for selector, separator in ((_BLOCKS, "\n"), ("td, th", " ")):
        for node in page.css(selector):
            node.insert_after(separator)
            if node.tag not in ("br", "hr"):
                node.insert_before(separator)
    # Indentation in a page's source is no part of its text.
    return re.sub(r"\n\s+", "\n\n", page.text()).strip()


def _pdf(data: bytes) -> str:
    with needs("documents"):
        import pypdf
    try:
        return "\n".join(page.extract_text() for page in pypdf.PdfReader(io.BytesIO(data)).pages)
    except Exception as error:  # damaged files raise many kinds
        raise InputError(f"The PDF can't be read: {error}") from error


def _docx(data: bytes) -> str:
    with needs("documents"):
        import docx
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")
        paragraphs = docx.Document(io.BytesIO(data)).element.body.xpath(".//w:p")
        # Unlike a paragraph's own text, this includes tracked insertions.
        runs = (p.xpath("./w:r | ./w:hyperlink/w:r | ./w:ins/w:r") for p in paragraphs)
        return "\n".join("".join(run.text for run in paragraph) for paragraph in runs)
    except Exception as error:
        raise InputError(f"The DOCX file can't be read: {error}") from error


_READERS: dict[str, Callable[[bytes], str]] = {
    ".html": _html,
    ".htm": _html,
    ".xhtml": _html,
    ".pdf": _pdf,
    ".docx": _docx,
}
