"""Training a head, and what it promises an engine."""

from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode

from covert_logits import CovertLogitsError
from covert_logits.lookahead.head import Head
from covert_logits.lookahead.head_predictor import HeadPredictor
from covert_logits.lookahead.heads.parts import HeadShape
from covert_logits.planning.prompts import PROMPTS
from covert_logits_hf import Lookahead, Watermark, distill, lessons, questions
from covert_logits_hf.trainee import Trainee

from .support import DATA
from .tiny_models import generate, tiny_llama

RECIPE = distill.Recipe(tokens=600, epochs=2, length=12, sample_batch=32, shortlist=64, width=32)
VOCABULARY, HIDDEN, LENGTH, MEMORY = 300, 16, 12, 32


@pytest.fixture(scope="module")
def chat_model(tokenizer):
    return tiny_llama(len(tokenizer))


def copying_lessons(rows, seed):
    """Each answer repeats its prompt of random rare tokens, and its states say nothing."""
    torch.manual_seed(seed)
    prompt = 100 + torch.rand(rows, VOCABULARY - 100).argsort(1)[:, :LENGTH]
    certain = torch.ones(rows, LENGTH - 1)
    return {
        "prompt": torch.nn.functional.pad(prompt, (2, 0), value=-1),
        "hidden": torch.randn(rows, LENGTH, HIDDEN),
        "picked": prompt,
        "steps": torch.arange(LENGTH - 1).expand(rows, -1),
        "candidates": prompt[:, :-1],
        "tokens": prompt[:, 1:, None],
        "probabilities": certain[..., None],
        "importance": certain,
    }


@pytest.fixture(scope="module")
def copier(tmp_path_factory):
    data, shape = copying_lessons(320, 0), HeadShape("toy", VOCABULARY, HIDDEN, 8, 32, 2, MEMORY)
    features, unembedding = torch.randn(VOCABULARY, 24), torch.randn(VOCABULARY, HIDDEN)
    trainee = Trainee(shape, features, unembedding, torch.linspace(2, 1, VOCABULARY), data)
    distill._fit(trainee, data, RECIPE, tmp_path_factory.mktemp("fit") / "checkpoint.pt")
    return trainee.eval()


def step_by_step(head, data, *, with_prompt=True, repeats=1):
    """Tokens and probabilities [rows, steps, 3] after each picked token, as an engine asks."""
    rows = len(data["picked"])
    predictor, slots, found = HeadPredictor(head, rows + 1), torch.arange(rows, 0, -1), []
    if with_prompt:
        predictor.read_prompts(slots, data["prompt"])
    picked, hidden = data["picked"].repeat(1, repeats), data["hidden"].repeat(1, repeats, 1)
    for step in range(picked.shape[1] - 1):
        steps = slots * 0 + step
        predictor.observe(slots, steps + 1, slots, -hidden[:, step], slots < 0)  # not live
        predictor.observe(slots, steps, picked[:, step - 1], hidden[:, step], slots > 0)
        found.append(predictor.predict(slots, steps, picked[:, step, None], 1.0))
    assert not any(part.any() for part in predictor.slot_state(0))
    return [torch.cat(part, dim=1)[:, :, 0] for part in zip(*found, strict=True)]


def test_a_head_predicts_step_by_step_as_it_did_in_training(copier, tmp_path):
    Head(copier.finished()).save(tmp_path / "heads")
    data = copying_lessons(3, 1)
    data["picked"][:, 4:8] = data["candidates"][:, 4:8] = torch.tensor([3, 150, 3, 150])
    tokens, chances = step_by_step(Head.load(tmp_path / "heads"), data)
    with torch.no_grad():
        logits, rows = copier.logits_and_rows(data)
    columns = torch.cat([torch.arange(8).expand(3, -1), rows[:, 1:].clamp(min=0)], dim=1)
    by_row = torch.zeros(3, LENGTH - 1, VOCABULARY).scatter_add(
        2, columns[:, None].expand_as(logits), logits.float().softmax(2)
    )
    close = {"atol": 0.05, "rtol": 0}  # training rounds to bfloat16
    torch.testing.assert_close(chances, by_row.topk(3).values, **close)
    torch.testing.assert_close(chances, by_row.gather(2, copier.row_of[tokens]), **close)


