"""Which contexts a server's key should have: clean, edited, cropped and rearranged text."""

import numpy as np

from covert_logits import Detector

from .grid import cell
from .report import share, table
from .robustness import LENGTH, edit

# name: kind of key, texts
KEYS = {
    "Version 1 default: 3, 6, 12, with a nonce": ("version 1", 200),
    "3, 6, 12": ("widths 3 6 12", 100),
    "2, 4, 8": ("widths 2 4 8", 100),
    "1, 2, 3, 6, 12": ("widths 1 2 3 6 12", 100),
    "**`--for-server`**: the same, but not 1 after a common word": ("server", 200),
}
EDITS = (
    ("base", "replaced", 0.25),
    ("chat", "replaced", 0.0),
    ("chat", "replaced", 0.1),
    ("chat", "deleted", 0.1),
    ("chat", "cropped", 0.5),
)
PIECES = (1, 2, 3, 5, 8)


def made_with(run, setting, kind, count):
    return cell(run, setting, count, LENGTH, key_kind=kind)


def certified(made, texts):
    found = Detector(made.key).detect_each(texts)
    return share([one.payload == own for one, own in zip(found, made.payloads, strict=True)])


def edited(run):
    rows = []
    for name, (kind, count) in KEYS.items():
        rows.append([name, run.count(count)])
        for setting, change, rate in EDITS:
            made, rng = made_with(run, setting, kind, count), np.random.default_rng(0)
            changed = (edit(ids, change, rate, rng) for ids in made.ids)
            rows[-1].append(certified(made, map(made.key.vocabulary.decode, changed)))
    columns = (f"{s}, {r:.0%} {change}" if r else f"{s}, clean" for s, change, r in EDITS)
    return table(["Context widths", "Texts", *columns], rows)


def shuffled(text, size, rng):
    words = text.split()
    pieces = [" ".join(words[i : i + size]) for i in range(0, len(words), size)]
    return " ".join(rng.permutation(pieces))


def rearranged(run):
    rows = []
    for setting in ("base", "chat"):
        for name, kind in (("3, 6, 12", "widths 3 6 12"), ("`--for-server`", "server")):
            made, rng = (
                made_with(run, setting, kind, dict(KEYS.values())[kind]),
                np.random.default_rng(0),
            )
            cells = (certified(made, [shuffled(t, n, rng) for t in made.texts()]) for n in PIECES)
            rows.append([setting, name, *cells])
    return table(["Setting", "Context widths", *(f"Pieces of {n}" for n in PIECES)], rows)


def measure(run):
    return {"contexts": edited(run), "rearranged": rearranged(run)}
