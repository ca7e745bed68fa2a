"""No input that holds a key is shown."""

import base64
import csv
import gzip
import html
import io
import json
import os
import quopri
import stat
import sys
import textwrap
import traceback
import urllib.parse

import docx
import pyarrow
import pyarrow.parquet
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from hypothesis import given
from hypothesis import strategies as st

from covert_logits import CovertLogitsError, InputError, Key
from covert_logits.examine.examiner import Examiner
from covert_logits.examine.inputs import (
    Item,
    files_in,
    items,
    read_payloads,
    read_prompts,
    screened,
)
from covert_logits.examine.key_material import HOLDS_KEY, holds_key
from covert_logits.reports.page import write_page

from .support import KEY_FILE, MARKED, human_text, reseeded

PAYLOAD, TEXT = MARKED[0]
KEY = reseeded(Key.load(KEY_FILE), "not to be shown")
SECRET = KEY._secret
FIELDS = {"key_id": KEY.key_id, "secret": SECRET.hex(), **KEY._settings, "tokenizer": None}
KEY_TEXT = json.dumps(FIELDS | {"generator": []}, indent=1)
SIGNING_KEY = ed25519.Ed25519PrivateKey.from_private_bytes(SECRET[::-1])


def serialised(key, encoding="PEM", form="PKCS8"):
    encoding = getattr(serialization.Encoding, encoding)
    form = getattr(serialization.PrivateFormat, form)
    return key.private_bytes(encoding, form, serialization.NoEncryption())


EC_PEM = serialised(ec.derive_private_key(7**80, ec.SECP384R1()), form="TraditionalOpenSSL")
KEYS = {
    "file": KEY_TEXT.encode(),
    "one line, sorted": json.dumps(FIELDS, sort_keys=True, separators=(",", ":")).encode(),
    "printed": str(FIELDS).encode(),
    "YAML": "\n".join(f"{name}: {value}" for name, value in FIELDS.items()).encode(),
    "only its secret's line": KEY_TEXT.splitlines()[2].encode(),
    "export": b"covert-logits-key:" + base64.urlsafe_b64encode(SECRET),
    "PEM": serialised(SIGNING_KEY),
    "PEM's body": serialised(SIGNING_KEY).splitlines()[1],
    "EC": EC_PEM,
    "EC's end": EC_PEM[100:],
    "OpenSSH": serialised(SIGNING_KEY, form="OpenSSH"),
}


def dump(data):
    rows = (data[i : i + 16] for i in range(0, len(data), 16))
    return "\n".join(f"{16 * i:08x}: {r.hex(' ', -2):39}  abc.1" for i, r in enumerate(rows))