def test_a_head_copies_rare_tokens_from_the_prompt_and_past_its_memory(copier):
    head, data = Head(copier.finished()).float().requires_grad_(False), copying_lessons(20, 2)

    def hits(**options):
        guesses = step_by_step(head, data, **options)[0][:, 1 - LENGTH :, 0]
        return (guesses == data["picked"][:, 1:]).float().mean()

    assert hits() > 0.95
    assert hits(with_prompt=False) < 0.05
    assert hits(with_prompt=False, repeats=2 * MEMORY // LENGTH) > 0.95


@pytest.mark.parametrize("length", [0, 1, 3 * MEMORY])
def test_a_predictor_never_waits_for_its_device(copier, length):
    """Tensors without data can't be read, nor give a result whose shape depends on them."""
    predictor = HeadPredictor(Head(copier.finished()).to("meta"), 4)
    slots, tokens = (torch.zeros(size, dtype=int, device="meta") for size in (2, (2, length)))
    predictor.read_prompts(slots, tokens)
    predictor.observe(slots, slots, slots, torch.zeros((2, HIDDEN), device="meta"), slots == 0)
    found = predictor.predict(slots, slots, slots[:, None].expand(-1, 5), slots[:, None, None])
    assert [part.shape for part in found] == [(2, 5, 1, 3)] * 2


def test_lessons_are_what_the_model_says_after_each_candidate(chat_model, tokenizer):
    torch.manual_seed(0)
    found = lessons.take_lessons(chat_model, tokenizer, ["Hi", PROMPTS[1]], 6, RECIPE.sampling)
    prompt, steps = found["prompt"][0], found["steps"][0]
    assert (found["picked"][0, steps] != found["candidates"][0]).sum() == 7
    for lesson, step in enumerate(steps):
        parts = prompt[prompt >= 0], found["picked"][0, :step], found["candidates"][0, lesson, None]
        tokens, chances = RECIPE.sampling.likeliest(
            chat_model(torch.cat(parts)[None]).logits[0, -1]
        )
        assert torch.equal(found["tokens"][0, lesson, :3], tokens[:3])
        torch.testing.assert_close(found["probabilities"][0, lesson], chances, atol=1e-3, rtol=0)


def test_invented_questions_are_whole_sentences(chat_model, tokenizer, monkeypatch):
    texts = "Why? And how.<|im_end|>Not this.", "Why not? I wou", "No end"
    ids = tokenizer(list(texts), padding=True, padding_side="right", return_tensors="pt").input_ids
    steps = [SimpleNamespace(picked=column) for column in ids.T]
    monkeypatch.setattr(questions, "sample", lambda *_, **__: steps)
    assert questions.invent_questions(chat_model, tokenizer, 3) == ["Why? And how.", "Why not?"]


def test_training_resumes_to_the_same_weights(chat_model, tokenizer, tmp_path, monkeypatch):
    def train(name):
        distill.train_heads(chat_model, tokenizer, PROMPTS[:12], tmp_path / name, RECIPE)
        return load_file(tmp_path / name)

    def stop_after_a_checkpoint(value, file, save=distill._save):
        save(value, file)
        if file.name == "checkpoint.pt":
            raise KeyboardInterrupt

    monkeypatch.setattr(distill, "CHECKPOINT_EVERY", 8)
    whole = train("whole")
    monkeypatch.setattr(distill, "_save", stop_after_a_checkpoint)
    with pytest.raises(KeyboardInterrupt):
        train("resumed")
    for name in ("take_lessons", "invent_questions", "token_features"):
        monkeypatch.setattr(distill, name, lambda *_: pytest.fail("The model ran again."))
    torch.testing.assert_close(train("resumed"), whole, atol=0, rtol=0)


@pytest.mark.parametrize("has_halves", [False, True])
def test_training_multiplies_in_bfloat16_only_where_the_processor_can(
    chat_model, tokenizer, tmp_path, monkeypatch, has_halves
):
    """Emulated, it takes twenty times as long."""
    types = set()

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _, arguments, options=None):
            if operation.overloadpacket.__name__.endswith("mm"):
                types.add(arguments[0].dtype)
            return operation(*arguments, **options or {})

    def fit(*arguments, own=distill._fit):
        with Products():
            own(*arguments)

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_halves)
    monkeypatch.setattr(distill, "_fit", fit)
    recipe = distill.Recipe(tokens=32, epochs=1, length=8, shortlist=64, width=32)
    distill.train_heads(chat_model, tokenizer, PROMPTS[:12], tmp_path / "heads", recipe)
    assert (torch.bfloat16 in types) == has_halves


