"""Once a mark is handed to a model, the output is marked as asked or the call raises."""

import copy
import functools
import importlib
import inspect
from pathlib import Path

import pytest
import torch
import transformers
from transformers import (
    GenerationConfig,
    GenerationMixin,
    LlamaForCausalLM,
    LogitsProcessorList,
    TopKLogitsWarper,
)

from covert_logits import CannotMarkError, PayloadError
from covert_logits_hf import CovertLogitsProcessor, Watermark
from covert_logits_hf.hooks.overrides import is_wrapped

from .tiny_models import generate, prompt_ids, tiny_llama

PROMPT = prompt_ids()["input_ids"].shape[1]


def with_methods(model, **methods):
    """The same weights under a class that is defined after the import, as remote code's is."""
    model = copy.copy(model)
    model.__class__ = type("Remote", (LlamaForCausalLM,), methods)
    return model


def plain(model, **options):
    return LlamaForCausalLM.generate(model, **options)


def payloads(detector, rows):
    return [detector.detect(row).payload for row in rows]


def classes_defining(name):
    root = Path(transformers.__file__).parent
    for file in sorted(root.glob("models/*/*.py")):
        if not file.name.startswith("modular_") and f"    def {name}(" in file.read_text("utf-8"):
            module = importlib.import_module(f"transformers.models.{file.parent.name}.{file.stem}")
            for cls in vars(module).values():
                if inspect.isclass(cls) and cls.__module__ == module.__name__ and name in vars(cls):
                    yield cls


# What each of transformers' overrides of `generate` does with a mark. Read a new one before you
# list it: one that makes several passes for an answer needs what `hooks/whisper.py` does.
HANDS_TEXT_TO_THE_LOOP = """
    blip blip_2 cohere_asr_v2 granite_speech granite_speech_plus instructblip instructblipvideo
    janus kosmos2 kyutai_speech_to_text molmo3 moshi nemotron3_5_asr nemotron3_5_transcribe
    nemotron_asr_streaming parakeet qwen2_5_omni qwen3_omni_moe rag seamless_m4t seamless_m4t_v2
    whisper
"""
SAMPLES_NO_TEXT_IN_THE_LOOP = """
    autoformer bark clvp csm dia diffusion_gemma granite_speech5 informer lasr musicgen
    musicgen_melody omniasr_ctc patchtsmixer patchtst pocket_tts pop2piano speecht5
    time_series_transformer weathernext2
"""


def test_every_generate_override_in_transformers_is_known_and_watched():
    overriding = list(classes_defining("generate"))
    families = {cls.__module__.split(".")[2] for cls in overriding}
    known = {*HANDS_TEXT_TO_THE_LOOP.split(), *SAMPLES_NO_TEXT_IN_THE_LOOP.split()}
    assert families == {family for family in known if hasattr(transformers.models, family)}
    for family in families:  # a mixin is wrapped once a model uses it
        importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    assert [cls for cls in overriding if not is_wrapped(vars(cls)["generate"])] == []


@pytest.mark.parametrize("name", ["_get_logits_processor", "_get_stopping_criteria"])
def test_every_override_of_the_loops_parts_is_watched(name):
    watched = {cls: is_wrapped(vars(cls)[name]) for cls in classes_defining(name)}
    assert set(watched.values()) == {True}, watched


def test_the_ways_to_generate_that_every_model_inherits_are_known():
    names = {name for name in dir(GenerationMixin) if not name.startswith("_")}
    assert {name for name in names if "generat" in name or "batch" in name} == {
        *("generate", "generate_batch", "init_continuous_batching", "adjust_generation_fn"),
        *("continuous_batching_context_manager", "destroy_cached_continuous_batching_manager"),
        *("load_custom_generate", "prepare_inputs_for_generation"),
    }


@pytest.mark.parametrize("name", ["DiffusionGemmaForBlockDiffusion", "MusicgenForCausalLM"])
def test_a_model_that_samples_no_text_is_refused_before_it_runs(key, name):
    model = object.__new__(getattr(transformers, name))  # without weights, it can't run
    torch.nn.Module.__init__(model)
    with pytest.raises(CannotMarkError, match=name):
        model.generate(**prompt_ids(), watermarking_config=Watermark(key, 1))


