"""The transformers plugin, on real architectures with random weights."""

import copy
import json
from threading import Thread

import pytest
import torch
import transformers
from transformers import GenerationConfig

from covert_logits import CannotMarkError, Detector, PayloadError, VocabularyMismatchError
from covert_logits_hf import CovertLogitsProcessor, Watermark

from .support import GPT2, KEY_FILE, SMOL, seeded_key
from .tiny_models import generate, prompt_ids, tiny_llama


@pytest.fixture(params=["processor", "config"])
def mark(request, key):
    """Returns the user's object, and the arguments that hand it to `generate`."""

    def make(payload, key=key, **options):
        torch.manual_seed(0)
        if request.param == "config":
            return (made := Watermark(key, payload, **options)), {"watermarking_config": made}
        return (made := CovertLogitsProcessor(key, payload, **options)), {
            "logits_processor": [made]
        }

    return make


def payloads(detector, rows):
    return [detector.detect(row).payload for row in rows]


def test_a_payload_per_row_with_unmarked_rows_and_copies(tiny, detector, mark):
    made, options = mark([7, None, 2**32 - 1])
    rows = generate(tiny, 3, num_return_sequences=2, **options)
    expected = [7, 7, None, None, 2**32 - 1, 2**32 - 1]
    assert payloads(detector, rows) == expected == [receipt.payload for receipt in made.receipts]
    assert len(set(map(tuple, rows))) == 6
    with pytest.raises(PayloadError, match="3 payloads for a batch of 2"):
        generate(tiny, 2, **options)


def test_one_object_serves_many_calls_sizes_and_dtypes(tiny, detector, mark):
    _, options = mark(9)
    for rows, dtype in [(1, torch.float32), (4, torch.bfloat16), (2, torch.float16)]:
        made = generate(copy.deepcopy(tiny).to(dtype), inputs=prompt_ids(rows, rows + 2), **options)
        assert payloads(detector, made) == [9] * rows


def test_a_call_that_continues_the_last_one_starts_afresh(tiny, key, detector, mark):
    _, options = mark(9)
    first = tiny.generate(**prompt_ids(), do_sample=True, max_new_tokens=20, **options)
    second = generate(tiny, inputs={"input_ids": first}, **options)
    assert detector.detect(second[0]).spans[0].start == 0


def test_left_padded_rows_that_end_early_with_pad_equal_to_eos(tiny, detector, mark):
    made, options = mark([1, 2, 3])
    inputs = prompt_ids(3, 6)
    inputs["input_ids"][0, :4], inputs["attention_mask"][0, :4] = 2, 0

    def end_in_turn(input_ids, scores):
        ending = input_ids.shape[1] - 6 >= torch.tensor([45, 60, 99])
        return scores.masked_fill(ending[:, None] != (torch.arange(4096) == 2), -torch.inf)

    options["logits_processor"] = [*options.get("logits_processor", ()), end_in_turn]
    rows = generate(tiny, tokens=80, inputs=inputs, min_new_tokens=0, **options)
    assert payloads(detector, rows) == [1, 2, 3]
    assert [receipt.num_tokens for receipt in made.receipts] == [45, 60, 80]


def test_seeds_reproduce(tiny, mark):
    _, options = mark(5)
    texts = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        texts.append(generate(tiny, **options))
    assert texts[0] == texts[1] != texts[2]
    _, options = mark(5, seed=3)
    assert (
        generate(tiny, **options)
        == generate(tiny, **options)
        != generate(tiny, **mark(6, seed=3)[1])
    )


def test_inputs_embeds(tiny, detector, mark):
    embeddings = tiny.get_input_embeddings()(prompt_ids(2)["input_ids"])
    rows = tiny.generate(inputs_embeds=embeddings, do_sample=True, max_new_tokens=50, **mark(4)[1])
    assert payloads(detector, rows) == [4, 4]


def test_streaming_from_a_thread(tiny, tokenizer, detector, mark):
    streamer = transformers.TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=60)
    made, options = mark(11)
    thread = Thread(target=generate, args=(tiny, 1, 120), kwargs={"streamer": streamer, **options})
    thread.start()
    assert detector.detect("".join(streamer)).payload == 11
    thread.join()
    assert made.receipts[0].will_decode


@pytest.mark.parametrize("method", ["assistant", "own assistant", "lookup"])
def test_assisted_generation_gives_the_same_text(tiny, mark, method):
    extra = {
        "assistant": {"assistant_model": tiny_llama(seed=1)},
        "own assistant": {"assistant_model": copy.deepcopy(tiny)},
        "lookup": {"prompt_lookup_num_tokens": 3},
    }[method]
    # A small alphabet gives prompt lookup something to find.
    settings = {"suppress_tokens": [*range(290), *range(310, 4096)], "temperature": 0.8}
    made, options = mark(3, seed=1)
    plain, receipts = generate(tiny, **settings, **options), made.receipts
    assert generate(tiny, **settings, **extra, **options) == plain
    assert made.receipts == receipts


@pytest.mark.parametrize("vocab_size", [1000, 49152 + 2048])
def test_the_output_layer_may_be_smaller_or_larger(detector, mark, vocab_size):
    assert payloads(detector, generate(tiny_llama(vocab_size), **mark(8)[1])) == [8]


