"""Whisper makes several passes for one transcript, and reads its own scores."""

import numpy as np
import pytest
import torch
import transformers

from covert_logits import CannotMarkError, Detector, PayloadError
from covert_logits_hf import CovertLogitsProcessor, Watermark

from .scripts import scripted
from .support import seeded_key

WHISPER, RATE = "openai/whisper-tiny", 16000
AUDIO = {"sampling_rate": RATE, "return_tensors": "pt", "return_attention_mask": True}
SAMPLED = {"language": "en", "temperature": 1.0, "top_k": 0}


@pytest.fixture(scope="module")
def processor():
    return transformers.AutoProcessor.from_pretrained(WHISPER)


@pytest.fixture(scope="module")
def key():
    return seeded_key(WHISPER)


@pytest.fixture(scope="module")
def model():
    sizes = {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1}
    config = transformers.WhisperConfig.from_pretrained(WHISPER, **sizes)
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config = transformers.GenerationConfig.from_pretrained(WHISPER)
    return model


def silence(*seconds):
    return [np.zeros(length * RATE, np.float32) for length in seconds]


def features(processor, *seconds):
    long = {"truncation": False, "padding": "longest"} if max(seconds) > 30 else {}
    return processor(silence(*seconds), **AUDIO, **long)


def window(processor, *words):
    return scripted(processor.tokenizer, *(["<|0.00|>", count, "<|9.00|>"] for count in words))


def read(key, processor, output):
    texts = processor.batch_decode(output, skip_special_tokens=True)
    return [Detector(key).detect(text).payload for text in texts]


def summary(mark):
    return [(r.payload, r.num_tokens, r.will_decode) for r in mark.receipts]


def test_guesses_on_silence_are_still_dropped(processor, key):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER).eval()
    mark = Watermark(key, 7, seed=0)
    options = {"min_new_tokens": 12, "max_new_tokens": 12, "watermarking_config": mark}
    options |= {**features(processor, 5), **SAMPLED, "no_speech_threshold": 0.6}
    assert model.generate(**options, logprob_threshold=-99.0).numel() > 0
    assert model.generate(**options, logprob_threshold=-0.3).numel() == 0
    assert summary(mark) == [(7, 0, False)]


@pytest.mark.parametrize(
    "extra", [{}, {"cache_implementation": "static"}, {"return_segments": True}]
)
def test_each_recording_keeps_its_payload_as_others_finish(model, processor, key, extra):
    mark = Watermark(key, [1, 2, 3], seed=0)
    options = {"logits_processor": [window(processor, 25)], "return_timestamps": True, **extra}
    output = model.generate(
        **features(processor, 40, 100, 70), **SAMPLED, **options, watermarking_config=mark
    )
    sequences = output["sequences"] if isinstance(output, dict) else output
    assert read(key, processor, sequences) == [1, 2, 3]
    assert summary(mark) == [(1, 50, True), (2, 100, True), (3, 75, True)]
    # Equal scores under a reused context would give the same words again.
    words = sequences[1].view(4, 27)[:, 1:-1]
    assert (words[0] == words[1:]).sum() <= 3


def test_a_retry_keeps_its_recordings_payload_and_only_it_is_counted(model, processor, key):
    mark, passes = CovertLogitsProcessor(key, [1, 2], seed=0), []
    first, second = scripted(processor.tokenizer, [40], [" no" * 60]), window(processor, 45)

    def repeats_at_first(input_ids, scores):
        passes.append(len(input_ids))
        return (first if len(input_ids) == 2 else second)(input_ids, scores)

    options = SAMPLED | {"temperature": (0.8, 1.0), "compression_ratio_threshold": 2.4}
    output = model.generate(
        **features(processor, 5, 5), **options, logits_processor=[repeats_at_first, mark]
    )
    assert set(passes) == {2, 1}
    assert read(key, processor, output) == [1, 2]
    assert summary(mark) == [(1, 40, True), (2, 45, True)]


@pytest.mark.parametrize("extra", [{}, {"force_unique_generate_call": True}])
def test_receipts_count_neither_timestamps_nor_the_prompt(model, processor, key, extra):
    mark = Watermark(key, [7], seed=0)
    plan = [part for i in range(40) for part in (f"<|{i / 2:.2f}|>", 1, f"<|{i / 2 + 0.5:.2f}|>")]
    output = model.generate(
        **features(processor, 25),
        **SAMPLED,
        **extra,
        prompt_ids=processor.get_prompt_ids("Names and places", return_tensors="pt"),
        do_sample=True,
        num_return_sequences=2,
        return_timestamps=True,
        logits_processor=[scripted(processor.tokenizer, plan)],
        watermarking_config=mark,
    )
    assert summary(mark) == [(7, 40, found == 7) for found in read(key, processor, output)]


@pytest.mark.parametrize("options", [{"do_sample": True}, {"temperature": (0.0, 0.5)}])
def test_the_advice_on_greedy_decoding_is_whispers(model, processor, key, options):
    with pytest.raises(CannotMarkError, match="pass temperature=, with every value above 0"):
        model.generate(**features(processor, 5), **options, watermarking_config=Watermark(key, 1))


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("chunks", [{}, {"chunk_length_s": 30, "stride_length_s": 0}])
def test_a_pipeline_gives_each_recording_a_payload_and_a_receipt(
    model, processor, key, batch_size, chunks
):
    parts = {"tokenizer": processor.tokenizer, "feature_extractor": processor.feature_extractor}
    transcribe = transformers.pipeline("automatic-speech-recognition", model, **parts)
    options = {"batch_size": batch_size, "return_timestamps": True, **chunks}
    generating = {"logits_processor": [window(processor, 60)], **SAMPLED}

    def run(mark):
        passed = generating | {"watermarking_config": mark}
        # Only in chunks can transformers batch long recordings of different lengths.
        return transcribe(silence(70, 40 if chunks else 70), generate_kwargs=passed, **options)

    results = run(mark := Watermark(key, [1, 2], seed=0))
    assert [Detector(key).detect(result["text"]).payload for result in results] == [1, 2]
    assert summary(mark) == [
        (payload, len(key.vocabulary.encode(result["text"])), True)
        for payload, result in zip([1, 2], results, strict=True)
    ]
    with pytest.raises(PayloadError, match="5 payloads for a call with 2"):
        run(Watermark(key, range(5)))