def ignores_the_mark(model, input_ids, **options):
    return plain(model, input_ids=input_ids, do_sample=True, max_new_tokens=20)


def has_its_own_loop(model, input_ids, logits_processor=None, **options):
    config = GenerationConfig(
        do_sample=True, watermarking_config=options.get("watermarking_config")
    )
    return model._get_logits_processor(config, PROMPT, logits_processor=logits_processor)


def returns_other_text(model, **options):
    return plain(model, **options).flip(1)


def goes_on_unmarked(model, **options):
    return ignores_the_mark(model, plain(model, **options))


def returns_no_text(model, **options):
    return plain(model, **options).float()


def decodes_greedily(model, **options):
    return plain(model, **options | {"do_sample": False})


@pytest.mark.parametrize(
    "override",
    [
        ignores_the_mark,
        has_its_own_loop,
        returns_other_text,
        goes_on_unmarked,
        returns_no_text,
        decodes_greedily,
    ],
)
def test_an_override_that_loses_the_mark_raises(tiny, key, override):
    model, mark = with_methods(tiny, generate=override), Watermark(key, 1)
    for options in (
        {"watermarking_config": mark},
        {"logits_processor": [CovertLogitsProcessor(key, 1)]},
    ):
        with pytest.raises(CannotMarkError, match="Remote decodes in a way of its own"):
            generate(model, **options)
    assert mark.receipts == []


def test_an_override_that_ignores_the_models_own_mark_raises(tiny, key):
    model = with_methods(tiny, generate=lambda model, input_ids, **_: input_ids)
    assert generate(model) == [[]]
    model.generation_config = GenerationConfig(watermarking_config=Watermark(key, 1))
    with pytest.raises(CannotMarkError, match="way of its own"):
        generate(model)


def test_a_mark_in_the_models_architecture_config_raises(tiny, key):
    model = copy.deepcopy(tiny)
    model.config.watermarking_config = Watermark(key, 1)
    with pytest.raises(CannotMarkError, match="Move it to"):
        generate(model)


def test_an_override_may_trim_and_decode_its_answers(tiny, key):
    def chat(model, **options):
        return [key.vocabulary.decode(row[PROMPT:-40]) for row in plain(model, **options).tolist()]

    mark, lengths = Watermark(key, [1, 2], seed=0), {"min_new_tokens": 42, "max_new_tokens": 42}
    model = with_methods(tiny, generate=chat)
    texts = model.generate(**prompt_ids(2), do_sample=True, watermarking_config=mark, **lengths)
    assert [(r.payload, r.num_tokens, r.will_decode) for r in mark.receipts] == [
        (payload, len(key.vocabulary.encode(text)), False)
        for payload, text in zip([1, 2], texts, strict=True)
    ]


def test_an_override_that_retries_or_reorders_takes_one_payload_only(tiny, key, detector):
    def first_of_two(model, **options):
        return [plain(model, **options) for _ in range(2)][0]  # noqa: RUF015

    def reverses(model, **options):
        return plain(model, **options).flip(0)

    for override, error in (first_of_two, PayloadError), (reverses, CannotMarkError):
        model, mark = with_methods(tiny, generate=override), Watermark(key, 3, seed=0)
        assert payloads(detector, generate(model, 2, watermarking_config=mark)) == [3, 3]
        assert [receipt.num_tokens for receipt in mark.receipts] == [50, 50]
        with pytest.raises(error):
            generate(model, 2, watermarking_config=Watermark(key, [1, 2]))


def test_a_model_that_delegates_to_its_decoder_is_marked(key, detector):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 1}
    config = transformers.BlipConfig(
        text_config={"vocab_size": 4096, "bos_token_id": 1, "sep_token_id": 2, **sizes},
        vision_config={"image_size": 16, "patch_size": 8, **sizes},
    )
    model, mark = transformers.BlipForConditionalGeneration(config).eval(), Watermark(key, [1, 2])
    options = {"do_sample": True, "max_new_tokens": 50, "watermarking_config": mark}
    assert payloads(detector, model.generate(torch.rand(2, 3, 16, 16), **options)) == [1, 2]
    assert [receipt.num_tokens for receipt in mark.receipts] == [50, 50]


