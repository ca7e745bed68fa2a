"""Files as other programs save them, built around any text."""

import html
import io
import json
import re
import textwrap
import zipfile
from email.message import EmailMessage

import docx
from fpdf import FPDF
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from covert_logits.examine.inputs import items_of_bytes

W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def read(name, data, column=None, keys=()):
    return list(
        items_of_bytes(name, data.encode() if isinstance(data, str) else data, column, keys)
    )


def saved(save):
    save(data := io.BytesIO())
    return data.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def with_parts(package, change):
    with zipfile.ZipFile(io.BytesIO(package)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    return zipped(parts | change(parts))


def word_file(body="", **parts):
    """A document with this XML at the start of its body, and with further parts."""

    def change(old):
        main = old["word/document.xml"].replace(b"<w:body>", f"<w:body>{body}".encode())
        others = {
            f"word/{name}.xml": f"<w:{name} {W}>{xml}</w:{name}>" for name, xml in parts.items()
        }
        return {"word/document.xml": main, **others}

    return with_parts(saved(docx.Document().save), change)


def runs(text, tag="t"):
    """Word cuts a paragraph into runs anywhere."""
    pieces = (html.escape(text[i : i + 7]) for i in range(0, len(text), 7))
    return "".join(f'<w:r><w:{tag} xml:space="preserve">{one}</w:{tag}></w:r>' for one in pieces)


def pdf_file(*pages):
    """Each page is a text, or a function that draws it."""
    pdf = FPDF()
    pdf.set_font("Helvetica")
    for page in pages:
        pdf.add_page()
        page(pdf) if callable(page) else pdf.multi_cell(0, 6, page, align="L")
    return bytes(pdf.output())


def mail(body="See the attachment.", attachments=(), **options):
    message = EmailMessage()
    message["From"], message["Subject"] = "sender@example.org", "A story"
    message.set_content(body, **options)
    for name, data in dict(attachments).items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return message


def screenshot(text, ink="black", ground="white"):
    lines = "\n".join(textwrap.fill(line, 80) for line in text.splitlines())
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 16)
    image = Image.new("RGBA", (760, 24 * lines.count("\n") + 60), ground)
    ImageDraw.Draw(image).multiline_text((20, 20), lines, ink, font, spacing=8)
    return saved(lambda file: image.save(file, "PNG"))


def pieces_of(text):
    return re.findall(r"(?s).{1,4}", text)


def openai_events(*texts, response="chatcmpl-1"):
    """The choices take turns."""
    events = [
        (
            place,
            {
                "id": response,
                "model": "m",
                "choices": [{"index": index, "delta": {"content": piece}}],
            },
        )
        for index, text in enumerate(texts)
        for place, piece in enumerate(pieces_of(text))
    ]
    return [event for _, event in sorted(events, key=lambda one: one[0])]


def as_stream(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)
