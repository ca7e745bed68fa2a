"""What is skipped or unsure is named, and one bad entry fails alone."""

import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile

import docx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from covert_logits import InputError
from covert_logits.examine import scan
from covert_logits.examine.examiner import Examiner
from covert_logits.examine.inputs import files_in, items
from covert_logits.examine.key_material import HOLDS_KEY
from covert_logits.reading import isolation, kinds, limits, ocr
from covert_logits.reports.description import opening_sentence

from . import bad_readers
from .saved_files import (
    as_lines,
    as_stream,
    mail,
    openai_events,
    pdf_file,
    read,
    runs,
    saved,
    screenshot,
    with_parts,
    word_file,
    zipped,
)
from .support import MARKED, UNMARKED

PAYLOAD, TEXT = MARKED[0]
BINARY = bytes(range(0, 256, 3)) * 9
KEY_TEXT = json.dumps({"secret": "c0ffee42" * 8})
needs_ocr = pytest.mark.skipif(
    not (shutil.which("tesseract") or os.environ.get("COVERT_REQUIRE_ALL")),
    reason="needs tesseract",
)


@pytest.fixture
def without_ocr(monkeypatch):
    isolation.stop_workers()
    monkeypatch.setenv("PATH", "")
    yield
    isolation.stop_workers()


def scanned(text):
    return pdf_file("A cover.", lambda pdf: pdf.image(io.BytesIO(screenshot(text)), w=180))


def beside_a_heading(text):
    def draw(pdf):
        pdf.cell(text="A heading", new_y="NEXT", new_x="LMARGIN")
        pdf.image(io.BytesIO(screenshot(text)), w=180)

    return pdf_file(draw)


def in_strips(text):
    image = Image.open(io.BytesIO(screenshot(text)))

    def draw(pdf):
        pdf.text(10, 8, "A heading")
        for top in range(0, image.height, 20):
            pdf.image(image.crop((0, top, image.width, top + 20)), 10, 10 + top / 4, h=5)

    return pdf_file(draw)


def pasted_into_word(text):
    (document := docx.Document()).add_picture(io.BytesIO(screenshot(text)))
    document.add_paragraph("See above.")
    return saved(document.save)


PICTURES = {
    "The picture": screenshot,
    "Page 2": scanned,
    "Page 1": in_strips,
    "A picture on page 1": beside_a_heading,
    "The picture word/media/image1.png": pasted_into_word,
}


@needs_ocr
@pytest.mark.parametrize("label", PICTURES)
def test_ocr_recovers_a_mark_and_leaves_no_doubt(examined, label):
    (record,) = examined("download", PICTURES[label](TEXT))
    assert (record["payload"], "unread" in record) == (PAYLOAD, False)


@needs_ocr
def test_a_miss_after_ocr_is_no_not_found(examined):
    (record,) = examined("a.png", screenshot(UNMARKED[0][:300], "white", (0, 0, 0, 0)))
    assert record["verdict"] == "error"
    assert record["unread"] == [
        "The picture was read by OCR, which can lose a mark by misreading letters."
    ]


@needs_ocr
def test_a_logo_raises_no_doubt_but_a_picture_without_text_does():
    assert read("a.docx", pasted_into_word("Acme"))[0].unread == ()
    assert "found no text" in read("a.png", screenshot(""))[0].error


@needs_ocr
def test_a_language_that_tesseract_lacks_is_named(monkeypatch):
    monkeypatch.setenv(ocr.LANGUAGES_VARIABLE, "klingon")
    assert "klingon" in read("a.png", screenshot("Hello"))[0].error


def test_without_ocr_each_picture_is_named(examined, without_ocr):
    for label, make in PICTURES.items():
        (record,) = examined("download", make(TEXT))
        assert record["verdict"] == "error"
        assert record["unread"][0].startswith(f"{label} was not read")
        assert '".[ocr]"' in record["error"]


def test_an_unknown_attachment_is_named_in_its_mail_and_the_next_is_read(examined):
    message = mail(UNMARKED[0], {"a.bin": BINARY, "b.txt": TEXT.encode()})
    whole, unknown, known = examined("a.eml", bytes(message))
    assert (whole["verdict"], whole["unread"]) == (
        "error",
        ["a.bin, inside it, was not read in full."],
    )
    assert (unknown["source"], "binary" in unknown["error"]) == ("a.eml/a.bin", True)
    assert known["payload"] == PAYLOAD


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("a.eml", bytes(mail(attachments={"a.txt": b"words " * 99}))[:-90], "cut off"),
        ("a.eml", bytes(mail("-----BEGIN PGP MESSAGE-----\nabc")), "encrypted"),
        ("a.docx", word_file(f"<w:p>{runs('Body')}</w:p>", footnotes="<cut"), "word/footnotes.xml"),
        ("a.rtf", r"{\rtf1 Body{\object{\*\objdata 0105}}}", "embedded object"),
        ("a.txt", f"Original:\n\n{mail(TEXT, cte='base64')}", "encoded e-mail"),
        ("a.json", '{"a": "cut', "isn't valid JSON"),
        ("a.json", json.dumps({"model": "m", "token_ids": [*range(99)]}), "token_ids"),
        ("a.jsonl", as_lines([{"text": "Hi", "answer": {"a": TEXT}}]), "answer was not read"),
        ("a.csv", f"text,answer\nHi,{'word ' * 99}", "answer was not read"),
    ],
    ids=range(9),
)
def test_a_skipped_part_is_named(name, data, said):
    assert said in " ".join(read(name, data)[0].unread)


