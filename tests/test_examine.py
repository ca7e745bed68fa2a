"""Examining as a library call."""

import hashlib

from covert_logits.examine.examiner import Examiner
from covert_logits.examine.inputs import Item
from covert_logits.reports.record import Record
from covert_logits.serving.ledger import Entry
from covert_logits.serving.sqlite_ledger import SqliteLedger

from .support import MARKED, SCHEMA

PAYLOAD, TEXT = MARKED[0]


def test_a_text_in_memory_becomes_a_record_with_rows_and_a_signature(key, tmp_path):
    ledger = SqliteLedger(tmp_path / "ledger", writable=True)
    ledger.record(key.key_id, range(0), [Entry("id-1", "model", "blue", PAYLOAD)])
    examiner = Examiner([key], ledger=ledger, sign=lambda r: r | {"signature": sorted(r)})
    record, content, spans = examiner.examine(Item.of_content("pasted", TEXT))
    assert (record["payload"], record["ledger"][0]["caller"]) == (PAYLOAD, "blue")
    assert record["content_sha256"] == hashlib.sha256(TEXT.encode()).hexdigest()
    assert "ledger" in record["signature"]
    assert (content, spans[0].payload) == (TEXT, PAYLOAD)
    assert examiner.examine(Item.of_content("ids", [-1])).record["verdict"] == "error"


def test_the_record_type_and_the_schema_agree():
    assert set(Record.__annotations__) == set(SCHEMA["properties"])
    assert Record.__required_keys__ == set(SCHEMA["required"])
