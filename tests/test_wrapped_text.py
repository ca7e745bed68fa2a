"""Text inside logs, JSON and links that cut it up or encode it."""

import base64
import json
import random
import re
from urllib.parse import quote, quote_plus

import pytest

from .saved_files import (
    as_lines,
    mail,
    read,
)
from .support import MARKED

PAYLOAD, TEXT = MARKED[0]


def printed(form):
    return "".join(form(piece) + "\n" for piece in re.findall(r"\s*\S+", TEXT))


def event(piece):
    return {"id": "c", "choices": [{"index": 0, "delta": {"content": piece}}]}


def sent(piece):
    return f"data: {json.dumps(event(piece))}"


def encoded(data):
    return json.dumps({"raw": base64.urlsafe_b64encode(data).decode()})


ATTACHED = mail(attachments={"a.txt": TEXT.encode()}).as_string()
WRAPPED = {
    "docker.log": printed(lambda piece: json.dumps({"log": sent(piece) + "\n", "stream": "out"})),
    "objects.txt": printed(lambda piece: f"Chunk(delta=Delta(content={piece!r}, role=None))"),
    "dictionaries.log": printed(lambda piece: repr(event(piece))),
    "columns.txt": printed(lambda piece: f"message\t{json.dumps(event(piece))}\t10:00"),
    "vercel.txt": printed(lambda piece: f"0:{json.dumps(piece)}"),
    "quoted.eml": mail(printed(lambda piece: f"> {sent(piece)}")).as_string(),
    "tokens.jsonl": printed(lambda piece: json.dumps({"text": piece})),
    "events.csv": "n,text\n" + printed(lambda p: '1,"{}"'.format(sent(p).replace('"', '""'))),
    "source.json": json.dumps({"raw": ATTACHED}),
    "raw.json": encoded(ATTACHED.encode()),
    "utf-16.json": encoded(TEXT.encode("utf-16")),
    "access.log": f'"GET /share?text={quote_plus(TEXT)}&a=1 HTTP/1.1" 200',
    "link.html": f'<p>Write <a href="mailto:?body={quote(TEXT)}">to us</a>.',
    "title.csv": f"{' '.join(TEXT.split())}\ntext\nHi\n",
    "repeated.json": f'{{"a": {json.dumps(TEXT)}, "a": "Hi"}}',
}


@pytest.mark.parametrize("name", WRAPPED)
def test_a_text_is_found_inside_what_wraps_it(examined, name):
    assert PAYLOAD in [record.get("payload") for record in examined(name, WRAPPED[name])]


def test_short_rows_and_random_bytes_get_no_further_record():
    assert len(read("a.jsonl", as_lines({"text": word} for word in TEXT.split()[:99]))) == 99
    assert len(read("a.json", encoded(random.Random(0).randbytes(9000)))) == 1
