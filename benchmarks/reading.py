"""The speed of detection, through each interface."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from covert_logits import Detector

from .documents import hidden_in_human_text, human_ids
from .grid import by_size, headline
from .report import interval, resample, table
from .timing import command, compared, side_by_side


def from_ids(run):
    from vllm.v1.watermarking.gumbel import GumbelWatermarkDetector

    made, rows = headline(run, "base"), []
    human = human_ids(run, made.key)
    texts = {"marked": made.ids[:20], "unmarked": [human[i * 200 :][:200] for i in range(20)]}
    for name, rows_of_ids in texts.items():
        detectors = Detector(made.key), GumbelWatermarkDetector(key=1234)
        calls = [lambda d=d, ids=rows_of_ids: [*map(d.detect, ids)] for d in detectors]
        rows.append([name, *compared(side_by_side(calls, run.count(15, 3)) / len(rows_of_ids), 2)])
    return table(["200 tokens", "Ours, ms", "vLLM's zero-bit detector, ms", "Ratio"], rows)


def other_paths(run, folder):
    made, repeats = headline(run, "base"), run.count(5, 2)
    detector, (document, _) = Detector(made.key), next(hidden_in_human_text(run, made, 1))
    long = by_size(run, "base", "ours", 128)
    (folder / "text.txt").write_text(made.texts()[0])
    human = "\n\n".join(run.human_texts)
    calls = {
        "200 tokens, from text": partial(detector.detect, made.texts()[0]),
        "A 128-bit payload in 200 tokens": partial(Detector(long.key).detect, long.texts()[0]),
        "A passage in 5,000 tokens": partial(detector.detect, document),
        "60,000 characters": partial(detector.detect, (human * 2)[:60_000]),
        "600,000 characters": partial(detector.detect, (human * 2)[:600_000]),
        "`covert-logits detect`, whole process": partial(
            command, "detect", "--key", folder / "key.json", folder / "text.txt"
        ),
    }
    rows = [
        [name, interval(resample(np.median, 1000 * side_by_side([call], repeats)), 1)]
        for name, call in calls.items()
    ]
    return table(["Input", "ms"], rows)


def measure(run):
    with tempfile.TemporaryDirectory() as name:
        headline(run, "base").key.save(Path(name, "key.json"))
        return {
            "detect ids": from_ids(run),
            "detect": other_paths(run, Path(name)),
        }
