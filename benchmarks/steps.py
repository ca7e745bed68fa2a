"""The cost of marking: one step beside the engines' own watermarks, and `generate` as a whole."""

import itertools
from functools import partial

import torch
from transformers import WatermarkingConfig

from covert_logits import Key
from covert_logits_hf import CovertLogitsProcessor, Watermark
from covert_logits_hf.sampling import encode_prompts
from tests.support import toy_tokenizer

from .report import table
from .setup import SMALL, key_for, model_and_tokenizer
from .timing import compared, side_by_side

ROUNDS, CALLS = 9, 8


def key_of_size(size):
    return (
        key_for("chat")
        if size == 49152
        else Key.generate(toy_tokenizer([f"w{i}" for i in range(size)]))
    )


def zipf_logits(rows, size, top_k):
    """Shaped like a language model's: about 4 bits of entropy in the top 50, and a long tail."""
    logits = -1.25 * (torch.rand((rows, size)).argsort(1) + 1.0).log()
    return (
        logits.masked_fill(logits < logits.topk(top_k).values[:, -1:], -torch.inf)
        if top_k
        else logits
    )


def transformers_steps(run):
    rows = []
    cases = [(*case, 100) for case in itertools.product((49152, 151936), (50, 0), (1, 32))]
    for size, top_k, batch, history in [*cases, (49152, 50, 1, 8000), (49152, 50, 32, 8000)]:
        ids, scores = torch.randint(size, (batch, history + 100)), zipf_logits(batch, size, top_k)
        ours = Watermark(key_of_size(size), 1).construct_processor()
        ours(ids[:, :1], scores)
        steps = []
        for processor in (ours, WatermarkingConfig().construct_processor(size, "cpu")):
            inputs = iter([ids[:, :length].clone() for length in range(history, history + 100)])
            steps.append(lambda p=processor, i=inputs, s=scores: p(next(i), s))
        timed = compared(side_by_side(steps, run.count(ROUNDS, 3), CALLS))
        rows.append([f"{size:,}", top_k or "none", batch, f"{history:,}", *timed])
    header = ("Vocabulary", "Top-k", "Batch", "History", "Ours, ms", "Green list, ms", "Ratio")
    return table(header, rows)


def vllm_steps(run):
    from vllm import SamplingParams
    from vllm.v1.watermarking.gumbel import GumbelWatermarker

    from covert_logits_vllm.stamp import stamped
    from tests.server.bare_processor import bare_processor

    def timed(batch, history):
        logits, contexts = zipf_logits(batch, 49152, 0), torch.randint(49152, (batch, 4))
        tokens = torch.randint(49152, (batch, history + 100), dtype=torch.int32)
        step = bare_processor(
            [stamped(SamplingParams(), [row]) for row in range(batch)], tokens, 49152
        )
        lengths, native = itertools.count(history), GumbelWatermarker(key=1)
        steps = [lambda: step(logits, next(lengths)), partial(native.sample, logits, contexts)]
        return compared(side_by_side(steps, run.count(ROUNDS, 2), CALLS if batch == 1 else 1))

    cases = (1, 100), (32, 100), (32, 8000), (32, 32000)
    rows = [[batch, f"{history:,}", *timed(batch, history)] for batch, history in cases]
    return table(["Batch", "History", "Ours, ms", "vLLM's Gumbel, ms", "Ratio"], rows)


def generation(run):
    (model, tokenizer), key, rows = model_and_tokenizer(SMALL), key_for("chat"), []
    ways = {
        "logits_processor": {"logits_processor": [CovertLogitsProcessor(key, 1)]},
        "watermarking_config": {"watermarking_config": Watermark(key, 1)},
        "unmarked": {},
    }
    for batch in (1, 8):
        inputs = encode_prompts(tokenizer, run.prompts("chat", batch))
        options = {"do_sample": True, "min_new_tokens": 32, "max_new_tokens": 32, **inputs}
        calls = [lambda way=way, o=options: model.generate(**o, **way) for way in ways.values()]
        seconds = side_by_side(calls, run.count(12, 2))
        rows += [
            [name, batch, *compared(seconds[:, [i, 2]] / 32)] for i, name in enumerate([*ways][:2])
        ]
    return table(["Entry point", "Batch", "Marked, ms a step", "Unmarked", "Ratio"], rows)


def measure(run):
    torch.manual_seed(0)
    return {
        "hf steps": transformers_steps(run),
        "vllm steps": vllm_steps(run),
        "generate": generation(run),
    }
