"""`plan` and `train-heads`."""

from argparse import Namespace
from itertools import cycle, islice
from pathlib import Path

from covert_logits_hf import Lookahead, distill, models
from covert_logits_hf.forecast import forecast

from ..detection.verdict import checked_alpha
from ..errors import CovertLogitsError
from ..examine.inputs import read_prompts
from ..planning.prompts import PROMPTS
from ..planning.report import Plan
from .generating import lookahead_of, sampling_of
from .keygen import new_key


def plan(args: Namespace) -> int:
    if args.samples < 8 or args.length < 16:
        raise CovertLogitsError("plan needs --samples of 8 or more, and a --length of 16 or more.")
    plot = Path(args.plot)
    if plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir():
        raise CovertLogitsError("--plot takes a .png, .svg or .pdf file in a folder that exists.")
    sampling = sampling_of(args)
    prompts = list(islice(cycle(_prompts(args)), args.samples))
    model, tokenizer = models.load(args.model, decoder_only=True)
    key, alpha = new_key(tokenizer, args), checked_alpha(args.alpha)
    methods: dict[str, Lookahead | None] = {"no lookahead": None}
    if lookahead := lookahead_of(model, args):
        methods["heads" if args.heads else f"lookahead, depth {args.depth}"] = lookahead
    forecasts = {
        name: forecast(model, tokenizer, prompts, key, alpha, args.length, sampling, method)
        for name, method in methods.items()
    }
    result = Plan(args.payload_bits, args.alpha, args.length, forecasts)
    result.save_plot(plot)
    note = f"* Extrapolated past --length {args.length}. The plot is {args.plot}."
    print(result.as_json() if args.json else f"{result.as_table()}\n\n{note}")
    return 0


def train_heads(args: Namespace) -> int:
    prompts, recipe = _prompts(args), distill.Recipe(tokens=args.tokens, epochs=args.epochs)
    model, tokenizer = models.load(args.model, decoder_only=True)
    report = distill.train_heads(model, tokenizer, prompts, Path(args.out), recipe)
    print(f"Wrote {args.out}. Top-1 agreement after held-out choices: {report['top_1']:.0%}.")
    return 0


def _prompts(args: Namespace) -> list[str]:
    return read_prompts(args.prompts, args.column) if args.prompts else list(PROMPTS)
