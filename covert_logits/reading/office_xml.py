"""The paragraphs in one XML part of an office document.

Any text in the part is taken, so that no control, field or box can hide some. Word, PowerPoint
and OpenDocument name their elements alike, so names are matched without their namespace.
"""

import io
import re
from collections.abc import Iterator

from lxml import etree

from .parts import is_prose

_SIGNS = {"tab": "\t", "br": "\n", "cr": "\n", "line-break": "\n", "noBreakHyphen": "-"}
_ADDED, _REMOVED = {"ins", "moveTo"}, {"del", "moveFrom"}
# These stand inside a paragraph, but are no part of its sentences.
_ASIDES = {"txbxContent", "instrText", "delInstrText", "note", "annotation", "frame", "rt"}
_SILENT = {"pPr", "Fallback", "posOffset", "align", "pctWidth", "pctHeight"}
_ESCAPE = re.compile(r"_x(000[9AD])_")


def paragraphs_of(data: bytes, *, has_cells: bool = False) -> Iterator[str]:
    """The text; then notes, boxes and fields; then changed paragraphs as they were before."""
    if has_cells:  # the workbook's reader has those, and they can be many
        start, _, rest = data.partition(b"<sheetData>")
        data = start + rest.partition(b"</sheetData>")[2]
    parser = etree.XMLParser(resolve_entities=False, huge_tree=True, remove_comments=True)
    root = etree.parse(io.BytesIO(data), parser).getroot()
    blocks, earlier = [root], []
    for block in blocks:  # it grows as asides are met
        lines = []
        for paragraph in _paragraphs(block):
            lines.append(now := "".join(_pieces(paragraph, _REMOVED, blocks)))
            before = "".join(_pieces(paragraph, _ADDED, [])) if _has_removals(paragraph) else now
            if before != now:
                earlier.append(before)
        yield _ESCAPE.sub(lambda match: chr(int(match[1], 16)), "\n".join(lines))
    yield "\n".join(earlier)
    for element in root.iter(etree.Element):  # such as a picture's description
        yield from filter(is_prose, map(str, element.attrib.values()))


def _name(element: etree._Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _paragraphs(element: etree._Element) -> Iterator[etree._Element]:
    """Outside paragraphs, any element with text of its own counts as one."""
    if (name := _name(element)) in _SILENT:
        return
    is_rich_comment = name == "text" and len(element) > 0 and _name(element[0]) == "r"
    if name in ("p", "h") or is_rich_comment or (element.text or "").strip():
        yield element
    else:
        for child in element:
            yield from _paragraphs(child)


def _has_removals(paragraph: etree._Element) -> bool:
    return next(paragraph.iter(*(f"{{*}}{name}" for name in _REMOVED)), None) is not None


def _pieces(
    element: etree._Element, left_out: set[str], asides: list[etree._Element]
) -> Iterator[str]:
    # Only OpenDocument has text between elements; elsewhere that is indentation.
    is_mixed = "opendocument" in str(element.tag)
    if is_mixed or not len(element):
        yield element.text or ""
    for child in element:
        if (name := _name(child)) in _ASIDES:
            asides.append(child)
        elif name in _SIGNS:
            yield _SIGNS[name]
        elif name == "s" and is_mixed:
            yield " " * min(int(child.get(child.tag.removesuffix("s") + "c", "1")), 100)
        elif name not in _SILENT and name not in left_out:
            yield from _pieces(child, left_out, asides)
        if is_mixed:
            yield child.tail or ""
