"""Which reader a file needs: by its first bytes, then by its name, then by how its text starts."""

import importlib
import re
import time
from collections.abc import Iterator

from ..errors import InputError
from . import json_text, plain
from .isolation import isolated
from .limits import seconds_for
from .parts import File, Part, Reader
from .signatures import HEAD_BYTES, binary_format

_READERS = {
    "zip": "archives.read_zip",
    "tar": "archives.read_tar",
    **dict.fromkeys(("gzip", "bzip2", "xz"), "archives.read_compressed"),
    "mbox": "mail.read_mailbox",
    "mail": "mail.read",
    "pdf": "pdf.read",
    "ole": "office.read_legacy",
    "picture": "ocr.read_file",
    "rtf": "rtf.read",
    "html": "markup.read",
    "json": "json_text.read",
    "subtitles": "subtitles.read",
}
# These hold only other files. A zip file may be an office document instead.
ARCHIVES = {"zip", "tar", "gzip", "bzip2", "xz", "mbox"}
_BY_SUFFIX = {
    ".pdf": "pdf",
    **dict.fromkeys((".docx", ".xlsx", ".pptx", ".odt", ".ods", ".odp"), "zip"),
    **dict.fromkeys((".eml", ".mht", ".mhtml"), "mail"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
    **dict.fromkeys((".json", ".ipynb", ".har"), "json"),
}
_HEADERS = rb"(?:(?:[\w-]++:|[ \t])[^\n]*+\n)*?"
_SURE_STARTS = re.compile(rb"(?P<rtf>\{\\rtf)|(?P<mbox>From [^\n]*\d[^\n]*\n[\w-]+: )")
_LIKELY_STARTS = re.compile(
    rb"(?P<mail>(?=%b(?:from|subject|mime-version):)%bcontent-(?:type|transfer-encoding):)"
    rb"|(?P<html><(?:[!?]|[a-z][\w:-]*[\s>/]))"
    rb"|(?P<json>[\[{][\s\[{]*\"|(?-i:data:))"
    rb"|(?P<subtitles>WEBVTT|\[Script Info\]|(?:\d+\s+)?[\d:]+[,.]\d+(?: *--> *|,)\d+:\d)"
    % (_HEADERS, _HEADERS),
    re.IGNORECASE,
)
_MARKS_AND_SPACE = b"\xef\xbb\xbf\xff\xfe \t\r\n"


def kind_of(file: File) -> str:
    if found := binary_format(file.data):
        return found
    # Without zeros, the ASCII of UTF-16 and UTF-32 reads as it does in UTF-8.
    head = file.data[:HEAD_BYTES].replace(b"\0", b"").lstrip(_MARKS_AND_SPACE)
    head = re.sub(rb"\r\n?", b"\n", head)
    if match := _SURE_STARTS.match(head):
        return str(match.lastgroup)
    if file.suffix in _BY_SUFFIX:
        return _BY_SUFFIX[file.suffix]
    if match := _LIKELY_STARTS.match(head):
        return str(match.lastgroup)
    return "json" if json_text.may_log_a_stream(file.data) else "text"


def parts_of(file: File, kind: str) -> Iterator[Part]:
    """Raises `InputError`, perhaps after some parts, if the rest can't be read."""
    return plain.read(file) if kind == "text" else isolated(_read, file, kind)


def _read(file: File, kind: str) -> Iterator[Part]:
    module, function = _READERS[kind].split(".")
    read: Reader = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    # A small PDF can show one costly drawing on any number of pages.
    allowed = seconds_for(len(file.data))
    deadline = time.process_time() + allowed
    for part in read(file):
        yield part
        if time.process_time() > deadline:
            raise InputError(f"Its reader was stopped after {allowed:.0f} seconds.")
