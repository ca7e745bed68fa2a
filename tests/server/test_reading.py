"""A server's key on a real server, and that server as the reader's assistant."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from covert_logits import AssistError, Detector, ServerAssist
from covert_logits.detection.assistance.passages import predict_texts
from covert_logits.planning.prompts import PROMPTS
from covert_logits_hf import ModelAssist

from ..support import SMOL, human_text, seeded_key
from .launch import API_KEY, Server

LOW = {"temperature": 0.7, "top_p": 0.9}


@pytest.fixture(scope="module")
def key():
    return seeded_key(for_server=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory, key):
    folder = tmp_path_factory.mktemp("reading")
    key.save(folder / "key.json")
    with Server(
        SMOL, folder, "--covert-watermark", folder / "key.json", "--max-logprobs", 8
    ) as own:
        yield own


@pytest.fixture(autouse=True)
def api_key(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", API_KEY)


def test_each_choice_gets_its_own_number_and_row(server, key):
    response = server.complete(n=3, max_tokens=130, temperature=1.3, top_k=50)
    rows = server.finished_rows()[-3:]
    found = [Detector(key).detect(choice.text) for choice in response.choices]
    assert [(row["choice"], int(row["payload"])) for row in rows] == [
        (choice.index, one.payload) for choice, one in zip(response.choices, found, strict=True)
    ]
    assert len({row["payload"] for row in rows}) == 3
    assert [row["evidence_bits"] for row in rows] == pytest.approx(
        [one.evidence_bits for one in found], rel=0.01
    )
    assert min(row["chance_with_key"] for row in rows) > 0.5


def test_ordinary_answers_are_traced_by_their_server_without_a_new_row(server, cli, tmp_path):
    def ask(prompt):
        messages, lengths = [{"role": "user", "content": prompt}], {"min_tokens": 120}
        create = server.client.chat.completions.create
        return create(model="model", messages=messages, max_tokens=120, extra_body=lengths, **LOW)

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(ask, PROMPTS[:6]))
    before, traced = server.finished_rows(), []
    options = "--key", server.ledger.with_name("key.json"), "--ledger", server.ledger, "--json"
    for prompt, answer in zip(PROMPTS, answers, strict=False):
        (path := tmp_path / "answer.txt").write_text(answer.choices[0].message.content)
        assisted = "--assist", server.url, "--prompt", prompt, "--temperature", 0.7, "--top-p", 0.9
        for extra in ((), assisted):
            rows = json.loads(cli("detect", path, *options, *extra)[1])["ledger"]
            assert [row["request_id"] for row in rows] in ([], [answer.id])
            traced.append(len(rows))
    assert sum(traced[0::2]) < sum(traced[1::2])
    assert sum(traced[1::2]) >= 4
    assert server.rows() == before
    assert server.metric('covert_requests_total{outcome="read"}') > 0


def test_a_text_past_the_context_length_gets_the_models_own_probabilities(server, key, smol):
    ids, found = key.vocabulary.encode(human_text()[:3500]), []
    local = ModelAssist(smol[0].float())
    for assist in (ServerAssist(f"{server.url}/v1"), local):
        found += predict_texts(assist, assist.opening(None), [ids])
    assert len(ids) > 512
    assert found[0].top.shape == (len(ids), 8)
    assert found[0].own[:400] == pytest.approx(found[1].own[:400], abs=0.02)
    assert found[0].own[400:].mean() == pytest.approx(found[1].own[400:].mean(), abs=0.5)


def test_reading_is_no_way_round_the_mark(server):
    reading, before = (
        {"prompt_logprobs": 1, "allowed_token_ids": [500], "min_tokens": 0},
        server.rows(),
    )
    response = server.complete(max_tokens=1, temperature=0, logit_bias={600: 100}, **reading)
    assert (response.choices[0].token_ids, len(server.rows())) == ([500], len(before))
    for tokens, change in ((2, {}), (1, {"allowed_token_ids": [500, 600]})):
        with pytest.raises(openai.BadRequestError, match="temperature 0"):
            server.complete(max_tokens=tokens, temperature=0, **reading | change)


def test_a_wrong_api_key_or_model_is_named(server, key, monkeypatch):
    with pytest.raises(AssistError, match=r"HTTP 404.*other"):
        Detector(key, assist=ServerAssist(server.url, model="other")).detect("Some text.")
    monkeypatch.setenv("VLLM_API_KEY", "wrong")
    with pytest.raises(AssistError, match="VLLM_API_KEY"):
        Detector(key, assist=ServerAssist(server.url)).detect("Some text.")
