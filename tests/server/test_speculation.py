"""Every kind of draft leaves the text as it is, and lookahead along drafts follows the rule."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModelForCausalLM

from covert_logits.format.message import ResponseMark
from covert_logits.lookahead.rule import LookaheadRule
from covert_logits.pick.state import History
from covert_logits.pick.torch_picker import TorchPicker

from .drafters import DRAFTS, speculating
from .launch import Server
from .replay import CRAMPED, PER_REQUEST, assert_all, matches_with_transformers

ACCEPTED = "vllm:spec_decode_num_accepted_tokens_total"
COLD = 0.5  # so that drafts are often right


@pytest.fixture(scope="module")
def model(tiny_folder):
    return AutoModelForCausalLM.from_pretrained(tiny_folder)


def serving(kind, tiny_folder, folder, *more):
    served, flags = speculating(kind, tiny_folder, folder)
    ledger = "--covert-ledger", folder / "ledger.sqlite", "--covert-allow-unmarked"
    return Server(served, folder, *PER_REQUEST, *ledger, *flags, *more)


@pytest.mark.parametrize("kind", ["ngram_gpu", "mtp", "eagle", "draft_model"])
def test_marked_and_unmarked_requests_side_by_side(kind, tiny_folder, model, key, tmp_path):
    few = [301, 314, 327, 335] if kind == "ngram_gpu" else None  # so that n-grams recur
    greedy = model.generate(torch.tensor([[500, 600]]), max_new_tokens=20, min_new_tokens=20)[0, 2:]
    with serving(kind, tiny_folder, tmp_path) as server, ThreadPoolExecutor() as pool:
        unmarked = pool.submit(server.complete, [500, 600], 20, temperature=0)
        assert_all(matches_with_transformers(server, model, key, 2, allowed_token_ids=few))
        assert unmarked.result().choices[0].token_ids == greedy.tolist()
        assert server.metric(ACCEPTED) > 35  # of which the greedy request has at most 15


@torch.no_grad()
def by_the_rule(model, key, payload, prompt, count):
    """What a server must give if the first step has no drafts, and each later one all of them."""

    def logits_after(token):
        logits = model(torch.tensor([[token]])).logits[0, 0] / COLD
        logits[model.config.eos_token_id] = -torch.inf
        return logits

    picker, ids = TorchPicker(key, 1, torch.device("cpu")), []
    rule, slot = LookaheadRule(picker), picker.start({0: ResponseMark.seeded(key, payload, 0)})
    while len(ids) < count:
        rows, drafts = [logits_after([*prompt, *ids][-1])], []
        for _ in range(DRAFTS if ids else 0):
            drafts.append(int(rows[-1].argmax()))
            rows.append(logits_after(drafts[-1]))
        history = History(slot.new_tensor([ids]), slot, slot + len(ids))
        picks = rule.pick_along(torch.stack(rows), slot, slot.new_tensor(drafts), history)
        ids += picks[picks >= 0].tolist()
    return ids[:count]


def test_lookahead_along_mtp_drafts(tiny_folder, model, key, detector, tmp_path):
    with serving("mtp", tiny_folder, tmp_path, "--covert-lookahead", "drafts", *CRAMPED) as server:

        def answer(payload, prompt, count, temperature):
            options = {"temperature": temperature, "vllm_xargs": {"covert_payload": payload}}
            return server.complete(prompt, count, seed=0, **options).choices[0].token_ids

        assert answer(5, [500, 600], 70, COLD)[:60] == by_the_rule(model, key, 5, [500, 600], 60)
        assert not any(matches_with_transformers(server, model, key, 2))  # it does look ahead
        with ThreadPoolExecutor(6) as pool:
            texts = list(pool.map(lambda p: answer(p, [400 + p] * 90, 70, 1.0), range(6)))
        assert [detector.detect(ids).payload for ids in texts] == list(range(6))
        assert server.metric("vllm:num_preemptions_total") > 0
