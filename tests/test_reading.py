"""Each kind of file gives up its text, whatever its name."""

import base64
import bz2
import gzip
import hashlib
import html
import io
import json
import lzma
import tarfile
import textwrap

import docx
import openpyxl
import pptx
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from .saved_files import (
    as_lines,
    as_stream,
    mail,
    openai_events,
    pdf_file,
    pieces_of,
    read,
    runs,
    saved,
    with_parts,
    word_file,
    zipped,
)
from .support import MARKED, UNMARKED

PAYLOAD, TEXT = MARKED[0]
LINE = " ".join(TEXT.split()) + " Ça va, “señor” & <co>."
PLAIN_LINE = " ".join(TEXT.encode("ascii", "ignore").decode().split())
OTHER = " ".join(UNMARKED[0].split())
ESCAPED = html.escape(LINE)
RUSSIAN = "Сегодня в городе хорошая погода, и мы решили пойти гулять вдоль реки после обеда."


def paragraph(inside):
    return f"<w:p>{inside}</w:p>"


def text_box(inside):
    return f"<w:r><w:pict><w:txbxContent>{paragraph(inside)}</w:txbxContent></w:pict></w:r>"


def workbook(change):
    change((book := openpyxl.Workbook()).create_sheet("Second"))
    return saved(book.save)


def slides(change):
    deck = pptx.Presentation()
    change(deck.slides.add_slide(deck.slide_layouts[0]))
    return saved(deck.save)


def interrupted_by_a_note(text, note):
    first, _, rest = html.escape(text).partition(" ")
    content = (
        '<body xmlns="urn:oasis:names:tc:opendocument:xmlns:text:1.0">'
        f"<p>{first}<s/><note><note-body><p>{html.escape(note)}</p></note-body></note>"
        f"<span>{rest[:9]}</span>{rest[9:]}</p></body>"
    )
    return zipped({"META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def word_header():
    (document := docx.Document()).sections[0].header.paragraphs[0].text = LINE
    return saved(document.save)


def rich_text(template):
    escaped = "".join(one if one.isascii() else f"\\u{ord(one)}?" for one in LINE)
    return r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}" + template.replace("@", escaped) + "}"


def cues(timing):
    lines = textwrap.wrap(ESCAPED, 30, break_on_hyphens=False)
    return "".join(timing.format(number, line) for number, line in enumerate(lines, start=1))


def html_alternative():
    (message := mail("Use a program that shows HTML.")).add_alternative(f"<p>{ESCAPED}", "html")
    return bytes(message)


def anthropic_stream():
    events = [{"type": "message_start", "message": {"id": "msg_1", "content": []}}]
    for index, (kind, text) in enumerate([("thinking", OTHER), ("text", LINE)]):
        deltas = ({"type": f"{kind}_delta", kind: piece} for piece in pieces_of(text))
        events += ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
    return [*events, {"type": "message_stop"}]


