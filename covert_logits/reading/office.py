"""Office Open XML and OpenDocument files: every part of their packages."""

import io
import re
from collections.abc import Iterable, Iterator

from ..errors import InputError
from ..extras import needs
from .embedded import member_or_picture
from .isolation import reason_for
from .office_xml import paragraphs_of
from .parts import File, Member, Part, Unread, is_prose

_MAIN = re.compile(r"word/document\d*\.xml|ppt/slides/slide\d+\.xml|content\.xml")
_WORKBOOK = re.compile(r"xl/workbook\.(?:xml|bin)")
_CELLS = re.compile(r"xl/(?:sharedStrings|calcChain)\.")
# Names, dates and placeholders, among which only prose counts.
_BOILERPLATE = re.compile(r"docProps/|meta\.xml|ppt/\w+(?:Layouts|Masters)/")
# Layout, fonts and previews, which hold nothing that an author wrote.
_MACHINERY = re.compile(
    r"\[Content_Types\]\.xml|mimetype|manifest\.rdf|layout-cache|META-INF/.*|Configurations2/.*"
    r"|.*(?:\.rels|\.odttf|\.fntdata|\.ttf)|.*(?:thumbnail\.\w+|/theme/.*|printerSettings\d*\.bin)"
    r"|(?:word|xl)/styles\w*\.xml|xl/.*\.bin(?<!Object\d\.bin)|docProps/app\.xml|settings\.xml"
)


def is_document(names: list[str]) -> bool:
    has_index = "[Content_Types].xml" in names or "META-INF/manifest.xml" in names
    return has_index and any(_MAIN.fullmatch(name) or _WORKBOOK.fullmatch(name) for name in names)


def read(file: File, members: Iterable[Member]) -> Iterator[Part]:
    for name, data, error in sorted(members, key=_reading_order):
        if _WORKBOOK.fullmatch(name):
            yield from _cells(file)
            if name.endswith(".bin"):
                yield Unread("The workbook's comments were not read; save it as XLSX.")
        elif _MACHINERY.fullmatch(name) or _CELLS.match(name):
            continue
        elif error:
            yield Unread(f"The part {name} was not read. {error}")
        elif name.endswith((".xml", ".vml")):
            try:
                texts = paragraphs_of(data, has_cells=name.startswith("xl/worksheets/"))
                if _BOILERPLATE.match(name):
                    texts = filter(is_prose, "\n".join(texts).splitlines())
                yield from texts
            except SyntaxError as damage:
                yield Unread(f"The part {name} was not read. {reason_for(damage)}")
        else:
            yield member_or_picture(name, data)


def read_legacy(file: File) -> Iterator[Part]:
    if "Workbook".encode("utf-16-le") in file.data and file.suffix in (".xls", ""):
        yield from _cells(file)
        yield Unread("The workbook's comments and pictures were not read; save it as XLSX.")
    else:
        raise InputError(
            "It is a binary Office or Outlook file, or is locked with a password; "
            "save it as DOCX, XLSX, PPTX or EML."
        )


def _reading_order(member: Member) -> tuple[bool, list[str]]:
    """The body comes first, and slide 2 before slide 10."""
    is_main = _MAIN.fullmatch(member.name) or _WORKBOOK.fullmatch(member.name)
    return not is_main, [piece.zfill(9) for piece in re.split(r"(\d+)", member.name)]


def _cells(file: File) -> Iterator[str]:
    with needs("documents"):
        from python_calamine import CalamineWorkbook
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(file.data))
    for name in workbook.sheet_names:
        rows = workbook.get_sheet_by_name(name).to_python()
        yield "\n".join(cell for row in rows for cell in row if cell and isinstance(cell, str))
