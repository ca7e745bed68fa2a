"""One pipeline call, in any batches, takes a payload for each prompt and leaves a receipt each."""

import copy
from pkgutil import resolve_name

import pytest
import torch
import transformers
from PIL import Image
from transformers import GenerationConfig, pipeline
from transformers.pipelines import SUPPORTED_TASKS

from covert_logits import CannotMarkError, PayloadError
from covert_logits_hf import CovertLogitsProcessor, Watermark
from covert_logits_hf.hooks.overrides import is_wrapped

from .scripts import scripted
from .tiny_models import tiny_llama

PROMPTS = ["One", "Two words", "Three", "Four", "Five"]
SAMPLED = {"do_sample": True, "temperature": 1.0, "min_new_tokens": 80, "max_new_tokens": 80}
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2}
IMAGE = Image.new("RGB", (16, 16))


class Prompts(torch.utils.data.Dataset):
    def __len__(self):
        return len(PROMPTS)

    def __getitem__(self, index):
        return PROMPTS[index]


@pytest.fixture(scope="module")
def model():
    return tiny_llama(49152)


@pytest.fixture(scope="module")
def write(model, tokenizer):
    return pipeline(
        "text-generation", model, tokenizer=tokenizer, return_full_text=False, **SAMPLED
    )


@pytest.fixture(scope="module")
def image_processor():
    return transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)


