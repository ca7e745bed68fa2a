"""Files that release 0.1.0 wrote. A failure here means that users' files no longer open."""

import json
import shutil

import jsonschema
import pytest
import torch

from covert_logits.lookahead.head import Head
from covert_logits.lookahead.head_predictor import HeadPredictor
from covert_logits.serving.ledger import Entry, Ledger
from covert_logits_hf import Lookahead, Watermark

from .support import DATA, MARKED, SCHEMA
from .tiny_models import generate, tiny_llama

RECORD = json.loads((DATA / "record-v1.json").read_text())
HEADS = DATA / "heads-v1.safetensors"


@pytest.fixture
def ledger_file(tmp_path):
    return shutil.copy(DATA / "ledger-v1.sqlite", tmp_path)


def test_a_version_1_ledger_is_read(key, ledger_file, records, tmp_path):
    (tmp_path / "answer.txt").write_text(MARKED[0][1])
    (found,) = records(tmp_path / "answer.txt", "--ledger", ledger_file)
    assert found["ledger"] == [RECORD["ledger"][0] | {"key_id": key.key_id}]
    assert Ledger(ledger_file).caller_payloads(key.key_id) == [100]


def test_a_server_goes_on_in_a_version_1_ledger(key, ledger_file):
    ledger, numbered = Ledger(ledger_file, writable=True), Entry("r", "m", "red", None, "record")
    entries = [numbered._replace(mode="caller"), *[numbered] * 6]
    issued = ledger.record(key.key_id, range(100, 108), entries)
    assert [row.payload for row in issued] == [100, 101, 102, 103, 104, 105, 106]
    assert ledger.rows(key.key_id, 107)[0]["request_id"] == "cmpl-frozen-1"
    names = "choice", "chance_with_key", "chance_with_model", "mode", "floor", "covert_id"
    added = dict.fromkeys(names) | {"key_id": key.key_id}
    assert ledger.rows(key.key_id, RECORD["payload"]) == [RECORD["ledger"][0] | added]


def test_version_1_heads_predict_what_they_did():
    head, slot = Head.load(HEADS), torch.zeros(1, dtype=torch.long)
    predictor = HeadPredictor(head, 1)
    for step in range(3):
        states = torch.linspace(-1, 1 + step, 32)[None]
        predictor.observe(slot, slot + step, head.network.token_of[step][None], states, slot == 0)
    tokens, chances = predictor.predict(slot, slot + 2, head.network.token_of[None, :1], 1.0)
    assert tokens.flatten().tolist() == [148, 83, 433]
    assert chances.flatten().tolist() == pytest.approx([0.1053, 0.0838, 0.0602], abs=2e-4)


def test_version_1_heads_mark(key, detector):
    model = tiny_llama(512)
    mark = Watermark(key, 9, seed=0, lookahead=Lookahead.from_heads(model, HEADS))
    assert detector.detect(generate(model, tokens=80, watermarking_config=mark)[0]).payload == 9


def test_a_version_1_signed_record_verifies_and_fits_the_schema(cli, tmp_path):
    jsonschema.validate(RECORD, SCHEMA)
    (changed := tmp_path / "changed.json").write_text(json.dumps(RECORD | {"payload": 1}))
    for path, code in ((DATA / "record-v1.json", 0), (changed, 1)):
        assert cli("verify", path, "--public-key", DATA / "record-v1-public.pem")[0] == code