BYTES_AS_TEXT = {
    "base64": lambda data: base64.encodebytes(data).decode(),
    "base64 for URLs": lambda data: base64.urlsafe_b64encode(b"x" + data).decode(),
    "base64 twice": lambda data: base64.b64encode(base64.encodebytes(data)).decode(),
    "base64 in JSON": lambda data: json.dumps(base64.encodebytes(data).decode()),
    "gzip": lambda data: base64.b64encode(gzip.compress(data, mtime=0)).decode(),
    "hex": bytes.hex,
    "hex in capitals, with colons": lambda data: data.hex(":").upper(),
    "hex in source code": lambda data: ", ".join(f"{byte:#04x}" for byte in data),
    "hex dump": dump,
    "numbers": lambda data: str(list(data)),
    "bytes literal": repr,
    "URL": urllib.parse.quote,
    "quoted-printable": lambda data: quopri.encodestring(data, quotetabs=True).decode(),
}
TEXT_AS_TEXT = {
    "as it is": str,
    "JSON twice": lambda text: json.dumps(json.dumps(text)),
    "HTML": html.escape,
    "quoted mail": lambda text: textwrap.indent(textwrap.fill(text, 30), "> "),
    "zero-width": "\u200b".join,
    "full width": lambda text: text.translate({c: c + 0xFEE0 for c in range(0x21, 0x7F)}),
    "UTF-16": lambda text: text.encode("utf-16").decode("latin-1"),
}
ENCODINGS = BYTES_AS_TEXT | {
    name: lambda data, encode=encode: encode(data.decode()) for name, encode in TEXT_AS_TEXT.items()
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_kind_of_key_is_recognised_inside_other_text(encoding):
    texts = {name: f"{TEXT}\n{ENCODINGS[encoding](data)}\n{TEXT}" for name, data in KEYS.items()}
    assert [name for name, text in texts.items() if not holds_key(text)] == []


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_bare_secret_is_recognised_if_its_key_is_loaded(encoding):
    secret = SECRET if encoding in BYTES_AS_TEXT else SECRET.hex().encode()
    text = f"{TEXT}\n{ENCODINGS[encoding](secret)}\n{TEXT}"
    assert holds_key(text, [reseeded(KEY, 1), KEY])
    assert not holds_key(text, [reseeded(KEY, 1)])


def test_a_key_file_is_recognised_wherever_it_is_cut():
    start = KEY_TEXT.index(SECRET.hex())
    assert all(holds_key(KEY_TEXT[:end]) for end in range(start, len(KEY_TEXT)))
    assert all(holds_key(KEY_TEXT[begin:]) for begin in range(start + 64))


@given(st.integers(0, 40), st.text(max_size=30), st.text(max_size=30))
def test_a_part_of_a_loaded_secret_is_recognised_wherever_it_stands(start, before, after):
    assert holds_key(before + SECRET.hex()[start : start + 24] + after, [KEY])


def test_ordinary_text_is_no_key():
    public = SIGNING_KEY.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    texts = [
        human_text(),
        public.decode(),
        f"Begin with a private key. The secret: keep key {KEY.key_id} out of the repository.",
        "An export starts with `covert-logits-key:` and takes one line.",
        json.dumps(Examiner([KEY]).examine(Item.of_content("a", TEXT)).record),
    ]
    assert [text[:40] for text in texts if holds_key(text, [KEY])] == []


@given(
    st.lists(st.sampled_from(["\\", "x", "%", "=", "&#", "d800;", "A" * 21, "0", "1,", "\ud800"]))
)
def test_broken_encodings_are_no_key_and_no_error(parts):
    assert not holds_key("".join(parts), [KEY])


def refused(path, row=None):
    return Item(str(path), row=row, error=HOLDS_KEY)


@pytest.mark.parametrize("suffix", ["", ".json", ".html", ".pdf", ".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize(
    "data",
    [KEYS["file"], KEY_TEXT.encode("utf-16"), EC_PEM, serialised(SIGNING_KEY, "DER"), SECRET],
    ids=["key", "UTF-16", "PEM", "DER", "raw"],
)
def test_a_key_file_of_any_name_is_one_error(tmp_path, suffix, data):
    (path := tmp_path / f"notes{suffix}").write_bytes(data)
    assert list(items([str(path)], keys=[KEY])) == [refused(path)]


def test_a_key_in_a_packed_document_or_on_standard_input(tmp_path, monkeypatch):
    (document := docx.Document()).add_paragraph(KEY_TEXT)
    document.save(path := tmp_path / "a.docx")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(KEYS["file"])))
    assert list(items([str(path), "-"])) == [refused(path), refused("-")]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_only_the_rows_of_a_key_are_withheld(tmp_path, suffix):
    pem_lines, path = EC_PEM.decode().splitlines(), tmp_path / f"a{suffix}"
    texts = ["one", KEY_TEXT, "two", *pem_lines, "three"]
    if suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table({"text": texts}), path)
    elif suffix == ".jsonl":
        path.write_text("\n".join(json.dumps({"text": text}) for text in texts))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([text] for text in ["text", *texts])
    found = [item.error or item.content for item in items([str(path)])]
    assert found == ["one", HOLDS_KEY, "two", *[HOLDS_KEY] * len(pem_lines), "three"]