def test_the_pick_comes_after_a_models_own_last_processor(tiny, key):
    def adds_top_k(model, **arguments):
        built = LlamaForCausalLM._get_logits_processor(model, **arguments)
        return LogitsProcessorList([*built, TopKLogitsWarper(3)])

    mark = Watermark(key, 1, seed=0)
    model = with_methods(tiny, _get_logits_processor=adds_top_k)
    assert generate(model, watermarking_config=mark) == generate(
        tiny, top_k=3, watermarking_config=mark
    )


def test_a_checkpoints_own_generate_is_watched(tiny, key, tmp_path):
    tiny.save_pretrained(tmp_path)
    (tmp_path / "custom_generate").mkdir()
    (tmp_path / "custom_generate/generate.py").write_text(
        "def generate(model, input_ids, **options):\n    return input_ids\n"
    )
    model = LlamaForCausalLM.from_pretrained(tmp_path, trust_remote_code=True)
    assert generate(model) == [[]]
    with pytest.raises(CannotMarkError, match="way of its own"):
        generate(model, watermarking_config=Watermark(key, 1))


def custom_loop(model, input_ids, logits_processor, *, fault=None, **_):
    for step in range(40):
        logits = model(input_ids).logits[:, -1]
        history = input_ids[:, -PROMPT:] if fault == "crops" else input_ids
        scores = logits if fault == "skips" and step == 30 else logits_processor(history, logits)
        drawn = torch.multinomial((logits if fault == "ignores" else scores).softmax(1), 1)
        input_ids = torch.cat([input_ids, drawn], dim=1)
    return input_ids


def test_a_custom_loop_must_follow_the_pick_at_every_step(tiny, key, detector):
    torch.manual_seed(0)
    options = {"watermarking_config": Watermark(key, 4)}
    assert payloads(detector, generate(tiny, custom_generate=custom_loop, **options)) == [4]
    for fault in ("crops", "skips", "ignores"):
        with pytest.raises(CannotMarkError):
            generate(tiny, custom_generate=functools.partial(custom_loop, fault=fault), **options)


def test_continuous_batching_refuses_a_mark_under_any_name(tiny, key):
    mark, marked_model = Watermark(key, 1), copy.deepcopy(tiny)
    marked_model.generation_config.watermarking_config = mark
    config = GenerationConfig(do_sample=True, watermarking_config=mark)
    manager = object.__new__(transformers.ContinuousBatchingManager)
    for call in (
        lambda: tiny.generate_batch([[1, 2]], watermarking_config=mark),
        lambda: tiny.generate_batch([[1, 2]], logits_processor=[CovertLogitsProcessor(key, 1)]),
        lambda: marked_model.generate_batch([[1, 2]], GenerationConfig(do_sample=True)),
        lambda: tiny.init_continuous_batching(config),
        lambda: tiny.continuous_batching_context_manager(config).__enter__(),
        lambda: transformers.ContinuousBatchingManager(tiny, config, None),
        lambda: manager.add_request([1, 2], watermarking_config=mark),
    ):
        with pytest.raises(CannotMarkError, match="Continuous batching"):
            call()


@pytest.mark.parametrize("hidden", [False, True])
def test_a_constructed_processor_is_refused_in_generate(tiny, key, hidden):
    processor = Watermark(key, 1).construct_processor()
    passed = (lambda ids, scores: processor(ids, scores)) if hidden else processor
    with pytest.raises(CannotMarkError, match="Pass the Watermark itself"):
        generate(tiny, top_k=3, logits_processor=[passed])


def own_loop(processor, view=lambda ids: ids, steps=60):
    torch.manual_seed(0)
    ids, processors = prompt_ids(2)["input_ids"], LogitsProcessorList([processor])
    for _ in range(steps):
        scores = processors(view(ids), torch.randn(2, 4096))
        ids = torch.cat([ids, torch.multinomial(scores.softmax(1), 1)], dim=1)
    return ids[:, PROMPT:]


