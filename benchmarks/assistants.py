"""How long assisted reading takes, in this process and through a real server."""

import os
import tempfile
from functools import partial

import numpy as np

from covert_logits import Detector, ServerAssist
from covert_logits_hf import ModelAssist
from tests.server.launch import API_KEY, Server

from .answers import answers
from .curves import PrefixAssist
from .report import interval, resample, table
from .setup import SMALL, model_and_tokenizer
from .timing import side_by_side


def measure(run):
    """On human text, where nothing is found and so every step runs."""
    key, human = answers(run).key, " ".join(run.human_texts[:40])
    ids, (model, tokenizer) = key.vocabulary.encode(human), model_and_tokenizer(SMALL)
    os.environ["VLLM_API_KEY"], rows = API_KEY, []
    with tempfile.TemporaryDirectory() as folder, Server(SMALL, folder) as server:
        assistants = (
            None,
            PrefixAssist(SMALL),
            ModelAssist(model, tokenizer=tokenizer),
            ServerAssist(server.url),
        )
        for length, prompt in ((400, None), (400, "What happened?"), (run.count(4000, 600), None)):
            text = key.vocabulary.decode(ids[:length])
            calls = [
                partial(Detector(key, assist=assist).detect, text, prompt=assist and prompt)
                for assist in assistants
            ]
            seconds = side_by_side(calls, run.count(5 if length == 400 else 3, 2))
            cells = (interval(resample(np.median, 1000 * column), 0) for column in seconds.T)
            rows.append([f"{length:,}", "yes" if prompt else "no", *cells])
    header = "Tokens", "Prompt", "The key alone", "Our part", "`ModelAssist`", "`ServerAssist`"
    return {"assistants": table(header, rows)}
