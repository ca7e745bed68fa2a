"""What each predictor gains, and what it costs."""

import time
from collections import defaultdict
from itertools import count

import numpy as np

from covert_logits_hf import Watermark
from covert_logits_hf.sampling import encode_prompts

from .grid import cell
from .report import mean, ratio_of_means, table
from .setup import SETTINGS, model_and_tokenizer
from .texts import lookahead_for

SETTING, LENGTH = "low", 120
FULL, SCHEDULED = "depth 3", "depth 3, budget 0.5"
TEXTS = {None: 400, "heads": 400, "depth 1": 200, FULL: 200, SCHEDULED: 200}
TIMED_PROMPTS, TIMED_LENGTH = 12, 64


def texts(run, name, count=None, key_kind="server"):
    return cell(run, SETTING, count or TEXTS[name], LENGTH, lookahead=name, key_kind=key_kind)


def gain_with_key(run, name, key_kind):
    made, plain = (texts(run, one, key_kind=key_kind) for one in (name, None))
    return gain(made, plain, lambda one: one.evidence(LENGTH))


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
    key, decoder = texts(run, None).key, model.get_decoder()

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
    names = [name for name in TEXTS if name and (name != "heads" or run.heads(SETTING))]
    cells, spent = [texts(run, name) for name in names], costs(run, names)
    rows = [
        [
            made.lookahead,
            made.count,
            f"{np.mean(made.evidence()) / made.length:.3f}",
            gain_with_key(run, made.lookahead, "server"),
            "" if made.lookahead == SCHEDULED else gain_with_key(run, made.lookahead, "version 1"),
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
        "Gain, key of version 1",
        "Passes a token",
        "Time a token",
    )
    extra = ((spent[name] - spent[None])[:, 0] for name in (SCHEDULED, FULL))
    note = f"The budget of 0.5 takes {ratio_of_means(*extra, unit='')} of depth 3's extra time."
    return f"{table(header, rows)}\n\n{note}"


def measure(run):
    return {"lookahead": gains(run)}
