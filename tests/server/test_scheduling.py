"""However vLLM schedules a request, its text equals that of transformers for the same seed."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from transformers import AutoModelForCausalLM

from covert_logits.lookahead.head import Head
from covert_logits.planning.prompts import PROMPTS
from covert_logits_hf import Lookahead, Watermark, distill

from ..support import KEY_FILE
from ..tiny_models import generate
from .launch import Server

PER_REQUEST = "--covert-watermark", KEY_FILE, "--covert-payload", "request"
# Room for half of the requests, and prompts longer than a step's budget.
CRAMPED = "--num-gpu-blocks-override=7", "--max-num-batched-tokens=64", "--async-scheduling"
# Powers of two, since one engine may divide where the other multiplies by the inverse.
SAMPLING = [
    {},
    {"temperature": 0.5, "top_p": 0.9},
    {"top_k": 7, "temperature": 2.0},
    {"min_p": 0.05},
    {"repetition_penalty": 2.0},
]
TOKENS = 70


@pytest.fixture(scope="module")
def model(tiny_folder):
    return AutoModelForCausalLM.from_pretrained(tiny_folder)


def matches_with_transformers(server, model, key, count, lookahead=None, **shared):
    """For each of `count` concurrent requests, whether transformers gives the very same tokens."""

    def prompt(row):
        return [400 + (row * 31 + i * i) % 900 for i in range(70 + 5 * row)]

    def request(row):
        options = SAMPLING[row % len(SAMPLING)] | {"vllm_xargs": {"covert_payload": row}} | shared
        return server.complete(prompt(row), TOKENS, seed=row, **options).choices[0].token_ids

    def replay(row):
        options = {"top_k": 0, **SAMPLING[row % len(SAMPLING)]}
        if allowed := shared.get("allowed_token_ids"):
            options["prefix_allowed_tokens_fn"] = lambda *_: allowed
        inputs, mark = (
            {"input_ids": torch.tensor([prompt(row)])},
            Watermark(key, row, seed=row, lookahead=lookahead),
        )
        return generate(model, tokens=TOKENS, inputs=inputs, watermarking_config=mark, **options)[0]

    with ThreadPoolExecutor(count) as pool:
        served = list(pool.map(request, range(count)))
    return [ids == replay(row) for row, ids in enumerate(served)]


def assert_all(matches):
    assert all(matches), matches


@pytest.fixture(scope="module")
def cramped(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cramped")
    flags = "--covert-ledger", folder / "ledger.sqlite", "--covert-allow-unmarked"
    with Server(tiny_folder, folder, *PER_REQUEST, *CRAMPED, *flags) as server:
        yield server


def test_preemption_chunked_prefill_recycled_slots_and_mixed_batches(cramped, model, key):
    greedy = model.generate(torch.tensor([[500, 600]]), max_new_tokens=30, min_new_tokens=30)[0, 2:]
    with ThreadPoolExecutor() as pool:
        unmarked = pool.submit(cramped.complete, [500, 600], 30, temperature=0)
        assert_all(matches_with_transformers(cramped, model, key, 12))
    assert unmarked.result().choices[0].token_ids == greedy.tolist()
    assert cramped.metric("vllm:num_preemptions_total") > 0


def test_a_seed_reproduces_a_text_for_the_same_payload(cramped):
    def text(payload, seed):
        options = {"seed": seed, "vllm_xargs": {"covert_payload": payload}}
        return cramped.complete(max_tokens=15, **options).choices[0].text

    assert text(1, 5) == text("0x1", 5) != text(2, 5)
    assert text(1, None) != text(1, None)


@pytest.mark.parametrize("extra", [{}, {"covert_payload": 2**32}, {"covert_payload": "x"}])
def test_a_missing_or_bad_payload_gets_http_400(cramped, extra):
    with pytest.raises(openai.BadRequestError, match="payload"):
        cramped.complete(vllm_xargs=extra)


def test_unmarked_requests_are_recorded_once_each(cramped):
    counter = 'covert_requests_total{outcome="unmarked"}'
    rows, counted = len(cramped.rows()), cramped.metric(counter)
    cramped.complete(max_tokens=3, top_k=1)
    cramped.complete(max_tokens=3, use_beam_search=True, n=2)
    assert [row["payload"] for row in cramped.rows()[rows:]] == [None, None]
    assert cramped.metric(counter) == counted + 2


def test_speculative_decoding(tiny_folder, model, key, tmp_path):
    drafts = {"method": "ngram_gpu", "num_speculative_tokens": 3}
    ngrams = json.dumps(drafts | {"prompt_lookup_max": 2, "prompt_lookup_min": 1})
    flags = "--covert-ledger", tmp_path / "ledger.sqlite", "--speculative-config", ngrams
    with Server(tiny_folder, tmp_path, *PER_REQUEST, *flags) as server:
        few = [301, 314, 327, 335]  # so that drafts are found, and often right
        assert_all(matches_with_transformers(server, model, key, 4, allowed_token_ids=few))
        assert server.metric("vllm:spec_decode_num_accepted_tokens_total") > 20


def test_lookahead_heads_through_preemption(tiny_folder, model, tokenizer, key, tmp_path):
    recipe = distill.Recipe(tokens=1500, epochs=4, length=24, shortlist=512, width=32)
    distill.train_heads(model, tokenizer, PROMPTS[:20], heads := tmp_path / "heads", recipe)
    head = Head.load(heads)
    head.sharpness *= 10  # so weak a head would otherwise fade out
    head.save(heads)
    flags = "--covert-ledger", tmp_path / "ledger.sqlite", "--covert-lookahead", heads
    with Server(tiny_folder, tmp_path, *PER_REQUEST, *CRAMPED, *flags) as server:
        assert_all(
            matches_with_transformers(server, model, key, 12, Lookahead.from_heads(model, heads))
        )
        assert server.metric("vllm:num_preemptions_total") > 3
        assert not any(matches_with_transformers(server, model, key, 2))  # the heads do act