@pytest.fixture(scope="module")
def llava(tokenizer, image_processor):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=16, patch_size=8, **SIZES),
        text_config=transformers.LlamaConfig(vocab_size=len(tokenizer), **SIZES),
        image_token_index=len(tokenizer) - 1,
    )
    torch.manual_seed(0)
    options = {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    return {
        "model": transformers.LlavaForConditionalGeneration(config).eval(),
        "processor": transformers.LlavaProcessor(image_processor, tokenizer, 8, **options),
    }


def read(detector, results):
    answers = [answer for result in results for answer in result]
    return [detector.detect(answer["generated_text"]).payload for answer in answers]


def promised(mark):
    return [receipt.payload if receipt.will_decode else None for receipt in mark.receipts]


def test_every_generating_pipeline_is_known_and_every_call_is_watched():
    """Each task here has a test below, or in test_whisper.py. Give a new one its own."""
    listed = {task: entry["impl"] for task, entry in SUPPORTED_TASKS.items()}
    classes = {  # later releases list the classes by name
        task: resolve_name(cls) if isinstance(cls, str) else cls for task, cls in listed.items()
    }
    assert {task for task, cls in classes.items() if cls._pipeline_calls_generate} == {
        "any-to-any",
        "automatic-speech-recognition",
        "document-question-answering",
        "image-text-to-text",
        "table-question-answering",
        "text-generation",
        "text-to-audio",
    }
    assert [task for task, cls in classes.items() if not is_wrapped(cls.__call__)] == []


@pytest.mark.parametrize("batch_size", [1, 2, 8])
@pytest.mark.parametrize("prompts", [lambda: PROMPTS, lambda: (p for p in PROMPTS), Prompts])
def test_any_batches_take_a_payload_for_each_prompt(write, key, detector, prompts, batch_size):
    mark = Watermark(key, [1, 2, None, 4, 5], seed=0)
    results = write(prompts(), batch_size=batch_size, watermarking_config=mark)
    assert read(detector, results) == [1, 2, None, 4, 5] == promised(mark)


def test_several_sequences_for_each_prompt(write, key, detector):
    mark = CovertLogitsProcessor(key, [1, 2, 3], seed=0)
    results = write(PROMPTS[:3], batch_size=2, num_return_sequences=2, logits_processor=[mark])
    assert read(detector, results) == [1, 1, 2, 2, 3, 3] == promised(mark)


@pytest.mark.parametrize("count", [1, 4, 6])
@pytest.mark.parametrize("prompts", [lambda: PROMPTS, lambda: (p for p in PROMPTS), Prompts])
def test_too_few_or_too_many_payloads_raise(write, key, prompts, count):
    mark = Watermark(key, range(count))
    with pytest.raises(PayloadError, match=f"Got {count} payloads for a call with"):
        list(write(prompts(), max_new_tokens=2, min_new_tokens=0, watermarking_config=mark))


def test_one_prompt_takes_one_payload(write, key):
    with pytest.raises(PayloadError, match="2 payloads for a call with 1"):
        write("One", watermarking_config=Watermark(key, [1, 2]))


def test_a_seed_gives_each_prompt_its_own_text_in_any_batches(write, key):
    mark = Watermark(key, 7, seed=0)
    options = {"max_new_tokens": 9, "min_new_tokens": 9, "watermarking_config": mark}
    alone, together = (write(["One"] * 3, batch_size=size, **options) for size in (1, 3))
    assert alone == together
    assert len({result[0]["generated_text"] for result in alone}) == 3


def test_lazy_calls_keep_apart_and_receipts_keep_pace(write, key, detector):
    marks = Watermark(key, [1, 2, 3], seed=0), Watermark(key, [4, 5, 6], seed=0)
    streams = [write((p for p in PROMPTS[:3]), batch_size=2, watermarking_config=m) for m in marks]
    for index, results in enumerate(zip(*streams, strict=True)):
        assert read(detector, results) == [1 + index, 4 + index]
        assert [len(mark.receipts) for mark in marks] == [index + 1] * 2


@pytest.mark.parametrize("place", ["option", "processor", "config", "model"])
def test_a_mark_given_in_advance_serves_each_call(model, tokenizer, key, detector, place):
    mark = (CovertLogitsProcessor if place == "processor" else Watermark)(key, [1, 2], seed=0)
    options = SAMPLED
    if place == "option":
        options = {"watermarking_config": mark, **SAMPLED}
    elif place == "processor":
        options = {"logits_processor": [mark], **SAMPLED}
    elif place == "config":
        options = {"generation_config": GenerationConfig(watermarking_config=mark, **SAMPLED)}
    else:
        model = copy.deepcopy(model)
        model.generation_config.watermarking_config = mark
    write = pipeline("text-generation", model, tokenizer=tokenizer, **options)
    for _ in range(2):
        assert read(detector, write(PROMPTS[:2])) == [1, 2] == promised(mark)


def test_a_call_that_would_displace_the_pipelines_mark_raises(model, tokenizer, key):
    mark, config = Watermark(key, 1), GenerationConfig(max_new_tokens=2)
    write = pipeline("text-generation", model, tokenizer=tokenizer, watermarking_config=mark)
    with pytest.raises(CannotMarkError, match="in the call itself"):
        write("One", generation_config=config)
    assert write("One", watermarking_config=None, max_new_tokens=2)[0]["generated_text"]


def test_a_mark_in_an_attribute_that_the_pipeline_never_reads_raises(model, tokenizer, key):
    write = pipeline("text-generation", model, tokenizer=tokenizer)
    write.generation_config = GenerationConfig(watermarking_config=Watermark(key, 1))
    with pytest.raises(CannotMarkError, match="in the call itself"):
        write("One")


def test_a_parsed_reply_is_scored_without_what_the_parser_took_out(model, tokenizer, key, detector):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.response_template = {
        "start_anchor": "<|im_start|>assistant\n",
        "fields": {
            "thinking": {"open": "<plan>", "close": "</plan>", "content": "text"},
            "content": {"close": "<|im_end|>", "content": "text"},
        },
    }
    script = scripted(tokenizer, ["<plan>", 60, "</plan>", 3], ["<plan>", 3, "</plan>", 60])
    chat, mark = pipeline("text-generation", model, tokenizer=tokenizer), Watermark(key, 7, seed=0)
    chats = [[{"role": "user", "content": "Hi"}]] * 2
    results = chat(chats, batch_size=2, logits_processor=[script], watermarking_config=mark)
    replies = [result[0]["generated_text"][-1]["content"] for result in results]
    assert [detector.detect(reply).payload for reply in replies] == [None, 7] == promised(mark)
    assert mark.receipts[0].num_tokens == len(tokenizer.encode(replies[0]))


@pytest.mark.parametrize("task", ["image-text-to-text", "any-to-any"])
def test_pipelines_that_take_options_in_generate_kwargs(llava, key, detector, task, monkeypatch):
    # It asks for torchvision, which this image processor doesn't use.
    monkeypatch.setattr("transformers.pipelines.any_to_any.requires_backends", lambda *_: None)
    describe, mark = pipeline(task, **llava), Watermark(key, [1, 2], seed=0)
    inputs = {"images": [IMAGE] * 2, "text": ["<image> Describe"] * 2}
    results = describe(**inputs, generate_kwargs={"watermarking_config": mark, **SAMPLED})
    assert read(detector, [results]) == [1, 2] == promised(mark)
    for options in (
        {"watermarking_config": mark},
        {"logits_processor": [CovertLogitsProcessor(key, 1)]},
        {"generate_kwargs": {"watermarking_config": mark}, "do_sample": True},
    ):
        with pytest.raises(CannotMarkError, match="in `generate_kwargs"):
            describe(**inputs, **options)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_several_sequences_for_each_image(llava, key, detector, batch_size):
    """Before 5.23 the pipeline returns one, which in a batch may be another image's."""
    describe, mark = pipeline("image-text-to-text", **llava), Watermark(key, [1, 2], seed=0)

    def answers(**options):
        inputs = ({"images": IMAGE, "text": "<image> Describe"} for _ in range(2))
        options |= {"do_sample": True, "num_return_sequences": 2}
        return list(describe(inputs, batch_size=batch_size, generate_kwargs=options))

    if len(answers(max_new_tokens=1)[0]) == 2:
        results = answers(watermarking_config=mark, **SAMPLED)
        assert read(detector, results) == [1, 1, 2, 2] == promised(mark)
    else:
        with pytest.raises(CannotMarkError, match="Leave num_return_sequences out"):
            answers(watermarking_config=mark, **SAMPLED)


def bart_config(tokenizer):
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "forced_eos_token_id": None}
    return transformers.BartConfig(vocab_size=len(tokenizer), pad_token_id=2, **sizes)


