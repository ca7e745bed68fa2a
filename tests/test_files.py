import csv
import html
import io
import json
import os

import docx
import pyarrow
import pyarrow.parquet
import pytest
from fpdf import FPDF

from covert_logits.examine.documents import text_of
from covert_logits.examine.inputs import items

from .support import MARKED, UNMARKED

PAYLOAD, TEXT = MARKED[0]
WESTERN = "“Déjà vu” – that’s what the café’s owner called it, and she paid €5 for the crème."
RUSSIAN = "Сегодня в городе хорошая погода, и мы решили пойти гулять вдоль реки после обеда."
CHINESE = "今天天气很好，我们决定午饭以后沿着河边散步，然后去朋友家里听音乐。"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((WESTERN, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        *((RUSSIAN, name) for name in ("utf-8", "utf-16", "cp1251")),
        *((CHINESE, name) for name in ("utf-8", "gb18030")),
        (TEXT, "utf-16-le"),
        (TEXT.replace("e", "е\u200b"), "utf-8"),
        ("🚀🎉 é", "utf-8"),
    ],
    ids=lambda value: value[:9],
)
def test_encodings_that_editors_save(text, encoding):
    assert text_of(text.encode(encoding)) == text


def write_html(path):
    paragraphs = "".join(f"<p>{html.escape(line)}</p>" for line in TEXT.splitlines())
    path.write_text(
        f"<title>x</title><script>var a</script>{paragraphs.replace(' the ', ' <i>t</i>he ')}"
    )


def write_pdf(path):
    pdf = FPDF()
    pdf.add_page()
    pdf.set_font("Helvetica")
    pdf.multi_cell(0, 6, TEXT.encode("latin-1", "replace").decode("latin-1"), align="L")
    pdf.output(path)


def write_docx(path):
    document, (first, *rest) = docx.Document(), TEXT.splitlines()
    document.add_table(1, 1).cell(0, 0).text = first
    for line in rest:
        document.add_paragraph(line)
    document.save(path)


@pytest.mark.parametrize(
    ("name", "write"), [("a.HTML", write_html), ("a.pdf", write_pdf), ("a.docx", write_docx)]
)
def test_documents_keep_their_evidence(records, detector, tmp_path, name, write):
    write(tmp_path / name)
    (found,) = records(tmp_path / name)
    assert found["payload"] == PAYLOAD
    assert found["evidence_bits"] > 0.9 * detector.detect(TEXT).evidence_bits


@pytest.mark.parametrize("name", ["a.pdf", "a.docx", "a.parquet", "a.csv", "a.jsonl"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04\0\0 cut off"])
def test_a_damaged_file_is_one_error(records, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [record["verdict"] for record in records(tmp_path / name)] == ["error"]


def read(path, column=None):
    return [item.error or item.content for item in items([str(path)], column)]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("other_columns", [0, 2])
def test_csv_as_spreadsheets_save_it(tmp_path, delimiter, encoding, other_columns):
    texts, rows = [WESTERN, 'a "quoted";\nline', UNMARKED[0]], io.StringIO()
    table = [
        ["Export of answers"],
        [],
        *([*range(other_columns), t] for t in [" TEXT ", *texts, ""]),
    ]
    table[-1] = [""] * (other_columns + 1)
    csv.writer(rows, delimiter=delimiter).writerows(table)
    (tmp_path / "a.CSV").write_bytes(rows.getvalue().encode(encoding))
    assert read(tmp_path / "a.CSV") == texts


def test_token_id_columns(tmp_path):
    (tmp_path / "a.csv").write_text('Token IDs\n"[1, 2, 3]"\n1 2 3\n')
    (tmp_path / "a.jsonl").write_text('{"input_ids": [1, 2, 3]}\r\n\r\n[1, 2, 3]\r\n', "utf-16")
    pyarrow.parquet.write_table(pyarrow.table({"ids": [[1, 2, 3]] * 2}), tmp_path / "a.parquet")
    found = (
        read(tmp_path / "a.csv"),
        read(tmp_path / "a.jsonl"),
        read(tmp_path / "a.parquet", "IDS"),
    )
    assert found == ([[1, 2, 3]] * 2,) * 3


def test_numbers_in_a_text_column_stay_text(tmp_path):
    (tmp_path / "a.csv").write_text("text\n10 20 30\n")
    (tmp_path / "a.jsonl").write_text('{"text": "10 20 30"}')
    assert read(tmp_path / "a.csv") == read(tmp_path / "a.jsonl") == ["10 20 30"]


def test_bad_rows_are_reported_with_their_line_and_the_rest_is_read(tmp_path):
    lines = [
        b'{"text": "one"}',
        b"{cut",
        b'{"text": null}',
        b'{"text": "\xff"}',
        b'{"text": "five"}',
    ]
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(lines))
    (tmp_path / "a.csv").write_text('id,text\n1,one\n2,too,many\n3\n4,four\n5,"unclosed\n')
    found = [
        (item.row, bool(item.error))
        for item in items([str(tmp_path / "a.jsonl"), str(tmp_path / "a.csv")])
    ]
    assert [row for row, failed in found if failed] == [2, 3, 4, 3, 4, 6]
    assert [row for row, failed in found if not failed] == [1, 5, 2, 5]


def test_an_ambiguous_column_is_named(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"text": "one", "response": "two"}))
    assert "text, response" in read(path)[0]
    assert read(path, "response") == ["two"]


def test_a_folder_that_cannot_be_listed_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("one")
    (locked := tmp_path / "locked").mkdir()
    scandir = os.scandir

    def refusing(path):  # permissions don't stop root
        if path == str(locked):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    found = [(item.source, bool(item.error)) for item in items(tmp_path)]
    assert found == [(str(tmp_path / "a.txt"), False), (str(locked), True)]
