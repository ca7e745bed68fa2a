"""Admission, numbering and evidence, with no engine."""

import asyncio
import logging
import subprocess
import sys
import time
from functools import partial

import pytest

from covert_logits import PayloadError
from covert_logits.errors import CovertLogitsError
from covert_logits.format.message import ResponseMark
from covert_logits.format.payloads import parse_payload
from covert_logits.serving.admission import Admission
from covert_logits.serving.evidence import Choice, EvidenceRecorder
from covert_logits.serving.policy import OfflinePolicy, RefusalError, Request, entries_for
from covert_logits.serving.settings import ServerSettings
from covert_logits.serving.sqlite_ledger import SqliteLedger

from .support import KEY_FILE, ROOT, marked_ids, seeded_key


def test_serving_and_actions_import_no_engine():
    program = (
        "import sys, pkgutil, covert_logits.actions, covert_logits.serving as serving\n"
        "for found in pkgutil.iter_modules(serving.__path__, 'covert_logits.serving.'):\n"
        "    __import__(found.name)\n"
        "print(*{'torch', 'transformers', 'vllm', 'starlette'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == []


def test_no_source_file_uses_a_mock():
    sources = [*ROOT.glob("covert_logits/**/*.py"), *ROOT.glob("integrations/**/*.py")]
    assert len(sources) > 50
    assert not [path for path in sources if "unittest" in path.read_text()]


def test_a_response_is_admitted_and_scored(key, tmp_path):
    settings = ServerSettings.create(KEY_FILE, ledger=tmp_path / "ledger")
    ledger, reported = SqliteLedger(settings.ledger, writable=True), []
    admission = Admission(settings, ledger, logging.getLogger(), reported.append)
    (row,) = asyncio.run(admission.admit(Request("id-1", "model", "blue")))
    choice = Choice(marked_ids(key, row.payload, 80), ResponseMark.seeded(key, row.payload, 0))
    recorder = EvidenceRecorder(settings, admission, logging.getLogger(), reported.append)
    recorder.submit([row], {0: choice})
    reader, deadline = SqliteLedger(settings.ledger), time.monotonic() + 60
    while (stored := reader.rows(key.key_id, row.payload)[0])["num_tokens"] is None:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert (stored["caller"], stored["num_tokens"]) == ("blue", 80)
    assert reported == [pytest.approx(1), stored["evidence_bits"]]
    assert stored["evidence_bits"] > 30
    assert 0 < stored["chance_with_key"] <= stored["chance_with_model"] <= 1


@pytest.fixture
def server_key_file(tmp_path):
    seeded_key(for_server=True).save(tmp_path / "key.json")
    return tmp_path / "key.json"


def admitted(settings, *requests):
    ledger = SqliteLedger(settings.ledger, writable=True)
    admission = Admission(settings, ledger, logging.getLogger(), lambda left: None)
    return [[row.payload for row in asyncio.run(admission.admit(one))] for one in requests]


def test_only_a_servers_key_numbers_each_choice(server_key_file, tmp_path):
    requests = Request(choices=3), Request(only_reads=True, obstacle="temperature 0")
    numbers, none = admitted(ServerSettings.create(server_key_file), *requests)
    assert (len(set(numbers)), none) == (3, [])
    seeded_key(nonce_bits=0).save(tmp_path / "other.json")
    for older in (KEY_FILE, tmp_path / "other.json"):
        settings = ServerSettings.create(older, ledger=tmp_path / "ledger", payload="request")
        assert admitted(settings, *[Request(asked_payload=7, choices=3)] * 2) == [[7], [7]]


def test_a_servers_key_never_repeats_a_payload(server_key_file):
    for mode in ("caller", "42"):
        with pytest.raises(CovertLogitsError, match="without --for-server"):
            ServerSettings.create(server_key_file, payload=mode, caller_header="X-Team")
    settings = ServerSettings.create(server_key_file, payload="request")
    offline, first = OfflinePolicy(settings), Request(asked_payload=7)
    assert admitted(settings, first) == [offline.payloads_for(first)] == [[7]]
    for request in (first, Request(asked_payload=8, choices=2)):
        for serve in (partial(admitted, settings), offline.payloads_for):
            with pytest.raises(RefusalError, match="without --for-server") as caught:
                serve(request)
            assert caught.value.status == 400


@pytest.mark.parametrize(
    ("request_", "status", "message"),
    [
        (Request(authenticated=False), 401, "Unauthorized"),
        (Request(authenticated=False, only_reads=True), 401, "Unauthorized"),
        (Request(obstacle="top_k=1"), 400, "top_k=1"),
        (Request(caller="x" * 257), 400, "256 characters"),
        (Request(), 400, "needs covert_payload"),
        (Request(asked_payload="seven"), 400, "covert_payload"),
        (Request(asked_payload=2**32), 400, "doesn't fit"),
    ],
)
def test_refusals_name_their_cause(request_, status, message):
    with pytest.raises(RefusalError, match=message) as caught:
        entries_for(request_, ServerSettings.create(KEY_FILE, payload="request"))
    assert caught.value.status == status


@pytest.mark.parametrize("text", ["12", "012", " 12 ", "0xc", "0XC", "12.0", "1.2E+01"])
def test_every_way_to_write_a_payload(text):
    assert parse_payload(text, "here") == 12


@pytest.mark.parametrize("text", ["", "twelve", "1,234", "1.5", "1e+01", "0x", "-1"])
def test_what_is_no_payload_names_its_source(text):
    with pytest.raises(PayloadError, match="--payload"):
        parse_payload(text, "--payload")
