"""What each predictor gains, and what it costs."""

import time
from collections import defaultdict
from itertools import count

import numpy as np

from covert_logits.detection.decoding.certify import Certifier
from covert_logits.detection.decoding.scores import message_scores
from covert_logits.detection.decoding.tails import evidence_bits
from covert_logits.detection.pairs import all_pairs
from covert_logits.detection.plain import plain_units
from covert_logits_hf import Watermark
from covert_logits_hf.sampling import encode_prompts

from .grid import cell
from .report import mean, ratio_of_means, table
from .setup import SETTINGS, model_and_tokenizer
from .texts import lookahead_for

SETTING, LENGTH, PLAIN_TEXTS = "low", 120, 400
FULL, SCHEDULED = "depth 3", "depth 3, budget 0.5"
TEXTS = {"heads": 400, "depth 1": 200, FULL: 200, SCHEDULED: 200}
TIMED_PROMPTS, TIMED_LENGTH = 12, 64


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


def costs(run, names):
    """CPU seconds and passes a token [prompts, 2] through `generate`, one prompt at a time."""
    model_name, sampling = SETTINGS[SETTING]
    model, tokenizer = model_and_tokenizer(model_name)
    key, decoder = cell(run, SETTING, 1, LENGTH).key, model.get_decoder()

    def cost(name, prompt, seed, length):
        mark = Watermark(key, 1, seed=seed, lookahead=lookahead_for(run, SETTING, name))
        options = {"min_new_tokens": length, "max_new_tokens": length, **vars(sampling)}
        inputs, passes = encode_prompts(tokenizer, [prompt]), count()

        def forward(*args, **kwargs):  # a hook would keep lookahead from keeping its passes
            next(passes)
            return type(decoder).forward(decoder, *args, **kwargs)

        decoder.forward, began = forward, time.process_time()
        model.generate(**inputs, **options, do_sample=True, watermarking_config=mark)
        seconds = time.process_time() - began
        del decoder.forward
        return seconds / length, next(passes) / length

    names, found = [None, *names], defaultdict(list)
    prompts = run.prompts(SETTING, run.count(TIMED_PROMPTS, 2))
    for name in names:  # compiles, and estimates the schedule
        cost(name, prompts[0], 0, 16)
    for seed, prompt in enumerate(prompts):
        for name in np.roll(names, seed):  # so that drift hits all alike
            found[name].append(cost(name, prompt, seed, TIMED_LENGTH))
    return {name: np.array(rows) for name, rows in found.items()}


def gains(run):
    names = [name for name in TEXTS if name != "heads" or run.heads(SETTING)]
    cells = [cell(run, SETTING, TEXTS[name], LENGTH, lookahead=name) for name in names]
    plain, spent = cell(run, SETTING, PLAIN_TEXTS, LENGTH), costs(run, names)
    rows = [
        [
            made.lookahead,
            made.count,
            f"{np.mean(made.evidence()) / made.length:.3f}",
            gain(made, plain, lambda one: one.evidence(LENGTH)),
            gain(made, plain, equal_weight_evidence),
            mean(spent[made.lookahead][:, 1]),
            ratio_of_means(spent[made.lookahead][:, 0], spent[None][:, 0]),
        ]
        for made in cells
    ]
    header = (
        "Predictor",
        "Texts",
        "Evidence a token",
        "Gain",
        "Gain, equal weights",
        "Passes a token",
        "Time a token",
    )
    extra = ((spent[name] - spent[None])[:, 0] for name in (SCHEDULED, FULL))
    note = f"The budget of 0.5 takes {ratio_of_means(*extra, unit='')} of depth 3's extra time."
    return f"{table(header, rows)}\n\n{note}"


def measure(run):
    return {"lookahead": gains(run)}