def test_a_key_files_secret_is_no_column(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(json.dumps(FIELDS))
    assert [item.error for item in items([str(path)], "secret")] == [HOLDS_KEY]


def test_a_key_in_place_of_a_name_is_withheld():
    withheld = refused("(name withheld)")
    assert list(items(files_in([KEY_TEXT, json.dumps(FIELDS)]))) == [withheld] * 2
    assert screened(Item.of_content(KEY_TEXT, "text")) == withheld


def test_a_pasted_item_is_screened():
    assert screened(Item.of_content("pasted", KEY_TEXT, 3)) == refused("pasted", 3)
    assert screened(Item("pasted", error=f"Bad: {SECRET.hex()}"), [KEY]) == refused("pasted")
    for content in (TEXT, [1, 2, 3]):
        assert screened(item := Item.of_content("pasted", content), [KEY]) is item


@pytest.mark.parametrize(
    ("read", "name", "text"),
    [
        (read_payloads, "a.txt", KEY_TEXT),
        (read_payloads, "a.txt", f"12\n{SECRET.hex()}"),
        (read_payloads, "a.csv", f"payload\n{SECRET.hex()}"),
        (read_prompts, "a.txt", f"Hi\n{KEY_TEXT}"),
        (read_prompts, "a.jsonl", json.dumps({"prompt": KEY_TEXT})),
    ],
    ids=range(5),
)
def test_a_list_that_holds_a_key_is_refused_without_a_quote(tmp_path, read, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(CovertLogitsError, match=name) as caught:
        read(str(tmp_path / name))
    assert SECRET.hex()[:8] not in "".join(traceback.format_exception(caught.value))


def test_a_folder_stands_for_all_but_the_commands_own_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("answer.txt", "key.json", "old-key.json", "report.html"):
        (tmp_path / name).touch()
    (tmp_path / "link").symlink_to("key.json")
    own = [tmp_path / "key.json", "report.html", "not-yet-written"]
    assert files_in([".", "key.json"], own) == ["answer.txt", "old-key.json", "key.json"]


def test_the_command_shows_no_key_from_its_own_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    KEY.save("key.json")
    (tmp_path / "private.pem").write_bytes(KEYS["PEM"])
    (tmp_path / "backup.txt").write_text(f"{TEXT}\n{KEY_TEXT}")
    arguments = "detect --key key.json . --json --sign private.pem --html report.html"
    code, *printed = cli(*arguments.split())
    shown = "".join([*printed, (tmp_path / "report.html").read_text()])
    assert code == 2
    assert f"backup.txt: {HOLDS_KEY}" in shown
    assert SECRET.hex()[:16] not in shown
    assert KEYS["PEM's body"].decode()[-20:] not in shown


@pytest.fixture
def finding(key):
    return Examiner([key]).examine(Item.of_content("pasted", TEXT))


def test_a_page_leaves_out_a_key_that_reaches_it(finding, tmp_path):
    write_page(path := tmp_path / "a.html", [finding._replace(content=TEXT + KEY_TEXT)])
    assert str(PAYLOAD) in path.read_text()
    assert SECRET.hex()[:16] not in path.read_text()


def test_only_its_owner_can_read_a_report(finding, tmp_path):
    write_page(path := tmp_path / "a.html", [])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o644)
    with path.open() as earlier_reader:
        write_page(path, [finding])
        assert str(PAYLOAD) not in earlier_reader.read()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert str(PAYLOAD) in path.read_text()
    assert list(tmp_path.iterdir()) == [path]


def test_a_report_replaces_nothing_but_a_report(tmp_path):
    (tmp_path / "key.json").write_text(KEY_TEXT)
    os.mkfifo(tmp_path / "pipe")
    for name in ("key.json", "pipe", ".", "missing/a.html"):
        with pytest.raises(InputError, match="report"):
            write_page(tmp_path / name, [])
    assert (tmp_path / "key.json").read_text() == KEY_TEXT