FIRST, REST = LINE[:300], LINE[300:]
COMPLETION = {"id": "c", "choices": [{"index": 0, "message": {"content": LINE}}]}
FILES = {
    "base64.eml": lambda: bytes(mail(LINE, cte="base64")),
    "quoted-printable.eml": lambda: bytes(mail(LINE, cte="quoted-printable")),
    "cp1252.eml": lambda: bytes(mail(LINE, charset="cp1252", cte="base64")),
    "saved-again.eml": lambda: bytes(mail(LINE, cte="base64")).decode().encode("utf-16"),
    "returns.eml": lambda: bytes(mail(LINE, cte="base64")).replace(b"\n", b"\r"),
    "indented.jsonl": lambda: json.dumps([COMPLETION], indent=1),
    "alternative.mhtml": html_alternative,
    "control.docx": lambda: word_file(
        paragraph(f"{runs(FIRST)}<w:sdt><w:sdtContent>{runs(REST)}</w:sdtContent></w:sdt>")
    ),
    "field.docx": lambda: word_file(paragraph(f"<w:fldSimple>{runs(LINE)}</w:fldSimple>")),
    "field-code.docx": lambda: word_file(
        paragraph(runs(FIRST) + runs("PAGE", "instrText") + runs(REST))
    ),
    "moved.docx": lambda: word_file(
        paragraph(
            f"{runs(FIRST)}<w:moveFrom>{runs('gone')}</w:moveFrom><w:moveTo>{runs(REST)}</w:moveTo>"
        )
    ),
    "edited.docx": lambda: word_file(
        paragraph(
            f"{runs(FIRST)}<w:ins>{runs('new')}</w:ins><w:del>{runs(REST, 'delText')}</w:del>"
        )
    ),
    "box.docx": lambda: word_file(paragraph(text_box(runs(LINE)))),
    "around-a-box.docx": lambda: word_file(
        paragraph(runs(FIRST) + text_box(runs("x")) + runs(REST))
    ),
    "footnote.docx": lambda: word_file(
        footnotes=f"<w:footnote>{paragraph(runs(LINE))}</w:footnote>"
    ),
    "comment.docx": lambda: word_file(comments=f"<w:comment>{paragraph(runs(LINE))}</w:comment>"),
    "header.docx": word_header,
    "cell.xlsx": lambda: workbook(lambda sheet: sheet.cell(40, 3, LINE)),
    "comment.xlsx": lambda: workbook(
        lambda sheet: setattr(sheet["A1"], "comment", openpyxl.comments.Comment(LINE, "A"))
    ),
    "slide.pptx": lambda: slides(lambda slide: setattr(slide.shapes.title, "text", LINE)),
    "notes.pptx": lambda: slides(
        lambda slide: setattr(slide.notes_slide.notes_text_frame, "text", LINE)
    ),
    "body.odt": lambda: interrupted_by_a_note(LINE, "A note."),
    "note.odt": lambda: interrupted_by_a_note("A body.", LINE),
    "body.rtf": lambda: rich_text(r"\pard @\par"),
    "note.rtf": lambda: rich_text(r"Body{\footnote @}"),
    "comment.rtf": lambda: rich_text(r"Body{\*\annotation @}"),
    "box.rtf": lambda: rich_text(r"{\shp{\*\shpinst{\sp{\sn a}{\sv 1}}{\shptxt @}}}"),
    "drawing.rtf": lambda: rich_text(r"Body{\*\do\dptxbx{\dptxbxtext @}}"),
    "a.srt": lambda: cues("{}\r\n00:00:01,000 --> 00:00:02,000\r\n<i>{}</i>\r\n\r\n"),
    "a.vtt": lambda: "WEBVTT\n\n" + cues("00:01.000 --> 00:02.000 line:{}\n<v Ann>{}\n\n"),
    "a.ass": lambda: "[Script Info]\n" + cues("Dialogue: {},0:00:01.00,0:00:02.00,A,,0,0,0,,{}\n"),
    "spans.html": lambda: "<p>" + "".join(f"\n  <span>{w}</span>" for w in ESCAPED.split()),
    "unclosed.html": lambda: "".join(f"<p><font size={i}>x" for i in range(20_000)) + ESCAPED,
    "stray-ends.html": lambda: "<div>" * 200_000 + "</span>" * 50_000 + ESCAPED,
    "links.rtf": lambda: rich_text(r'{\field{\*\fldinst{HYPERLINK "a"}}{\fldrslt }}' * 5000 + "@"),
    "script.html": lambda: f"<html><script>var chat = {json.dumps(COMPLETION)}</script>",
    "attribute.html": lambda: f'<html><input value="{ESCAPED}">',
    "declared.html": lambda: f"<meta charset=windows-1252><p>{ESCAPED}".encode("cp1252"),
    "feed.xml": lambda: (
        f"<?xml version='1.0'?><rss><item><![CDATA[<p>{ESCAPED}</p>]]></item></rss>"
    ),
    "completion.json": lambda: json.dumps(COMPLETION, indent=2).encode("utf-16"),
    "in-a-string.json": lambda: json.dumps([{"body": json.dumps({"a": json.dumps(COMPLETION)})}]),
    "in-a-name.json": lambda: json.dumps({LINE: 1}),
    "markup.json": lambda: json.dumps({"a": f"<p>{ESCAPED}</p>"}),
    "lines.ipynb": lambda: json.dumps(
        {"cells": [{"source": textwrap.wrap(LINE, drop_whitespace=False)}]}
    ),
    "request.log": lambda: f"12:00 INFO reply={json.dumps(COMPLETION)}\n12:01 INFO done",
    "openai.txt": lambda: as_stream(openai_events(OTHER, LINE)),
    "two-responses.txt": lambda: as_stream(
        event
        for pair in zip(openai_events(LINE), openai_events(OTHER * 3, response="b"), strict=False)
        for event in pair
    ),
    "anthropic.txt": lambda: "".join(
        f"event: {event['type']}\r\ndata: {json.dumps(event)}\r\n\r\n"
        for event in anthropic_stream()
    ),
    "prefixed.log": lambda: (
        "HTTP/1.1 200\n" + textwrap.indent(as_stream(openai_events(LINE)), "12:00 < ")
    ),
    "unknown-stream.txt": lambda: as_stream({"v": piece} for piece in pieces_of(LINE)),
    "stream.har": lambda: json.dumps({"response": {"text": as_stream(openai_events(LINE))}}),
    "events.json": lambda: json.dumps(openai_events(LINE, OTHER)),
    "openai.jsonl": lambda: as_lines([COMPLETION]),
    "events.jsonl": lambda: as_lines(openai_events(LINE, OTHER)),
    "anthropic.jsonl": lambda: as_lines(anthropic_stream()),
    "ollama.jsonl": lambda: as_lines(
        {"model": "m", "response": piece, "done": not piece} for piece in [*pieces_of(LINE), ""]
    ),
    "terminal.cast": lambda: as_lines([{"version": 2}, *([0.1, "o", p] for p in pieces_of(LINE))]),
    "gemini.jsonl": lambda: as_lines(
        {"candidates": [{"content": {"role": "model", "parts": [{"text": piece}]}}]}
        for piece in pieces_of(LINE)
    ),
    "completions.jsonl": lambda: as_lines(
        {"id": "c", "choices": [{"index": 0, "text": piece, "finish_reason": None}]}
        for piece in pieces_of(LINE)
    ),
    "blocks.jsonl": lambda: as_lines([{"content": [{"type": "text", "text": LINE}]}]),
    "string.jsonl": lambda: as_lines([{"response": json.dumps(COMPLETION)}]),
    "chat.parquet": lambda: saved(
        lambda file: pyarrow.parquet.write_table(pyarrow.Table.from_pylist([COMPLETION]), file)
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_the_text_comes_out_whole_with_the_files_name_or_without(name):
    data = FILES[name]()
    for (item,) in (read(name, data), read("download", data)):
        assert (item.error, item.unread) == (None, ())
        assert LINE in item.content


@pytest.mark.parametrize(
    "draw",
    [
        lambda pdf: pdf.multi_cell(0, 6, PLAIN_LINE, align="L"),
        lambda pdf: pdf.text_annotation(10, 10, PLAIN_LINE),
    ],
    ids=["page", "comment"],
)
def test_pdf_text(draw):
    (item,) = read("download", pdf_file("A cover.", draw))
    assert PLAIN_LINE in " ".join(item.content.split())
    assert item.unread == ()


def test_a_pdf_form_field_whose_value_is_in_its_parent():
    objects = [
        "<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R]>>>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Annots[5 0 R]>>",
        "<</FT/Tx/T(answer)/V(Some words)/Kids[5 0 R]>>",
        "<</Subtype/Widget/Parent 4 0 R/Rect[0 0 9 9]>>",
    ]
    body = "".join(f"{number} 0 obj{one}endobj\n" for number, one in enumerate(objects, start=1))
    (item,) = read("a.pdf", f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>")
    assert (item.content, item.unread) == ("Some words", ())


def tarred(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def forwarded(data):
    (message := mail()).add_attachment(mail(attachments={"a.txt": data}))
    return bytes(message)


def in_a_mailbox(data):
    messages = mail(">From here on"), mail(attachments={"a.txt": data})
    return b"".join(
        b"From a@example.org Sat Jan  2 2027\n" + bytes(one) + b"\n" for one in messages
    )


@pytest.mark.parametrize(
    ("name", "wrap", "inside"),
    [
        ("a.txt.gz", gzip.compress, "a.txt"),
        ("a.txt.bz2", bz2.compress, "a.txt"),
        ("a.txt.xz", lzma.compress, "a.txt"),
        ("a.zip", lambda data: zipped({"b/a.txt": data, "__MACOSX/._a.txt": b"\0"}), "b/a.txt"),
        ("a.tar.gz", lambda data: gzip.compress(tarred({"a.txt": data})), "a.tar/a.txt"),
        ("a.eml", lambda data: bytes(mail(attachments={"a.txt": data})), "a.txt"),
        ("a.eml", forwarded, "message 1.eml/a.txt"),
        ("Inbox", in_a_mailbox, "message 2.eml/a.txt"),
        (
            "a.pdf",
            lambda data: pdf_file(lambda pdf: pdf.embed_file(bytes=data, basename="a.txt")),
            "a.txt",
        ),
        (
            "a.docx",
            lambda data: with_parts(word_file(), lambda _: {"word/a.txt": data}),
            "word/a.txt",
        ),
        ("a.xml", lambda data: b"<a>%b</a>" % base64.encodebytes(data), "embedded 1"),
        (
            "a.md",
            lambda data: b"[a](data:text/plain;base64,%b)" % base64.b64encode(data),
            "embedded 1",
        ),
        ("a.json", lambda data: json.dumps({"a": base64.b64encode(data).decode()}), "embedded 1"),
    ],
)
def test_a_file_inside_another_has_its_own_name_and_hash(name, wrap, inside):
    *others, item = read(name, wrap(TEXT.encode()))
    assert (item.source, item.content) == (f"{name}/{inside}", TEXT)
    assert item.sha256 == hashlib.sha256(TEXT.encode()).hexdigest()
    assert [one for one in others if one.error or one.unread] == []


def test_tables_keep_their_rows_when_packed():
    table = as_lines([{"text": "one"}, {"text": "two"}]).encode()
    for name, data in {
        "a.jsonl.gz": gzip.compress(table),
        "a.zip": zipped({"a.jsonl": table}),
    }.items():
        found = [(item.source, item.row, item.content) for item in read(name, data)]
        assert found == [(f"{name}/a.jsonl", 1, "one"), (f"{name}/a.jsonl", 2, "two")]


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Ann", "age": 31}',
        "<div>Hello</div>",
        '"Well," she said.\n\n\n\nSo.',
        "Data: none",
    ],
)
def test_what_a_model_may_have_written_as_it_stands_is_kept_so(text):
    (item,) = read("answer.txt", text)
    assert item.content.startswith(text)


@pytest.mark.parametrize(
    "column",
    [
        "choices.0.message.content",
        "Choices[-1].Message.content",
        "choices[*].message",
        "choices.message",
    ],
)
@pytest.mark.parametrize("name", ["openai.jsonl", "chat.parquet", "completion.json"])
def test_a_column_may_be_a_path(name, column):
    assert [item.content for item in read(name, FILES[name](), column)] == [LINE]


def test_json_that_a_model_wrote_is_kept_inside_its_response():
    answer = json.dumps([{"name": f"Ann {i}", "age": i} for i in range(20)])
    assert answer in read("a.jsonl", as_lines([{"message": {"content": answer}}]))[0].content


def test_a_corpus_is_not_taken_for_a_stream():
    rows = [{"text": text, "index": 0, "finish_reason": None, "delta": {}} for text in "ab"]
    assert [item.content for item in read("a.jsonl", as_lines(rows))] == ["a", "b"]


def test_a_path_reaches_into_json_in_a_cell_and_a_name_may_have_dots():
    table = 'a.b,reply\none,"{""a"": {""b"": ""two""}}"\n'
    assert read("a.csv", table, "a.b")[0].content == "one"
    assert read("a.csv", table, "reply.a.b")[0].content == "two"
    assert read("a.csv", table, "reply.c")[0].error == "No column is named reply.c."


@given(st.text(min_size=8), st.text(min_size=8))
def test_any_two_choices_of_a_stream_come_apart(first, second):
    texts = f"First {first}", f"Second {second}"
    (item,) = read("stream", as_stream(openai_events(*texts)))
    assert all(text in item.content for text in texts)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Wczoraj poszliśmy nad rzekę, żeby zobaczyć łabędzie, które przyleciały.", "cp1250"),
        ("Hier, nous sommes allés à la rivière, où les élèves étaient déjà arrivés.", "cp1252"),
        ("今日は天気がいいので、川沿いを散歩しました。", "iso2022_jp"),
        (RUSSIAN, "koi8_r"),
        (RUSSIAN, "utf-16-le"),
    ],
    ids=lambda value: value[:9],
)
def test_older_encodings(text, encoding):
    assert read("a.txt", text.encode(encoding))[0].content == text


def test_a_stray_byte_costs_one_character_and_is_named():
    (item,) = read("a.txt", RUSSIAN.encode() + b" it\x92s")
    assert item.content == f"{RUSSIAN} it\ufffds"
    assert "encoding is unsure" in item.unread[0]


@pytest.mark.parametrize(
    "paint",
    [
        "\x1b[1;32m{}\x1b[0m".format,
        "\x1b]8;;http://a\x07{}\x1b(B\x1b[K".format,
        lambda piece: "".join(f"{one}\b{one}" if one.isalpha() else one for one in piece),
    ],
    ids=["colours", "links", "overstruck"],
)
def test_terminal_codes_cost_no_evidence(detector, paint):
    log = "".join(map(paint, pieces_of(TEXT)))
    found = detector.detect(read("a.log", log)[0].content)
    assert found.payload == PAYLOAD
    assert found.evidence_bits > 0.95 * detector.detect(TEXT).evidence_bits
    assert found.spans[-1].end > 0.9 * len(log)
