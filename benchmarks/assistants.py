"""How long assisted reading takes."""

from functools import partial

import numpy as np

from covert_logits import Detector
from covert_logits_hf import ModelAssist

from .answers import answers
from .curves import PrefixAssist
from .report import interval, resample, table
from .setup import SMALL, model_and_tokenizer
from .timing import side_by_side


def measure(run):
    """On human text, where nothing is found and so every step runs."""
    key, human = answers(run).key, " ".join(run.human_texts[:40])
    ids, (model, tokenizer) = key.vocabulary.encode(human), model_and_tokenizer(SMALL)
    assistants, rows = (None, PrefixAssist(SMALL), ModelAssist(model, tokenizer=tokenizer)), []
    for length, prompt in ((400, None), (400, "What happened?"), (run.count(4000, 600), None)):
        text = key.vocabulary.decode(ids[:length])
        calls = [
            partial(Detector(key, assist=assist).detect, text, prompt=assist and prompt)
            for assist in assistants
        ]
        seconds = side_by_side(calls, run.count(5, 2))
        cells = (interval(resample(np.median, 1000 * column), 0) for column in seconds.T)
        rows.append([f"{length:,}", "yes" if prompt else "no", *cells])
    header = "Tokens", "Prompt", "The key alone", "Our part", "With `ModelAssist`"
    return {"assistants": table(header, rows)}
