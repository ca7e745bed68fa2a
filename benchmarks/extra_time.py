"""The time that the model's own lookahead adds to `generate`, beside the released commit."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np

from .lookahead import SETTING, TIMED_LENGTH, TIMED_PROMPTS
from .release import unpacked
from .report import ratio_of_means, table
from .setup import SETTINGS, key_for, model_and_tokenizer
from .timing import ROOT

DEPTHS = 0, 1, 3
MODEL, SAMPLING = SETTINGS[SETTING]


def worker(source, key_file):
    dtype = str(model_and_tokenizer(MODEL)[0].dtype).removeprefix("torch.")
    line = sys.executable, "-P", ROOT / "benchmarks/generate_time.py", MODEL, dtype, key_file
    path = os.pathsep.join(map(str, (source, source / "integrations")))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(line, env=os.environ | {"PYTHONPATH": path}, **pipes)


def seconds(process, **request):
    print(json.dumps({**request, "sampling": vars(SAMPLING)}), file=process.stdin, flush=True)
    return float(process.stdout.readline())


def measure(run):
    prompts = run.prompts(SETTING, run.count(TIMED_PROMPTS, 2))
    turns = list(product(range(2), range(len(DEPTHS))))
    spent = np.zeros((2, len(DEPTHS), len(prompts)))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        key_for(SETTING).save(key_file := Path(folder, "key.json"))
        sides = [stack.enter_context(worker(s, key_file)) for s in (ROOT, unpacked(Path(folder)))]
        for side, row in turns:  # compiles
            seconds(sides[side], prompt=prompts[0], depth=DEPTHS[row], seed=0, length=16)
        for seed, prompt in enumerate(prompts):
            for side, row in np.roll(turns, seed, axis=0):  # so that drift hits all alike
                request = {"prompt": prompt, "depth": DEPTHS[row], "length": TIMED_LENGTH}
                spent[side, row, seed] = seconds(sides[side], seed=seed, **request)
    rows = [
        [
            depth,
            *(ratio_of_means(own[row], own[0]) for own in spent),
            ratio_of_means(*(spent[:, row] - spent[:, 0]), unit=""),
        ]
        for row, depth in enumerate(DEPTHS)
        if depth
    ]
    header = "Depth", "Time a token, now", "Release 0.1.0", "Ratio of the extra times"
    return {"extra time": table(header, rows)}
