"""Two replicas with one PostgreSQL ledger, and with their secrets in the environment.

One has a floor. The other is a reasoning model, which can also make decisions.
"""

import json
import os
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import quote

import openai
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3Config, Qwen3ForCausalLM

from covert_logits import Detector, Key
from covert_logits.detection.receipts import evidence_for
from covert_logits.format.message import ResponseMark
from covert_logits.serving.ledger import Ledger
from covert_logits_hf import Watermark

from ..postgres import PASSWORD
from ..support import eventually, seeded_key
from ..tiny_models import SIZES, generate
from .launch import Server

SECRETS = "--covert-watermark", "env:FLEET_KEY", "--covert-ledger", "env:FLEET_LEDGER"
MESSAGES = [{"role": "user", "content": "Go on."}]
END_OF_THOUGHT = 49153


@pytest.fixture(scope="module")
def key():
    return seeded_key(for_server=True)


@pytest.fixture(scope="module")
def thinker_folder(tmp_path_factory, tiny_folder):
    folder, tokenizer = (
        tmp_path_factory.mktemp("thinker"),
        AutoTokenizer.from_pretrained(tiny_folder),
    )
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    model = Qwen3ForCausalLM(Qwen3Config(vocab_size=49154, head_dim=32, **SIZES))
    words = AutoModelForCausalLM.from_pretrained(tiny_folder).lm_head.weight.any(1)
    model.lm_head.weight.data *= 2 * torch.cat([words, words.new_zeros(2)])[:, None]
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def fleet(tiny_folder, thinker_folder, postgres, key, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("FLEET_LEDGER", postgres.new_database())
        patch.setenv("FLEET_KEY", key.export())
        own = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ENABLE_RESPONSES_API_STORE": "1"}
        kinds = {
            tiny_folder: ("--covert-floor", "temperature=0.5,top_p=0.9"),
            thinker_folder: ("--reasoning-parser", "deepseek_r1"),
        }
        servers = [
            Server(model, folder, *SECRETS, *flags, environment=own, ledger="env:FLEET_LEDGER")
            for model, flags in kinds.items()
        ]
        for server in servers:
            stack.callback(server.kill)
        yield [stack.enter_context(server) for server in servers]


def row_of(server, request):
    with Ledger(server.ledger) as ledger:
        (row,) = ledger.find(request=request)
    return row


def finished_row(server, request):
    eventually(lambda: row_of(server, request)["num_tokens"] is not None)
    return row_of(server, request)


def is_ready(server):
    with suppress(urllib.error.HTTPError):
        return server.get("/health") == ""
    return False


@pytest.mark.parametrize("stream", [False, True])
def test_a_greedy_request_is_sampled_exactly_at_the_floor(fleet, key, tiny_folder, stream):
    (server, _), prompt = fleet, [400, 500, 600]
    body = {"min_tokens": 40, "return_token_ids": True}
    raw = server.client.completions.with_raw_response.create(
        **{"model": "model", "prompt": prompt, "max_tokens": 40, "temperature": 0, "seed": 5},
        stream=stream,
        extra_body=body,
        extra_headers={"X-Request-Id": "chosen-by-a-client"},
    )
    parts = list(raw.parse()) if stream else [raw.parse()]
    row = row_of(server, raw.headers["X-Covert-Id"])
    assert raw.headers["X-Covert-Floor"] == row["floor"] == "temperature=0.5,top_p=0.9"
    assert row["request_id"] == "cmpl-chosen-by-a-client-0"
    (expected,) = generate(
        AutoModelForCausalLM.from_pretrained(tiny_folder),
        tokens=40,
        inputs={"input_ids": torch.tensor([prompt])},
        watermarking_config=Watermark(key, row["payload"], seed=5),
        **{"temperature": 0.5, "top_p": 0.9, "top_k": 0},
    )
    assert [token for part in parts for token in part.choices[0].token_ids] == expected


def test_a_warm_request_is_left_alone(fleet):
    create = fleet[0].client.completions.with_raw_response.create
    raw = create(model="model", prompt="Hi", max_tokens=2)
    assert "X-Covert-Floor" not in raw.headers
    assert row_of(fleet[0], raw.parse().id)["floor"] is None


def test_routes_that_only_score_work_without_a_number_and_are_no_way_round(fleet):
    server = fleet[1]
    before, reads = len(server.rows()), server.metric('covert_requests_total{outcome="read"}')
    items = {"query": "Is it", "items": [" red", " blue"], "label_token_ids": [400, 500]}
    assert len(server.post("/generative_scoring", items)["data"]) == 2
    question = {"type": "predicate", "instructions": "Is it red?"}
    decided = server.post(
        "/v1/decisions", {"model": "model", "input": "x", "questions": [question]}
    )
    assert 0 <= decided["answers"][0]["probability"] <= 1
    (echo,) = server.complete("Hi there", 0, echo=True, logprobs=1, temperature=0).choices
    assert len(echo.prompt_logprobs) == 2
    assert echo.token_ids in ([], [0], None)
    assert server.metric('covert_requests_total{outcome="read"}') == reads + 4
    for alike in (
        {"logprobs": 2, "logprob_token_ids": [400, 500]},
        {"allowed_token_ids": [400, 500], "prompt_logprobs": 1},
        {"kv_transfer_params": {"do_remote_decode": True}},
        {"request_id": "vllm-snapshot-canary"},
    ):
        with pytest.raises(openai.BadRequestError, match="temperature 0"):
            server.complete(max_tokens=1, temperature=0, **alike)
    assert len(server.rows()) == before


@pytest.mark.parametrize("stream", [False, True])
def test_evidence_is_that_of_the_answer_without_its_reasoning(fleet, thinker_folder, stream):
    key = Key.load("env:FLEET_KEY", tokenizer=thinker_folder)

    def ask(bias, tokens):
        options = {"logit_bias": {END_OF_THOUGHT: bias}, "max_tokens": tokens, "stream": stream}
        found = fleet[1].client.chat.completions.create(
            model="model", messages=MESSAGES, extra_body={"min_tokens": tokens}, **options
        )
        parts = list(found) if stream else [found]
        shown = [part.choices[0].delta if stream else part.choices[0].message for part in parts]
        return "".join(one.content or "" for one in shown), finished_row(fleet[1], parts[0].id)

    text, row = ask(-100, 20)
    assert (text, row["num_tokens"], row["evidence_bits"], row["chance_with_key"]) == ("", 0, 0, 0)
    answers = (ask(12, 80) for _ in range(5))  # a thought may take all the tokens
    text, row = next(answer for answer in answers if answer[0])
    own = evidence_for(Detector(key), text, ResponseMark.seeded(key, row["payload"], 0))
    assert row["evidence_bits"] == pytest.approx(own, rel=0.01)
    assert row["num_tokens"] == len(key.vocabulary.encode(text))


@pytest.mark.parametrize("stream", [False, True])
def test_a_refused_background_response_gets_its_error(fleet, stream):
    with pytest.raises(openai.BadRequestError, match="temperature 0"):
        fleet[1].client.with_options(timeout=60).responses.create(
            model="model", input="Hi", temperature=0, background=True, stream=stream
        )


def test_a_background_response_is_recorded_under_its_own_id(fleet):
    responses = fleet[0].client.responses
    name = responses.create(model="model", input="Hi", max_output_tokens=16, background=True).id
    assert row_of(fleet[0], name)["request_id"] == name
    eventually(lambda: responses.retrieve(name).status in ("completed", "incomplete"))


def test_a_request_that_vllm_rejects_keeps_no_row(fleet):
    before = fleet[0].metric('covert_requests_total{outcome="marked"}')
    with pytest.raises(openai.BadRequestError, match="logprobs"):
        fleet[0].complete(logprobs=1000, extra_headers={"X-Request-Id": "rejected"})
    eventually(lambda: not any("rejected" in row["request_id"] for row in fleet[0].rows()))
    assert fleet[0].metric('covert_requests_total{outcome="marked"}') == before


def test_the_traceable_share_is_counted_by_key_and_model(fleet, key):
    labels = f'{{key_id="{key.key_id}",model="model"'
    series = (
        f"covert_responses_total{labels}",
        f'covert_traceable_responses_total{labels},reader="key"',
    )
    before = [fleet[0].metric(name) for name in series]
    for tokens in (2, 100):
        finished_row(fleet[0], fleet[0].complete(max_tokens=tokens).id)
    gained = [fleet[0].metric(name) - old for name, old in zip(series, before, strict=True)]
    assert gained == pytest.approx([2, 1], abs=0.05)


def test_no_token_leaves_without_a_row_while_the_database_dies_and_returns(fleet, postgres, key):
    served, failed, running = {}, [], True

    def keep_asking(server):
        while running:
            try:
                for chunk in server.complete(max_tokens=3, stream=True):
                    served[chunk.id] = server
            except openai.InternalServerError as error:
                failed.append((server, error.status_code))
                time.sleep(0.1)

    refused = [server.metric('covert_requests_total{outcome="refused"}') for server in fleet]
    with ThreadPoolExecutor(7) as pool:
        clients = [pool.submit(keep_asking, server) for server in fleet * 3]
        try:
            under_way = fleet[0].complete(max_tokens=120, stream=True)
            eventually(lambda: len(served) > 12)
            postgres.kill()
            eventually(lambda: {*failed} == {(server, 503) for server in fleet})
            for server in fleet:
                assert (is_ready(server), server.metric("covert_ledger_up")) == (False, 0)
                assert server.metric('covert_requests_total{outcome="failed"}') > 0
                assert server.get("/version")
            chunks = list(under_way)
            earlier = set(served)
            postgres.start()
            eventually(lambda: {served[name] for name in set(served) - earlier} == set(fleet))
        finally:
            running = False
    assert [client.result() for client in clients] == [None] * 6
    assert all(is_ready(server) and server.metric("covert_ledger_up") for server in fleet)
    assert refused == [
        server.metric('covert_requests_total{outcome="refused"}') for server in fleet
    ]
    rows = fleet[0].rows()
    assert {f"{name}-0" for name in served} <= {row["request_id"] for row in rows}
    assert len({row["payload"] for row in rows}) == len(rows)
    found = Detector(key).detect("".join(chunk.choices[0].text for chunk in chunks))
    row = finished_row(fleet[0], chunks[0].id)
    assert (found.payload, row["num_tokens"]) == (row["payload"], 120)


def test_no_secret_reaches_a_log_an_endpoint_or_a_setting(fleet, key):
    for server in fleet:
        pages = "/server_info", "/server_info?config_format=json", "/metrics"
        shown = server.log.read_text() + "".join(map(server.get, pages)) + json.dumps(server.rows())
        assert "env:FLEET_LEDGER" in shown
        secrets = PASSWORD, quote(PASSWORD, safe=""), os.environ["FLEET_KEY"][30:60]
        assert not [secret for secret in (*secrets, key._secret.hex()) if secret in shown]
