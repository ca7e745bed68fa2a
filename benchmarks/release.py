"""The first detection, a huge text and `scan`, each beside the released commit."""

import io
import json
import shutil
import subprocess
import tarfile
import tempfile
from collections import Counter
from functools import partial
from itertools import count, islice, product
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from covert_logits.detection.readings import MAX_LENGTH

from .grid import headline
from .report import table
from .timing import ROOT, command

RELEASE = "0c0aa7d"


def unpacked(folder):
    line = "git", "archive", RELEASE, "covert_logits", "integrations"
    archive = subprocess.check_output(line, cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def copied(folder):
    """Without the compiled code that lies beside the sources."""
    unbuilt = shutil.ignore_patterns("compiled")
    return shutil.copytree(ROOT / "covert_logits", folder / "covert_logits", ignore=unbuilt).parent


def copies_of(texts):
    """Words that occur once are respelled in each copy, or a cache of words would never miss."""
    counts = Counter(" ".join(texts).split(" "))
    yield texts
    for ending in ("".join(s) for n in count(2) for s in product(ascii_lowercase, repeat=n)):
        yield [" ".join(w + ending * (counts[w] == 1) for w in text.split(" ")) for text in texts]


def first_runs(run, ours, theirs, folder):
    line, rounds = ("detect", folder / "text.txt"), range(run.count(3, 1))
    cold = []
    for _ in rounds:
        shutil.rmtree(folder / "ours/covert_logits/__pycache__/compiled", ignore_errors=True)
        cold.append(ours(*line)[0])
    first = theirs(*line)[0]
    warm = np.median([[side(*line)[0] for side in (ours, theirs)] for _ in range(5)], axis=0)
    return [
        compared("The first detection after an install, s", np.median(cold), first, "6"),
        compared("A later one, whole process, s", *warm, ""),
    ]


def huge_text(run, ours, theirs, folder):
    length, passage, text = run.count(MAX_LENGTH, 200_000), (folder / "text.txt").read_text(), ""
    for texts in copies_of(run.human_texts):
        if len(text := text + "\n\n".join(texts)) >= length:
            break
    (folder / "huge.txt").write_text((text[: length // 2] + passage + text[length // 2 :])[:length])
    seconds, memory = np.transpose([side("detect", folder / "huge.txt") for side in (ours, theirs)])
    return [
        compared(f"A passage in {length:,} characters, s", *seconds, "20"),
        compared("Its memory, MiB", *memory, "1,000", digits=0),
    ]


def scans(run, ours, theirs, folder):
    texts = [text for own in islice(copies_of(run.human_texts), run.count(40, 2)) for text in own]
    texts.append((folder / "text.txt").read_text())
    tokens = sum(len(headline(run, "base").key.vocabulary.encode(text)) for text in texts)
    (corpus := folder / "corpus.jsonl").write_text(
        "".join(json.dumps({"text": t}) + "\n" for t in texts)
    )
    rates = [
        tokens / side("scan", corpus, "--workers", workers, "--out", folder / f"{i}.jsonl")[0]
        for i, (side, workers) in enumerate([(ours, 1), (theirs, 1), (ours, 2)])
    ]
    return [
        compared(
            f"`scan` of {tokens:,} tokens: tokens a second on one core",
            *rates[:2],
            "400,000",
            digits=0,
        ),
        ["On two cores", f"{rates[2]:,.0f}", "", "", ""],
    ]


def compared(name, ours, theirs, target, digits=1):
    return [name, f"{ours:,.{digits}f}", f"{theirs:,.{digits}f}", f"{ours / theirs:.2f}", target]


def measure(run):
    with tempfile.TemporaryDirectory() as name:
        folder, made = Path(name), headline(run, "base")
        made.key.save(folder / "key.json")
        (folder / "text.txt").write_text(made.texts()[0])

        def side(*line, source):
            """The release exits with 1 when it crashes, so every input holds a payload."""
            return command(*line, "--key", folder / "key.json", source=source, codes=[0])

        sides = [
            partial(side, source=source)
            for source in (copied(folder / "ours"), unpacked(folder / "theirs"))
        ]
        rows = [row for part in (first_runs, huge_text, scans) for row in part(run, *sides, folder)]
    return {"release": table(["", "Now", "Release 0.1.0", "Ratio", "Target"], rows)}