def test_a_prompt_counts_only_on_a_miss_and_a_chosen_column_leaves_nothing_unread():
    (asked,) = read("a.jsonl", as_lines([{"prompt": TEXT, "response": "Hi"}]))
    assert (len(asked.unread), asked.skipped) == (1, ())
    assert read("a.jsonl", as_lines([{"answer": TEXT, "text": "Hi"}]), "text")[0].unread == ()


def test_an_archive_of_empty_files_is_one_error():
    (item,) = read("a.zip", zipped({"a.txt": "", "b.zip": zipped({})}))
    assert (item.source, item.error) == ("a.zip", "The input holds no text.")


def test_a_locked_or_damaged_member_fails_alone():
    data = bytearray(zipped({"a": "locked", "b": "damaged", "c": "whole"}, zipfile.ZIP_STORED))
    data[data.index(b"PK\1\2") + 8] |= 1
    locked, damaged, whole = read("a.zip", bytes(data).replace(b"damaged", b"changed"))
    assert ("password" in locked.error, "CRC" in damaged.error) == (True, True)
    assert whole.content == "whole"


@pytest.fixture
def odd_folder(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    for name in (".git", ".hidden", "sub"):
        (folder / name).mkdir()
    for name in (".DS_Store", ".git/HEAD", ".notes", "sub/z.txt"):
        (folder / name).write_text(TEXT)
    os.mkfifo(folder / "pipe.jsonl")
    links = {
        "broken": "missing",
        "device": os.devnull,
        "loop": "loop",
        "up": "..",
        "z": "sub/z.txt",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    return folder


def test_every_odd_entry_of_a_folder_is_named(odd_folder):
    found = {
        os.path.relpath(one.source, odd_folder): one.error for one in items(files_in(odd_folder))
    }
    said = {
        ".hidden": "hidden",
        ".notes": "hidden",
        "broken": "No such file",
        "device": "device",
        "loop": "symbolic links",
        "pipe.jsonl": "pipe",
        "up": "links to a folder",
    }
    assert list(found) == [*said, "z", "sub/z.txt"]
    assert [name for name in said if said[name] not in found[name]] == []
    assert found["z"] is found["sub/z.txt"] is None
    assert next(items(odd_folder / ".notes")).content == TEXT
    assert "pipe" in next(items(odd_folder / "pipe.jsonl")).error


def test_a_shells_own_pipe_is_read():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(b"words"))
    os.close(writing)
    assert [item.content for item in items(f"/dev/fd/{reading}")] == ["words"]
    os.close(reading)


def test_a_scan_counts_what_is_unread_and_resumes_past_odd_entries(key, odd_folder, tmp_path):
    (odd_folder / "a.eml").write_bytes(bytes(mail(TEXT, {"a.bin": BINARY})))
    out = tmp_path / "out.jsonl"
    job = Examiner(key), odd_folder, out, scan.on_cores(1)
    assert scan.scan(*job) == {"recovered": 3, "error": 8, "unread": 1}
    lines = out.read_text().splitlines(keepends=True)
    out.write_text("".join(lines[:3]))
    assert scan.scan(*job) == {"recovered": 3, "error": 8, "unread": 1}
    assert out.read_text().count("\n") == len(lines)
    out.write_text("".join(lines[1:3]))
    with pytest.raises(InputError, match="now reads otherwise"):
        scan.scan(*job)


@pytest.mark.parametrize(
    ("reader", "said"),
    [
        (bad_readers.spin, "stopped after 2 seconds"),
        (bad_readers.crash, "crashed"),
        (bad_readers.swell, "GiB of memory"),
        (bad_readers.fail, "It can't be read: 'page'"),
    ],
)
def test_a_bad_reader_keeps_what_it_read_and_spares_the_next_file(monkeypatch, reader, said):
    def isolated(read, file, kind):
        return isolation.isolated(reader) if kind == "pdf" else isolation.isolated(read, file, kind)

    if reader is bad_readers.spin:
        monkeypatch.setattr(limits, "MAX_STEP_SECONDS", 2)
    monkeypatch.setattr(kinds, "isolated", isolated)
    bad, good = read("a.zip", zipped({"a.pdf": "%PDF-1", "b.html": "<p>whole"}))
    assert (bad.content, good.content) == ("Page one.", "whole")
    assert said in bad.unread[0]


def nested(data, copies, levels):
    for _ in range(levels):
        data = zipped({f"{i}.zip": data for i in range(copies)})
    return data


@pytest.mark.parametrize(
    ("name", "make", "said"),
    [
        ("a.zip", lambda: zipped({"a.txt": b"a" * (60 << 20)}), "unpacks to over"),
        ("a.gz", lambda: gzip.compress(b"a" * (1 << 20)) * 1000, "MiB"),
        ("a.zip", lambda: nested(b"words", 1, 12), "nested over 10 deep"),
        ("a.zip", lambda: nested(zipped({}), 30, 4), "unpacks to over"),
        (
            "a.docx",
            lambda: with_parts(word_file(), lambda _: {"word/a.xml": b" " * (60 << 20)}),
            "unpacks",
        ),
        ("a.eml", lambda: "Content-Type: text/plain" + ";" * 10**6, "header is longer"),
        ("a.jsonl.gz", lambda: gzip.compress(b" " * (1 << 20) + b"\n") * 60, "unpacks to over"),
    ],
    ids=["zip", "gzip", "deep", "wide", "docx", "header", "table"],
)
def test_a_bomb_is_refused(name, make, said):
    found = read(name, make())
    assert said in found[-1].error
    assert len(found) < 100


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.eml", bytes(mail(KEY_TEXT, cte="base64"))),
        ("a.eml", bytes(mail(attachments={"a.gz": gzip.compress(KEY_TEXT.encode())}))),
        ("a.zip", zipped({"a.json": KEY_TEXT})),
        ("a.zip", zipped({KEY_TEXT + "x" * 300: "words"})),
        ("a.jsonl", as_lines([{"a": {"b": json.loads(KEY_TEXT)}}])),
        ("a.jsonl", as_lines([{"text": "Hi", KEY_TEXT: TEXT}])),
        ("a.jsonl", as_lines(openai_events(KEY_TEXT))),
        ("a.txt", as_stream(openai_events(KEY_TEXT))),
        ("a.docx", word_file(comments=f"<w:p>{runs(KEY_TEXT)}</w:p>")),
        ("a.log", KEY_TEXT.replace(": ", "\x1b[0m: \x1b[32m")),
    ],
    ids=range(10),
)
def test_a_key_is_withheld_wherever_it_is_nested(name, data):
    found = read(name, data)
    assert HOLDS_KEY in [item.error for item in found]
    assert "c0ffee42" not in repr(found)


