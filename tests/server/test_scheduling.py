"""However vLLM schedules a request, its text equals that of transformers for the same seed."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from transformers import AutoModelForCausalLM

from covert_logits.lookahead.head import Head
from covert_logits.planning.prompts import PROMPTS
from covert_logits_hf import Lookahead, distill

from .launch import Server
from .replay import CRAMPED, PER_REQUEST, assert_all, matches_with_transformers


@pytest.fixture(scope="module")
def model(tiny_folder):
    return AutoModelForCausalLM.from_pretrained(tiny_folder)


@pytest.fixture(scope="module")
def cramped(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cramped")
    flags = "--covert-ledger", folder / "ledger.sqlite", "--covert-allow-unmarked"
    flags += "--logprobs-mode", "processed_logprobs"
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


def test_processed_logprobs_are_those_of_the_real_distribution(cramped, model):
    options = {"temperature": 2.0, "top_k": 3, "logprobs": 3, "vllm_xargs": {"covert_payload": 1}}
    given = cramped.complete([500, 600], 1, **options).choices[0].logprobs.top_logprobs[0]
    logits = model(torch.tensor([[500, 600]])).logits[0, -1]
    expected = (logits.topk(3).values / 2).log_softmax(0).tolist()
    assert sorted(given.values(), reverse=True) == pytest.approx(expected, abs=1e-4)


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
