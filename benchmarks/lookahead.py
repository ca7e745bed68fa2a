"""What each predictor gains, and what it costs."""

import time

import numpy as np
import torch

from covert_logits.detection.decoding.certify import Certifier
from covert_logits.detection.decoding.scores import message_scores
from covert_logits.detection.decoding.tails import evidence_bits
from covert_logits.detection.pairs import all_pairs
from covert_logits.detection.plain import plain_units
from covert_logits_hf import Watermark
from covert_logits_hf.sampling import encode_prompts

from .grid import cell, headline
from .report import ratio_of_means, table
from .setup import SETTINGS, model_and_tokenizer
from .texts import lookahead_for

LENGTH, SCHEDULED = 120, "depth 3, budget 0.4"
# (setting, predictor): texts
CASES = {
    ("low", "heads"): 400,
    ("low", "depth 1"): 200,
    ("low", "depth 3"): 80,
    ("low", SCHEDULED): 80,
    ("chat", "heads"): 200,
    ("chat", "depth 1"): 40,
    ("base", "heads"): 200,
    ("base", "depth 1"): 40,
    ("base", "draft"): 40,
}


def equal_weight_evidence(made):
    certifier, vocabulary = Certifier(made.key), made.key.vocabulary
    for text, mark in zip(made.texts(LENGTH), made.marks, strict=True):
        track = plain_units(vocabulary, vocabulary.encode(text))
        pairs = all_pairs(track, certifier.key.rules.contexts)
        scores = message_scores(certifier.codebook, pairs, mark.message(certifier.codebook))
        yield evidence_bits(scores.sum() / max(1, len(scores)) ** 0.5)


def by_prompt(made, values):
    groups = {}
    for prompt, value in zip(made.run.prompts(made.setting, made.count), values, strict=True):
        groups.setdefault(prompt, []).append(value)
    return {prompt: np.mean(group) for prompt, group in groups.items()}


def gain(made, plain, measure):
    own, without = (by_prompt(one, measure(one)) for one in (made, plain))
    return ratio_of_means(list(own.values()), [without[prompt] for prompt in own])


def relative_time(made):
    """Through `generate`, one prompt at a time, alternating with no lookahead."""
    name, sampling = SETTINGS[made.setting]
    model, tokenizer = model_and_tokenizer(name)
    options = {"do_sample": True, "min_new_tokens": 32, "max_new_tokens": 32, **vars(sampling)}
    seconds = []
    for prompt in made.run.prompts(made.setting, 1 + made.run.count(6, 2)):
        for lookahead in (lookahead_for(made.run, made.setting, made.lookahead), None):
            inputs, mark = (
                encode_prompts(tokenizer, [prompt]),
                Watermark(made.key, 1, lookahead=lookahead),
            )
            began = time.perf_counter()
            model.generate(**inputs, **options, pad_token_id=0, watermarking_config=mark)
            seconds.append(time.perf_counter() - began)
    return ratio_of_means(seconds[2::2], seconds[3::2])


def cases(run):
    for (setting, name), count in CASES.items():
        if name != "heads" or run.heads(setting):
            plain = cell(run, setting, 400, LENGTH) if setting == "low" else headline(run, setting)
            yield cell(run, setting, count, LENGTH, lookahead=name), plain


def gains(run):
    torch.manual_seed(0)
    rows = [
        [
            made.setting,
            made.lookahead,
            made.count,
            f"{np.mean(made.evidence()) / made.length:.3f}",
            gain(made, plain, lambda one: one.evidence(LENGTH)),
            gain(made, plain, equal_weight_evidence),
            relative_time(made),
        ]
        for made, plain in cases(run)
    ]
    header = (
        "Setting",
        "Predictor",
        "Texts",
        "Evidence a token",
        "Gain",
        "Gain, equal weights",
        "Time a token",
    )
    (schedule,) = lookahead_for(run, "low", SCHEDULED).schedules.values()
    note = f"On its own trace, the schedule keeps {schedule.gain:.0%} of the full gain in score."
    return f"{table(header, rows)}\n\n{note}"


def measure(run):
    return {"lookahead": gains(run)}
