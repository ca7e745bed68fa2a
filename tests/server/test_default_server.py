"""One flag, and a real model."""

import json
import sqlite3
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest

from ..support import KEY_FILE, SMOL
from .launch import API_KEY, Server

STORY = "Write a long, strange story."
MESSAGES = [{"role": "user", "content": STORY}]
LIVELY = {"temperature": 1.3, "top_k": 50}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    (folder / "key.json").write_bytes(KEY_FILE.read_bytes())
    flags = "--covert-watermark", folder / "key.json", "--covert-caller-header", "X-Team"
    revealing = {"VLLM_SERVER_DEV_MODE": "1"}
    with Server(SMOL, folder, *flags, "--enable-log-requests", environment=revealing) as started:
        yield started


def test_every_route_is_traced_and_no_field_chooses_the_payload(
    server, records, tokenizer, tmp_path
):
    tamper = {"vllm_xargs": {"covert_payload": 5, "covert_stamp": 0}, "watermarking": False}
    chat = {"model": "model", "messages": MESSAGES, "max_tokens": 90, **LIVELY, **tamper}

    def streamed():
        body = {"top_k": 50, **tamper}
        options = {"extra_headers": {"X-Team": "blue"}, "extra_body": body, "temperature": 1.3}
        create = server.client.chat.completions.create
        chunks = list(
            create(model="model", messages=MESSAGES, max_tokens=90, stream=True, **options)
        )
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks), chunks[0].id

    def from_tokens():
        sampling = {"max_tokens": 90, "extra_args": {"covert_stamp": {}}, **LIVELY}
        body = {
            "token_ids": tokenizer.encode(STORY),
            "sampling_params": sampling | {"min_tokens": 90},
        }
        found = server.post("/inference/v1/generate", body)
        return tokenizer.decode(found["choices"][0]["token_ids"]), found["request_id"]

    def answer(path, body, *route):
        value = found = server.post(path, body)
        for step in route:
            value = value[step]
        return value, found["id"]

    respond = {"model": "model", "input": STORY, "max_output_tokens": 90, **LIVELY, **tamper}
    complete = {"prompt": STORY, "max_tokens": 90, "min_tokens": 90, **LIVELY, **tamper}
    routes = [
        streamed,
        from_tokens,
        lambda: answer("/v1/completions", complete, "choices", 0, "text"),
        lambda: answer("/invocations", chat, "choices", 0, "message", "content"),
        lambda: answer("/v1/responses", respond, "output", 0, "content", 0, "text"),
        lambda: answer("/v1/messages", chat, "content", 0, "text"),
    ]
    with ThreadPoolExecutor(len(routes)) as pool:
        answers = list(pool.map(lambda route: route(), routes))
    (tmp_path / "answers.jsonl").write_text("\n".join(json.dumps(text) for text, _ in answers))
    found = records(tmp_path / "answers.jsonl", "--ledger", server.ledger)
    # A real model may stop early, and then its row must say that the mark is weak.
    rows = {row["request_id"]: row for row in server.finished_rows()}
    for record, (_, request_id) in zip(found, answers, strict=True):
        (own,) = (row for name, row in rows.items() if request_id.split("_")[-1] in name)
        assert record["payload"] == int(own["payload"]) or own["evidence_bits"] < 110
        assert [row["request_id"] for row in record["ledger"]] in ([own["request_id"]], [])
    assert sum(record["verdict"] == "recovered" for record in found) >= 4
    assert [row["caller"] for row in rows.values() if row["caller"]] == ["blue"]
    assert len({row["payload"] for row in rows.values()} - {"5"}) == len(rows)


def test_choices_differ_and_all_decode_and_their_evidence_is_recorded(server, detector):
    before = server.metric("covert_evidence_bits_count")
    response = server.complete(n=3, max_tokens=130, **LIVELY)
    found = [detector.detect(choice.text) for choice in response.choices]
    row = server.finished_rows()[-1]
    assert len({choice.text for choice in response.choices}) == 3
    assert [result.payload for result in found] == [int(row["payload"])] * 3
    assert row["evidence_bits"] == pytest.approx(min(r.evidence_bits for r in found), rel=0.01)
    assert server.metric("covert_evidence_bits_count") == before + 3


def test_structured_output_and_raw_logprobs_mean_what_they_meant(server, smol):
    choice = server.complete(
        max_tokens=8, min_tokens=0, structured_outputs={"regex": "(red|blue) [0-9]"}
    )
    assert choice.choices[0].text.split()[0] in ("red", "blue")
    (first,) = server.complete(max_tokens=1, logprobs=3, temperature=0.5).choices
    model, tokenizer = smol
    logits = model.float()(**tokenizer("Once upon a time", return_tensors="pt")).logits[0, -1]
    reported = sorted(first.logprobs.top_logprobs[0].values(), reverse=True)[:3]
    assert reported == pytest.approx(logits.log_softmax(0).topk(3).values.tolist(), abs=0.01)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"temperature": 0}, "temperature 0"),
        ({"top_k": 1}, "top_k=1"),
        ({"min_p": 1}, "min_p=1"),
        ({"use_beam_search": True, "n": 2}, "beam search"),
    ],
)
def test_what_cannot_carry_the_mark_gets_http_400(server, options, cause, stream):
    before = len(server.rows())
    with pytest.raises(openai.BadRequestError, match=f"(?i){cause}"):
        server.complete(stream=stream, **options)
    assert len(server.rows()) == before


def test_a_streamed_response_object_gets_http_400_too(server):
    before = server.metric('covert_requests_total{outcome="refused"}')
    with pytest.raises(openai.BadRequestError, match="temperature 0"):
        server.client.responses.create(model="model", input="Hi", temperature=0, stream=True)
    assert server.metric('covert_requests_total{outcome="refused"}') == before + 1


@pytest.mark.parametrize("path", ["/v1/completions", "/invocations"])
def test_unauthenticated_requests_add_no_rows(server, path):
    before = len(server.rows())
    with pytest.raises(urllib.error.HTTPError, match="401"):
        server.post(path, {"prompt": "Hi", "max_tokens": 2}, key="wrong")
    assert len(server.rows()) == before


def test_a_request_fails_while_the_ledger_is_locked_and_the_server_stays_responsive(server):
    with closing(sqlite3.connect(server.ledger)) as database, ThreadPoolExecutor() as pool:
        database.execute("BEGIN IMMEDIATE")
        blocked = pool.submit(server.complete, stream=True)
        time.sleep(1)
        server.get("/health")
        assert not blocked.done()
        with pytest.raises(openai.InternalServerError, match="ledger can't be written"):
            blocked.result()
    assert server.complete(max_tokens=2).choices[0].text


def test_no_secret_reaches_a_log_an_endpoint_or_the_ledger(server):
    server.complete("A private prompt", max_tokens=2)
    stored = repr(server.rows())
    shown = server.log.read_text() + server.get("/server_info") + server.get("/metrics") + stored
    assert "covert_logits" in shown
    assert json.loads(KEY_FILE.read_text())["secret"] not in shown
    assert "private prompt" not in stored
    assert API_KEY not in stored


def test_a_clean_stop_leaves_one_complete_file(server):
    name = server.complete(max_tokens=5).id
    server.stop()
    assert [path.name for path in server.ledger.parent.glob("ledger*")] == ["ledger.sqlite"]
    assert (server.rows()[-1]["request_id"], server.rows()[-1]["num_tokens"]) == (f"{name}-0", 5)
