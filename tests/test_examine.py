"""Examining as a library call."""

import hashlib
from dataclasses import replace

import numpy as np

from covert_logits.examine.examiner import Examiner
from covert_logits.examine.inputs import Item, items, items_of_bytes
from covert_logits.examine.key_material import HOLDS_KEY
from covert_logits.reports.record import Record
from covert_logits.reports.signing import is_authentic, load_public
from covert_logits.serving.ledger import Entry, Ledger

from .support import KEY_FILE, MARKED, SCHEMA, reseeded, write_signing_key

PAYLOAD, TEXT = MARKED[0]


def test_a_text_in_memory_becomes_a_record_with_rows_and_a_signature(key, tmp_path):
    ledger = Ledger(tmp_path / "ledger", writable=True)
    ledger.record(key.key_id, range(1), [Entry("id-1", "model", "blue", PAYLOAD)])
    private, public = write_signing_key(tmp_path)
    examiner = Examiner(key, ledger=ledger.path, sign=private)
    record, content, spans = examiner.examine(Item.of_content("pasted", TEXT))
    assert (record["payload"], record["ledger"][0]["caller"]) == (PAYLOAD, "blue")
    assert record["content_sha256"] == hashlib.sha256(TEXT.encode()).hexdigest()
    assert (content, spans[0].payload) == (TEXT, PAYLOAD)
    assert is_authentic(record, load_public(public))
    for covered in ("ledger", "search"):
        assert not is_authentic(record | {covered: None}, load_public(public))
    assert examiner.examine(Item.of_content("ids", np.array([-1]))).record["verdict"] == "error"
    assert (
        "secret key"
        in examiner.examine(Item.of_content("key", KEY_FILE.read_text())).record["error"]
    )


def test_items_come_from_paths_and_folders(tmp_path):
    (path := tmp_path / "answer.txt").write_text(TEXT)
    for given in (path, str(path), tmp_path, [tmp_path]):
        assert [(item.source, item.content) for item in items(given)] == [(str(path), TEXT)]


def test_the_record_type_and_the_schema_agree():
    assert set(Record.__annotations__) == set(SCHEMA["properties"])
    assert Record.__required_keys__ == set(SCHEMA["required"])


def test_an_item_is_screened_once_unless_it_or_the_keys_change(key, monkeypatch):
    looked, other = [], reseeded(key, "other")
    secret = other._secret.hex()
    found = [
        *items_of_bytes("a.txt", f"A hash: {secret}".encode(), keys=[key]),
        *items_of_bytes("a.csv", f"text\nA hash: {secret}".encode(), keys=[key]),
    ]
    with monkeypatch.context() as patch:
        patch.setattr("covert_logits.examine.item.holds_key", lambda *given: looked.append(given))
        assert not any("error" in Examiner(key).examine(item).record for item in found)
    assert not looked
    for item in found:
        assert Examiner([key, other]).examine(item).record["error"] == HOLDS_KEY
        assert (
            Examiner(key).examine(replace(item, content=key.export())).record["error"] == HOLDS_KEY
        )