def test_an_encoder_decoder_model(mark):
    name = "google-t5/t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    tokenizer, key = transformers.AutoTokenizer.from_pretrained(name), seeded_key(name)
    made, options = mark(21, key)
    inputs = tokenizer(["summarize: The harbour was quiet at dawn."], return_tensors="pt")
    lengths = {"min_new_tokens": 90, "max_new_tokens": 90}
    output = model.generate(**inputs, do_sample=True, temperature=1.5, **lengths, **options)
    assert Detector(key).detect(tokenizer.decode(output[0], skip_special_tokens=True)).payload == 21
    assert (made.receipts[0].num_tokens, made.receipts[0].will_decode) == (90, True)


def test_a_pipeline(tokenizer, detector, mark):
    pipe = transformers.pipeline("text-generation", tiny_llama(49152), tokenizer=tokenizer)
    options = {"max_new_tokens": 90, "do_sample": True, "return_full_text": False}
    results = pipe(["One", "Two words"], batch_size=2, **options, **mark([1, 2])[1])
    assert payloads(detector, [result[0]["generated_text"] for result in results]) == [1, 2]


def test_raw_logits_are_left_alone(tiny, mark):
    options = {"output_logits": True, "return_dict_in_generate": True, "max_new_tokens": 1}
    output = tiny.generate(**prompt_ids(), do_sample=True, top_k=0, **options, **mark(1)[1])
    torch.testing.assert_close(output.logits[0], tiny(**prompt_ids()).logits[:, -1])


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"do_sample": False}, "do_sample=True"),
        ({"num_beams": 2}, "num_beams=1"),
        ({"top_k": 1}, "raise top_k"),
        ({"min_p": 1.0}, "lower min_p"),
        ({"cache_implementation": "paged"}, "another cache"),
        ({"custom_generate": lambda model, input_ids, **_: input_ids}, "plain sampling"),
    ],
)
def test_what_cannot_carry_the_mark_raises(tiny, mark, settings, fix):
    with pytest.raises(CannotMarkError, match=fix):
        generate(tiny, **settings, **mark(1)[1])


def test_a_servers_key_takes_each_payload_once_in_a_call(tiny, mark):
    key = seeded_key(for_server=True)
    rows = generate(tiny, 3, **mark([1, None, 3], key)[1])
    assert payloads(Detector(key), rows) == [1, None, 3]
    for payload, copies in ((7, 1), ([1, 1], 1), ([1, 2], 2)):
        with pytest.raises(PayloadError, match="without --for-server"):
            generate(tiny, 2, num_return_sequences=copies, **mark(payload, key)[1])


def test_a_mark_under_a_name_that_nothing_reads_raises(tiny, key):
    misspelt = GenerationConfig(do_sample=True, watermark_config=Watermark(key, 1))
    with pytest.raises(CannotMarkError, match="not `watermark_config`"):
        tiny.generate(**prompt_ids(), generation_config=misspelt)
    with pytest.raises(CannotMarkError, match="Pass a Watermark"):
        generate(tiny, watermarking_config=CovertLogitsProcessor(key, 1))
    for holder in (lambda model: model, lambda model: model.generation_config):
        model = copy.deepcopy(tiny)
        setattr(
            holder(model),
            "watermarking_config" if holder(model) is model else "mark",
            Watermark(key, 1),
        )
        with pytest.raises(CannotMarkError, match="watermarking_config"):
            generate(model)


def test_other_misuse_raises(tiny, key):
    processor, config = CovertLogitsProcessor(key, 1), Watermark(key, 2)
    with pytest.raises(CannotMarkError, match="one mark"):
        generate(tiny, logits_processor=[processor], watermarking_config=config)
    with pytest.raises(CannotMarkError, match="can't learn"):
        generate(tiny, logits_processor=[lambda ids, scores: processor(ids, scores)])
    with pytest.raises(CannotMarkError, match="Continuous batching"):
        tiny.generate_batch([[1, 2]], GenerationConfig(do_sample=True, watermarking_config=config))
    with pytest.raises(PayloadError):
        Watermark(key)


def test_a_model_with_another_tokenizer_is_refused(smol, mark):
    with pytest.raises(VocabularyMismatchError, match=SMOL):
        generate(smol[0], **mark(1, seeded_key(GPT2))[1])


def test_a_generation_config_marks_but_never_holds_the_secret(tiny, key, detector, tmp_path):
    watermark = Watermark(key, 6)
    config = GenerationConfig(do_sample=True, max_new_tokens=50, watermarking_config=watermark)
    model = copy.deepcopy(tiny)
    model.generation_config = config
    outputs = (
        tiny.generate(**prompt_ids(), generation_config=config),
        model.generate(**prompt_ids()),
    )
    assert payloads(detector, [output[0] for output in outputs]) == [6, 6]
    assert watermark.receipts[0].payload == 6
    config.save_pretrained(tmp_path)
    shown = [config, config.to_dict(), dict(watermark), watermark.to_json_string(), vars(watermark)]
    shown.append((tmp_path / "generation_config.json").read_text())
    assert json.loads(KEY_FILE.read_text())["secret"] not in repr(shown)
    assert watermark == Watermark(key, 6) != Watermark(seeded_key(), 6)
    with pytest.raises(TypeError, match="must_be_passed_to_generate_again"):
        GenerationConfig.from_pretrained(tmp_path)