@pytest.fixture(params=[1, 2])
def head_and_layer(request):
    model = tiny_llama(512)
    return Head.load(DATA / f"heads-v{request.param}.safetensors"), model.lm_head


def test_a_model_is_recognised_by_its_output_layer_alone(head_and_layer):
    head, layer = head_and_layer
    bias = 3 * torch.randn(512)
    for logits_of in (
        layer,
        lambda states: (layer(states) + bias).bfloat16(),
        lambda states: layer(states) / 8,
        lambda states: 30 * (layer(states) / 30).tanh(),
    ):
        head.require_model(logits_of, 32, "a copy")
    head.bfloat16().require_model(layer.bfloat16(), 32, "a copy")


def test_another_model_is_refused(head_and_layer):
    head, layer = head_and_layer
    tuned = layer.weight + 0.05 * layer.weight.std() * torch.randn_like(layer.weight)
    for logits_of, size in (
        (tiny_llama(512, seed=1).lm_head, 32),
        (lambda states: states @ tuned.T, 32),
        (lambda states: layer(states)[:, :100], 32),
        (lambda states: layer(states) * 0, 32),
        (tiny_llama(512, hidden_size=64).lm_head, 64),
    ):
        with pytest.raises(CovertLogitsError, match="not for other"):
            head.require_model(logits_of, size, "other")


def test_version_2_heads_predict_what_they_did():
    head, slot = Head.load(DATA / "heads-v2.safetensors"), torch.zeros(1, dtype=torch.long)
    predictor = HeadPredictor(head, 1)
    predictor.read_prompts(slot, torch.tensor([[7, 8, 9, 10]]))
    for step in range(3):
        states = torch.linspace(-1, 1 + step, 32)[None]
        predictor.observe(slot, slot + step, slot + 6 + step, states, slot == 0)
    tokens, chances = predictor.predict(slot, slot + 2, torch.tensor([[9]]), 1.0)
    assert tokens.flatten().tolist() == [10, 215, 265]
    assert chances.flatten().tolist() == pytest.approx([0.0933, 0.0568, 0.0461], abs=2e-4)


def test_version_2_heads_mark_a_prompt_of_embeddings(key, detector):
    model = tiny_llama(512)
    lookahead = Lookahead.from_heads(model, DATA / "heads-v2.safetensors")
    mark = Watermark(key, 9, seed=0, lookahead=lookahead)
    assert detector.detect(generate(model, tokens=80, watermarking_config=mark)[0]).payload == 9
    lengths = {"max_new_tokens": 80, "min_new_tokens": 80}
    (row,) = model.generate(
        inputs_embeds=torch.randn(1, 5, 32), do_sample=True, watermarking_config=mark, **lengths
    )
    assert detector.detect(row).payload == 9