def test_a_loop_of_ones_own_marks_one_batch(key, detector):
    mark = Watermark(key, [1, 2], seed=0)
    processor = mark.construct_processor()
    assert payloads(detector, own_loop(processor)) == [1, 2]
    assert [receipt.payload for receipt in mark.receipts] == [1, 2]
    for another_batch in (prompt_ids(2, 9), prompt_ids(2, 99), prompt_ids(3, 65)):
        ids = another_batch["input_ids"]
        with pytest.raises(CannotMarkError, match="for each batch"):
            processor(ids, torch.zeros(len(ids), 4096))


@pytest.mark.parametrize(
    "view",
    [
        lambda ids: ids[:, -1:],
        lambda ids: ids[:, -PROMPT:],
        lambda ids: ids[:, -30:],
        lambda ids: ids[:, :PROMPT],
        lambda ids: ids.flip(0) if ids.shape[1] > 20 else ids,
    ],
    ids=["last token", "window", "window that fills", "prompt only", "rows swapped"],
)
def test_a_cropped_or_reordered_history_is_refused(key, view):
    with pytest.raises(CannotMarkError, match="whole history"):
        own_loop(Watermark(key, [1, 2]).construct_processor(), view)


def test_token_healing_works_under_the_models_own_mark(tokenizer, key, detector):
    model, mark = tiny_llama(49152), Watermark(key, 5, seed=0)
    model.generation_config.watermarking_config = mark
    inputs = dict(tokenizer("The link is http", return_tensors="pt"))
    rows = generate(model, inputs=inputs, token_healing=True, tokenizer=tokenizer)
    assert payloads(detector, rows) == [5]
    assert [receipt.num_tokens for receipt in mark.receipts] == [50]


def test_rows_and_calls_may_be_left_unmarked_on_purpose(tiny, key, detector):
    model = copy.deepcopy(tiny)
    model.generation_config.watermarking_config = Watermark(key, 5)
    torch.manual_seed(0)
    unmarked = generate(tiny)
    torch.manual_seed(0)
    assert generate(model, watermarking_config=None) == unmarked
    mark = Watermark(key, [None])
    assert payloads(detector, generate(tiny, watermarking_config=mark)) == [None]
    assert mark.receipts[0].payload is None


def test_a_call_from_inside_a_step_is_a_call_of_its_own(tiny, key, detector):
    outer, inner, asides = Watermark(key, 1, seed=0), Watermark(key, 1, seed=0), []

    def asks_aside(input_ids, scores):
        if not asides:
            asides.extend([generate(tiny, 2, 9), generate(tiny, 2, 40, watermarking_config=inner)])
        return scores

    rows = generate(tiny, watermarking_config=outer, logits_processor=[asks_aside])
    assert payloads(detector, [*rows, *asides[1]]) == [1, 1, 1]
    assert [[r.num_tokens for r in mark.receipts] for mark in (outer, inner)] == [[50], [40, 40]]


@pytest.mark.parametrize("method", ["plain", "assistant", "lookup"])
def test_kept_scores_are_the_real_ones(tiny, key, method):
    options = {
        "plain": {},
        "assistant": {"assistant_model": copy.deepcopy(tiny)},
        "lookup": {"prompt_lookup_num_tokens": 3},
    }[method]
    suppressed, seen = [*range(290), *range(310, 4096)], []

    def reads_scores(input_ids, scores, **_):
        if len(scores or ()):
            seen.append(int(scores[-1].isfinite().sum()) == 20 and scores[-1].max() != 0)
        return torch.zeros(1, dtype=torch.bool)

    options |= {"do_sample": True, "temperature": 0.5, "max_new_tokens": 30, **prompt_ids()}
    options |= {"suppress_tokens": suppressed, "watermarking_config": Watermark(key, 1, seed=0)}
    output = tiny.generate(
        **options,
        stopping_criteria=[reads_scores],
        output_scores=True,
        return_dict_in_generate=True,
    )
    assert torch.equal(output.sequences, tiny.generate(**options))
    expected = tiny(output.sequences).logits[0, PROMPT - 1 : -1] / 0.5
    expected[:, suppressed] = -torch.inf
    torch.testing.assert_close(torch.cat(output.scores), expected, atol=1e-3, rtol=1e-3)
    assert seen
    assert all(seen)
