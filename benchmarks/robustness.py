"""Recovery after edits, reformatting and paraphrase, and in answers that stop by themselves."""

import hashlib
import textwrap
from functools import partial

import numpy as np
import torch
from markdown_it import MarkdownIt

from covert_logits import Detector
from covert_logits.detection.receipts import evidence_for
from covert_logits.examine.documents import text_of
from covert_logits_hf.sampling import Sampling, encode_prompts, sample

from .cache import cached
from .grid import cell, headline
from .report import mean, ratio_of_means, share, table
from .setup import LARGER, model_and_tokenizer

SCHEMES = ("ours", "chunked Gumbel", "WeaveMark")
LENGTH = 200


def wrap(text):
    return "\n".join(textwrap.fill(line, 72) for line in text.splitlines())


FORMATS = {
    "Markdown rendered, then copied": lambda text: text_of(
        f"<p>.</p>{MarkdownIt().render(text)}".encode(), ".html"
    )[1:].strip(),
    "Wrapped at 72 columns": wrap,
    "Wrapped and quoted in an e-mail": lambda text: textwrap.indent(wrap(text), "> ", bool),
    "CRLF line ends": lambda text: text.replace("\n", "\r\n"),
    "Lower-cased": str.lower,
}


def edit(ids, kind, rate, rng):
    if kind == "cropped":
        start = rng.integers(int(rate * len(ids)) + 1)
        return ids[start : start + round((1 - rate) * len(ids))]
    edited = []
    for token in ids:
        other = int(rng.integers(300, 49_000))
        changed = {"replaced": [other], "deleted": [], "inserted": [token, other]}[kind]
        edited += changed if rng.random() < rate else [token]
    return edited


def outcomes(made, texts):
    """Per scheme: the share of right guesses, and of those certified where it can certify."""
    found = [
        (guess == payload, p <= 1e-6)
        for (guess, p), payload in zip(map(made.reader(), texts), made.payloads, strict=False)
    ]
    right, sure = np.array(found).T
    return [share(right)] if made.scheme == "WeaveMark" else [share(right), share(right & sure)]


COLUMNS = "Ours, guess", "Ours, 1e-6", "Chunked, guess", "Chunked, 1e-6", "WeaveMark, guess"


def cells(run, setting):
    if setting == "chat":
        return [headline(run, setting, name) for name in SCHEMES]
    return [
        headline(run, setting),
        *(cell(run, setting, 60, LENGTH, scheme=name) for name in SCHEMES[1:]),
    ]


def edits(run):
    kinds = [(kind, rate) for kind in ("replaced", "deleted", "inserted") for rate in (0.1, 0.25)]
    rows = []
    for setting in ("base", "chat"):
        for kind, rate in [*kinds, ("cropped", 0.5)]:
            row, rng = [setting, f"{rate:.0%} {kind}"], np.random.default_rng(0)
            for made in cells(run, setting):
                changed = (edit(ids[:LENGTH], kind, rate, rng) for ids in made.ids)
                row += outcomes(made, map(made.key.vocabulary.decode, changed))
            rows.append(row)
    return table(["Setting", "Edit", *COLUMNS], rows)


def paraphrase(texts):
    def rewrite():
        model, tokenizer = model_and_tokenizer(LARGER)
        request = "Rewrite this text in your own words, keeping its meaning and its length:\n\n"
        torch.manual_seed(0)
        inputs = encode_prompts(tokenizer, [request + text for text in texts])
        steps = sample(model, inputs, LENGTH, Sampling(), may_end=True)
        rows, end = torch.stack([step.picked for step in steps], 1).tolist(), tokenizer.eos_token_id
        return [tokenizer.decode(row[: [*row, end].index(end)]) for row in rows]

    return cached(f"paraphrases/{hashlib.sha256(repr(texts).encode()).hexdigest()[:16]}", rewrite)


def paraphrases(run):
    def trigrams(text):
        words = text.lower().split()
        return set(zip(words, words[1:], words[2:], strict=False))

    row, kept = [], []
    for made in cells(run, "base"):
        texts = made.texts(LENGTH)[: run.count(20, 2)]
        row += outcomes(made, rewritten := paraphrase(texts))
        kept += [
            100 * len(trigrams(a) & trigrams(b)) / max(1, len(trigrams(a)))
            for a, b in zip(texts, rewritten, strict=True)
        ]
    return table(["Word trigrams kept", *COLUMNS], [[mean(kept, 0, "%"), *row]])


def formats(run):
    rows = []
    for name, change in FORMATS.items():
        rows.append([name])
        for setting in ("base", "chat"):
            made = headline(run, setting)
            changed = map(
                partial(evidence_for, Detector(made.key)),
                map(change, made.texts(LENGTH)),
                made.marks,
            )
            rows[-1].append(
                ratio_of_means(100 * np.array([*changed]), made.evidence(LENGTH), 0, "%")
            )
    return table(["Evidence kept", "base", "chat"], rows)


def natural_cell(run, setting, scheme):
    return cell(run, setting, 40, 400, scheme=scheme, may_end=True)


def natural(run):
    rows = []
    for setting in ("chat", "low"):
        made = [natural_cell(run, setting, name) for name in SCHEMES]
        found = [outcome for one in made for outcome in outcomes(one, one.texts())]
        rows.append([setting, f"{np.median([len(ids) for ids in made[0].ids]):.0f}", *found])
    return table(["Setting", "Median tokens", *COLUMNS], rows)


def measure(run):
    return {
        "formats": formats(run),
        "edits": edits(run),
        "natural": natural(run),
        "paraphrase": paraphrases(run),
    }