def test_table_answers_take_the_mark_at_creation_only(tokenizer, key, detector):
    class TableTokenizer(transformers.TokenizersBackend):
        def __call__(self, table, query, **options):
            return super().__call__(query, return_tensors="pt")

    torch.manual_seed(0)
    parts = {
        "model": transformers.BartForConditionalGeneration(bart_config(tokenizer)).eval(),
        "tokenizer": TableTokenizer(tokenizer_object=copy.deepcopy(tokenizer.backend_tokenizer)),
    }
    task, mark = "table-question-answering", Watermark(key, [1, 2], seed=0)
    questions = [{"table": {"city": ["Oslo"]}, "query": "Where?"} for _ in range(2)]
    results = pipeline(task, **parts, watermarking_config=mark, num_beams=1, **SAMPLED)(questions)
    assert [detector.detect(r["answer"]).payload for r in results] == [1, 2] == promised(mark)
    with pytest.raises(CannotMarkError, match="when you create the pipeline"):
        pipeline(task, **parts)(questions, watermarking_config=mark)
    with pytest.raises(CannotMarkError, match="drops this option"):
        pipeline(task, **parts, logits_processor=[CovertLogitsProcessor(key, 1)])


def test_a_document_answer_is_scored_as_it_is_extracted(tokenizer, image_processor, key):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.padding_side = "right"
    encoder = transformers.DonutSwinConfig(image_size=16, embed_dim=16, depths=[1], num_heads=[2])
    encoder.window_size = 2
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        encoder, bart_config(tokenizer)
    )
    model, mark = transformers.VisionEncoderDecoderModel(config).eval(), Watermark(key, 7, seed=0)
    parts = {"model": model, "tokenizer": tokenizer, "image_processor": image_processor}
    task = "document-question-answering"
    ask = pipeline(task, **parts, watermarking_config=mark, num_beams=1, **SAMPLED)
    assert ask(IMAGE, "Where?")[0]["answer"] is None  # a random model writes no answer tags
    assert [(r.payload, r.num_tokens, r.will_decode) for r in mark.receipts] == [(7, 0, False)]
    with pytest.raises(CannotMarkError, match="when you create the pipeline"):
        pipeline(task, **parts)(IMAGE, "Where?", watermarking_config=mark)


def test_pipelines_that_write_no_text_refuse_a_mark(model, tokenizer, key):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "upsample_initial_channel": 16}
    voice = transformers.VitsModel(transformers.VitsConfig(vocab_size=len(tokenizer), **sizes))
    speak = pipeline("text-to-audio", voice, tokenizer=tokenizer)
    embed = pipeline("feature-extraction", model, tokenizer=tokenizer)
    mark = Watermark(key, 1)
    for call in (
        lambda: speak("One", forward_params={"watermarking_config": mark}),
        lambda: embed("One", watermarking_config=mark),
        lambda: pipeline(
            "feature-extraction", model, tokenizer=tokenizer, watermarking_config=mark
        ),
    ):
        with pytest.raises(CannotMarkError, match="can't carry the mark"):
            call()


def test_a_pipeline_of_ones_own_cannot_drop_the_mark(model, tokenizer, key):
    class Forgetful(transformers.TextGenerationPipeline):
        def __call__(self, prompt, **options):
            return super().__call__(prompt, max_new_tokens=2)

    with pytest.raises(CannotMarkError, match="Forgetful dropped the mark"):
        Forgetful(model, tokenizer=tokenizer)("One", watermarking_config=Watermark(key, 1))
