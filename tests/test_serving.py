"""Admission, numbering and evidence, with no engine."""

import asyncio
import logging
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest

from covert_logits import PayloadError
from covert_logits.errors import CovertLogitsError
from covert_logits.format.message import ResponseMark
from covert_logits.format.payloads import parse_payload
from covert_logits.serving.admission import Admission
from covert_logits.serving.evidence import Choice, EvidenceRecorder
from covert_logits.serving.finishing import Finisher
from covert_logits.serving.floor import Floor, Sampling
from covert_logits.serving.ledger import Evidence, Ledger
from covert_logits.serving.policy import OfflinePolicy, RefusalError, Request, entries_for
from covert_logits.serving.settings import ServerSettings

from .support import KEY_FILE, ROOT, marked_ids, seeded_key

LOG = logging.getLogger()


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


def test_a_response_is_admitted_and_scored(key, location):
    settings, states, reported = ServerSettings.create(KEY_FILE, ledger=location), [], []
    admission, finisher = Admission(settings, LOG, states.append), Finisher(location, LOG)
    request = Request("id\0\ud800", "model", "blue", floor="temperature=0.7", covert_id="c0ffee")
    (row,) = asyncio.run(admission.admit(request))
    ids = marked_ids(key, row.payload, 80)
    recorder = EvidenceRecorder(key, finisher, LOG, lambda *facts: reported.append(facts))
    recorder.submit([row], {0: Choice(ids.copy, ResponseMark.seeded(key, row.payload, 0))}, "model")
    for part in (recorder, finisher, admission):
        part.close()
    (stored,) = Ledger(location).find()
    labels = "request_id", "caller", "mode", "floor", "covert_id", "num_tokens"
    assert [stored[name] for name in labels] == [
        *("id??", "blue", "record", "temperature=0.7", "c0ffee", 80)
    ]
    assert states[-1] == (True, pytest.approx(1))
    assert reported == [("model", tuple(stored[name] for name in Evidence._fields), True)]
    assert stored["evidence_bits"] > 30
    assert 0 < stored["chance_with_key"] <= stored["chance_with_model"] <= 1


def test_lookahead_lowers_only_what_a_row_expects_of_a_model(key, tmp_path):
    location = str(tmp_path / "ledger.sqlite")
    settings = ServerSettings.create(KEY_FILE, ledger=location)
    weak = marked_ids(key, 7, 60) + list(range(300, 400))
    choices = {0: Choice(weak.copy, ResponseMark.seeded(key, 7, 0))}
    admission, finisher = Admission(settings, LOG, lambda _: None), Finisher(location, LOG)
    for lookahead in (False, True):
        recorder = EvidenceRecorder(key, finisher, LOG, lambda *_: None, lookahead=lookahead)
        recorder.submit(asyncio.run(admission.admit(Request())), choices, "model")
        recorder.close()
    finisher.close()
    admission.close()
    plain, ahead = sorted(Ledger(location).find(), key=lambda row: row["payload"])
    assert ahead["chance_with_key"] == plain["chance_with_key"]
    assert ahead["chance_with_key"] < ahead["chance_with_model"] < plain["chance_with_model"]


@pytest.mark.parametrize(
    ("asked", "used", "words"),
    [
        (Sampling(0), Sampling(0.7, 0.9), "temperature=0.7,top_p=0.9"),
        (Sampling(top_k=1), Sampling(0.7, 0.9), "temperature=0.7,top_p=0.9"),
        (Sampling(min_p=1), Sampling(0.7, 0.9), "temperature=0.7,top_p=0.9"),
        (Sampling(0.2, top_k=20), Sampling(0.7, top_k=20), "temperature=0.7"),
        (Sampling(1.2, 0.5), Sampling(1.2, 0.9), "top_p=0.9"),
        (Sampling(0.7, 0.9), Sampling(0.7, 0.9), None),
    ],
)
def test_a_floor_raises_only_what_is_below_it(asked, used, words):
    assert Floor.parse(" Temperature = .7, top-p=0.9").lift(asked) == (used, words)
    assert Floor().lift(asked) == (asked, None)


@pytest.mark.parametrize(
    "text",
    ["", "0.7", "top_p=0.9", "temperature=0", "temperature=0,7", "temperature=nan", "temp=1"],
)
def test_an_unclear_floor_stops_the_start(text):
    with pytest.raises(CovertLogitsError, match=r"temperature=0\.7"):
        ServerSettings.create(KEY_FILE, floor=text)


@pytest.fixture
def server_key_file(tmp_path):
    seeded_key(for_server=True).save(tmp_path / "key.json")
    return tmp_path / "key.json"


def admitted(settings, *requests):
    with closing(Admission(settings, LOG)) as admission:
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
