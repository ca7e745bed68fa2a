"""Models with recurrent or convolutional layers among their attention layers."""

import pytest
import torch

from covert_logits.planning.prompts import PROMPTS
from covert_logits_hf import Lookahead, Watermark, distill, lookahead
from covert_logits_hf.sampling import Sampling, sample

from .tiny_models import generate, padded, tiny_model

pytestmark = pytest.mark.parametrize("kind", ["qwen3_5_text", "lfm2"])


@pytest.fixture(autouse=True)
def short_trace(monkeypatch):
    monkeypatch.setattr(lookahead, "TRACE_STEPS", 8)


def test_the_sampling_loop_equals_a_plain_forward_pass(kind):
    model = tiny_model(kind)
    *_, last = sample(model, padded(), 4, Sampling(), may_end=True)
    plain = model(last.input_ids[:1, 3:], output_hidden_states=True)
    tokens, chances = Sampling().likeliest(plain.logits[0, -1])
    assert torch.equal(last.tokens[0], tokens)
    close = {"atol": 1e-4, "rtol": 1e-3}
    torch.testing.assert_close(last.probabilities[0], chances, **close)
    torch.testing.assert_close(last.hidden[0], plain.hidden_states[-1][0, -1], **close)


def test_plan(kind, cli, tokenizer, tmp_path):
    tiny_model(kind, len(tokenizer)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    sizes = "--samples", 8, "--length", 16, "--payload-bits", 8
    code, output, _ = cli("plan", "--model", tmp_path, *sizes, "--plot", tmp_path / "plan.png")
    assert code == 0
    assert "lookahead, depth 1" in output


def test_heads_train_and_both_predictors_keep_a_budget(kind, key, detector, tokenizer, tmp_path):
    model, path = tiny_model(kind, len(tokenizer)), tmp_path / "heads.safetensors"
    recipe = distill.Recipe(tokens=200, epochs=1, length=12, shortlist=64, width=32)
    distill.train_heads(model, tokenizer, PROMPTS[:12], path, recipe)
    for made in (
        Lookahead.from_heads(model, path, budget=0.5),
        Lookahead.from_model(model, width=3, budget=0.5),
    ):
        (row,) = generate(model, watermarking_config=Watermark(key, 7, seed=0, lookahead=made))
        assert detector.detect(row).payload == 7
        (schedule,) = made.schedules.values()
        assert schedule.compute <= 0.5 + 1e-6