def test_a_key_costs_an_archive_only_its_member():
    found = read("a.zip", zipped({"a.json": KEY_TEXT, "b.txt": "words"}, zipfile.ZIP_STORED))
    assert [item.error or item.content for item in found] == [HOLDS_KEY, "words"]


WHOLE = [
    word_file(f"<w:p>{runs(TEXT)}</w:p>"),
    pdf_file("Some words."),
    bytes(mail(TEXT, {"a.zip": zipped({"a.txt": TEXT})})),
    as_stream(openai_events(TEXT)).encode(),
]


@given(st.sampled_from(range(len(WHOLE))), st.floats(0, 1), st.binary(max_size=9), st.booleans())
def test_damage_gives_a_text_or_an_error_but_never_nothing(which, place, noise, is_cut):
    data, at = WHOLE[which], int(place * len(WHOLE[which]))
    found = read("download", data[:at] + noise + (b"" if is_cut else data[at + len(noise) :]))
    assert found
    assert all(item.error or item.content.strip() for item in found)


def test_plain_inputs_load_no_reader_and_start_no_process(tmp_path):
    (tmp_path / "a.txt").write_text(TEXT)
    (tmp_path / "a.jsonl").write_text(as_lines([{"text": TEXT}]))
    script = (
        "import subprocess, sys; from covert_logits.examine.inputs import items\n"
        "subprocess.Popen = None\n"
        "print([item.error for item in items(sys.argv[1])],"
        " {'lxml', 'PIL', 'pypdfium2', 'pyarrow', 'charset_normalizer'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout == "[None, None] set()\n", done.stderr


def test_an_outer_files_miss_says_what_it_leaves_out(examined):
    outer, inner = examined("a.eml", mail(attachments={"a.txt": TEXT.encode()}).as_string())
    assert (outer["members"], inner["payload"]) == (1, PAYLOAD)
    assert "the files inside it have results of their own" in opening_sentence(outer)


@needs_ocr
def test_a_large_picture_that_ocr_cannot_read_is_no_not_found(examined):
    tilted = Image.open(io.BytesIO(screenshot(TEXT))).rotate(20, expand=True, fillcolor="white")
    (document := docx.Document()).add_picture(io.BytesIO(saved(lambda f: tilted.save(f, "PNG"))))
    document.add_paragraph(UNMARKED[0])
    assert examined("a.docx", saved(document.save))[0]["verdict"] in ("error", "recovered")


def test_a_page_whose_words_come_apart_is_named(without_ocr):
    def spaced(pdf):
        pdf.set_char_spacing(1.5)
        pdf.multi_cell(0, 6, TEXT[:600].encode("ascii", "ignore").decode(), align="L")

    (item,) = read("a.pdf", pdf_file(spaced))
    assert "its words come apart" in item.unread[0]


def test_a_timeout_is_named_though_the_caller_was_busy_meanwhile(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEP_SECONDS", 2)
    pages = isolation.isolated(bad_readers.spin)
    assert next(pages) == "Page one."
    time.sleep(1)
    with pytest.raises(InputError, match="stopped after 2 seconds"):
        next(pages)
