"""A PDF's pages, comments, form fields, pictures and attachments."""

import ctypes
import io
import math
import re
from collections.abc import Callable, Iterator

from ..errors import InputError
from ..extras import needs
from . import limits, ocr
from .markup import parts_of_page
from .parts import File, Member, Part, Picture, Unread

with needs("documents"):
    import pypdfium2 as pdfium
    import pypdfium2.raw as raw

_DOTS_PER_POINT = 300 / 72
_LINE_END_HYPHEN = re.compile("[\x02\ufffe]")
# What glyphs come out as if their font doesn't say which characters they are.
_UNMAPPED = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]")
_MOST_UNMAPPED = 0.1
# Text that was turned into outlines takes about one shape for each letter.
_SHAPES_OF_A_PARAGRAPH = 200
# Past this gap between letters, as a share of their height, spaces turn up inside words.
_WIDEST_GAP, _GAPS_MEASURED = 0.06, 200


def read(file: File) -> Iterator[Part]:
    try:
        document = pdfium.PdfDocument(file.data)
    except pdfium.PdfiumError as error:
        raise InputError(f"The PDF can't be read: {error}") from None
    with document:
        document.init_forms()
        comments: list[Part] = []
        for index in range(len(document)):
            try:
                page = document[index]
                yield from _page(page, index + 1)
                comments += _annotations(document, page)
                page.close()
            except pdfium.PdfiumError as error:
                yield Unread(f"Page {index + 1} was not read: {error}")
        yield from comments
        yield from map(_member, map(document.get_attachment, range(document.count_attachments())))
        if document.get_formtype() in (raw.FORMTYPE_XFA_FULL, raw.FORMTYPE_XFA_FOREGROUND):
            yield Unread("The XFA form was not read; print it to a new PDF.")


def _page(page: pdfium.PdfPage, number: int) -> Iterator[Part]:
    letters = page.get_textpage()
    text = _LINE_END_HYPHEN.sub("-\n", letters.get_text_range()).replace("\r\n", "\n")
    yield text
    shapes = list(page.get_objects())
    is_garbled = len(_UNMAPPED.findall(text)) > _MOST_UNMAPPED * len(text)
    curves = sum(raw.FPDFPath_CountSegments(shape) > 8 for shape in shapes)
    images = [
        (one, math.prod(one.get_px_size())) for one in shapes if isinstance(one, pdfium.PdfImage)
    ]
    # Some printers cut a picture into thin strips.
    strips = sum(pixels for _, pixels in images if pixels < ocr.FEWEST_PIXELS)
    if is_garbled or (shapes and not text.strip()):
        yield _rendered(page, number, "it has no text")
    elif _is_letter_spaced(letters):
        yield _rendered(page, number, "its words come apart")
    elif curves > max(_SHAPES_OF_A_PARAGRAPH, len(text)) or strips > ocr.PIXELS_OF_A_PARAGRAPH:
        yield _rendered(page, number, "it is mostly drawn")
    else:
        for image, pixels in images:
            if pixels >= ocr.FEWEST_PIXELS:
                yield _picture(image, pixels, f"A picture on page {number}")


def _is_letter_spaced(letters: pdfium.PdfTextPage) -> bool:
    count, gaps = letters.count_chars(), []
    for index in range(1, count, max(1, count // _GAPS_MEASURED)) if count > _GAPS_MEASURED else ():
        if all(
            chr(raw.FPDFText_GetUnicode(letters, i) & 0xFFFF).isalpha() for i in (index - 1, index)
        ):
            left, bottom, _, top = letters.get_charbox(index, loose=True)
            gap = left - letters.get_charbox(index - 1, loose=True)[2]
            gaps.append(gap > _WIDEST_GAP * (top - bottom))
    return 2 * sum(gaps) > len(gaps)


def _rendered(page: pdfium.PdfPage, number: int, why: str) -> Part:
    if lack := ocr.what_is_missing():
        return Unread(f"Page {number} was not read: {why}, and {lack}.")
    width, height = page.get_size()
    scale = min(_DOTS_PER_POINT, (limits.MAX_PIXELS / 4 / (width * height)) ** 0.5)
    bitmap = page.render(scale, grayscale=True)
    return Picture(f"Page {number}", _as_png(bitmap), may_be_decoration=False)


def _picture(image: pdfium.PdfImage, pixels: int, label: str) -> Part:
    if lack := ocr.what_is_missing():
        return Unread(f"{label} was not read: {lack}.")
    if pixels > limits.MAX_PIXELS:
        return Unread(f"{label} was not read: it has over {limits.MAX_PIXELS:,} pixels.")
    return Picture(label, _as_png(image.get_bitmap(render=True)))


def _as_png(bitmap: pdfium.PdfBitmap) -> bytes:
    bitmap.to_pil().save(png := io.BytesIO(), "PNG", compress_level=1)
    return png.getvalue()


def _annotations(document: pdfium.PdfDocument, page: pdfium.PdfPage) -> Iterator[Part]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        if contents := _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"):
            yield contents
        elif rich := _string(raw.FPDFAnnot_GetStringValue, annotation, b"RC"):
            yield from parts_of_page(rich)
        if document.formenv:
            yield _string(raw.FPDFAnnot_GetFormFieldValue, document.formenv, annotation)
        else:  # a field that no form lists
            yield _string(raw.FPDFAnnot_GetStringValue, annotation, b"V")
        if attachment := raw.FPDFAnnot_GetFileAttachment(annotation):
            yield _member(pdfium.PdfAttachment(attachment, document))
        raw.FPDFPage_CloseAnnot(annotation)


def _string(get: Callable[..., int], *arguments: object) -> str:
    size = get(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    get(*arguments, buffer, size)
    return bytes(buffer)[:-2].decode("utf-16-le", "replace")


def _member(attachment: pdfium.PdfAttachment) -> Member:
    try:
        return Member(attachment.get_name(), bytes(attachment.get_data()))
    except pdfium.PdfiumError as error:
        return Member(attachment.get_name(), error=f"It can't be read: {error}")
