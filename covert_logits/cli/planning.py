"""`plan` and `train-heads`."""

import json
from argparse import Namespace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from covert_logits_hf import Lookahead, distill, models
from covert_logits_hf.sampling import encode_prompts
from covert_logits_hf.survey import survey

from ..capacity import LONGEST, Recovery, predict
from ..detect import Detector
from ..errors import CovertLogitsError
from ..files.inputs import read_prompts
from ..prompts import PROMPTS
from .generating import lookahead_of, sampling_of
from .keygen import new_key

CHANCES = (0.5, 0.9, 0.99)
BATCH = 32


def plan(args: Namespace) -> int:
    if args.samples < 8 or args.length < 16:
        raise CovertLogitsError("plan needs --samples of 8 or more, and a --length of 16 or more.")
    plot = Path(args.plot)
    if plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir():
        raise CovertLogitsError("--plot takes a .png, .svg or .pdf file in a folder that exists.")
    sampling_of(args)
    prompts = list(islice(cycle(_prompts(args)), args.samples))
    model, tokenizer = models.load(args.model, decoder_only=True)
    detector = Detector(new_key(tokenizer, args), alpha=args.alpha)
    methods: dict[str, Lookahead | None] = {"no lookahead": None}
    if lookahead := lookahead_of(model, args):
        methods["heads" if args.heads else f"lookahead, depth {args.depth}"] = lookahead
    rows, curves = {}, {}
    for name, method in methods.items():
        rows[name], curves[name] = _measure(model, tokenizer, prompts, detector, method, args)
    _plot(curves, args).savefig(plot, dpi=130)
    print(json.dumps(rows) if args.json else _table(rows, args))
    return 0


def train_heads(args: Namespace) -> int:
    prompts, recipe = _prompts(args), distill.Recipe(tokens=args.tokens, epochs=args.epochs)
    model, tokenizer = models.load(args.model, decoder_only=True)
    report = distill.train_heads(model, tokenizer, prompts, Path(args.out), recipe)
    print(f"Wrote {args.out}. Top-1 agreement on held-out prompts: {report['top_1']:.0%}.")
    return 0


def _prompts(args: Namespace) -> list[str]:
    return read_prompts(args.prompts, args.column) if args.prompts else list(PROMPTS)


def _measure(
    model: Any,
    tokenizer: Any,
    prompts: list[str],
    detector: Detector,
    lookahead: Lookahead | None,
    args: Namespace,
) -> tuple[dict[str, Any], Recovery]:
    key, lengths = detector.keys[0], np.linspace(0, args.length, 17)[1:].astype(int)
    evidence, entropies = [], []
    for first in tqdm(range(0, len(prompts), BATCH), "Sampling", disable=None):
        batch = prompts[first : first + BATCH]
        inputs = encode_prompts(tokenizer, batch, model.device)
        payloads = [(first + row) % (1 << key.payload_bits) for row in range(len(batch))]
        options = {"lookahead": lookahead, "seed": first}
        found = survey(model, inputs, key, payloads, args.length, sampling_of(args), **options)
        entropies += [found.entropy] * len(batch)
        for ids, mark in zip(found.ids, found.marks, strict=True):
            assert mark is not None
            evidence.append(
                [detector.evidence_bits(key.vocabulary.decode(ids[:n]), mark) for n in lengths]
            )
    curve = predict(key, args.alpha, lengths, np.array(evidence))
    return {
        "entropy_bits_per_token": float(np.mean(entropies)),
        "evidence_bits_per_token": float(np.mean(evidence, axis=0)[-1] / args.length),
        "tokens_needed": {str(chance): curve.tokens_for(chance) for chance in CHANCES},
    }, curve


def _table(rows: dict[str, dict[str, Any]], args: Namespace) -> str:
    entropy = np.mean([row["entropy_bits_per_token"] for row in rows.values()])
    lines = [
        f"Entropy: {entropy:.2f} bits a token, the ceiling for any amount of lookahead.",
        f"Tokens needed for {args.payload_bits} bits at alpha {args.alpha:g}:\n",
        f"{'':22}{'evidence a token':>18}" + "".join(f"{chance:>10.0%}" for chance in CHANCES),
    ]
    for name, row in rows.items():
        cells = (
            f">{LONGEST}" if n is None else f"{n}{'*' if n > args.length else ''}"
            for n in row["tokens_needed"].values()
        )
        lines.append(
            f"{name:22}{row['evidence_bits_per_token']:18.3f}" + "".join(f"{c:>10}" for c in cells)
        )
    return "\n".join(
        [*lines, f"\n* Extrapolated past --length {args.length}. The plot is {args.plot}."]
    )


def _plot(curves: dict[str, Recovery], args: Namespace) -> Figure:
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(curve.lengths, 100 * curve.chances, label=name)
    longest = max(
        curve.tokens_for(0.95) or curve.tokens_for(0.5) or LONGEST for curve in curves.values()
    )
    title = f"{args.payload_bits} bits at alpha {args.alpha:g}"
    axes.set(xlim=(0, 1.5 * longest), xlabel="Tokens", ylabel="Predicted recovery, %", title=title)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
