"""The options that `detect` and `scan` share, as an `Examiner`."""

import os
import re
import sys
from argparse import Namespace
from pathlib import Path

from ..detection.assistance.protocol import Assist, Prompt
from ..errors import InputError
from ..examine.examiner import Examiner
from ..examine.inputs import parse_prompt, read_payloads, read_text
from ..examine.issued import indexes_of
from ..examine.key_material import holds_key, without_keys
from ..extras import needs
from ..format.key_ring import key_sources, load_ring
from ..reports.phrases import printable
from ..serving.row_filter import ALL_ROWS, RowFilter


def examiner_of(args: Namespace) -> Examiner:
    keys = load_ring(key_sources(args.key, _say), args.tokenizer or ())
    given = [*vars(args).values(), *(args.ledger or ())]
    if any(holds_key(value, keys) for value in given if isinstance(value, str)):
        raise InputError("An option holds a secret key. Give keys by their files alone.")
    examiner = Examiner(
        keys,
        alpha=args.alpha,
        assist=_assist(args),
        prompt=_prompt(args),
        candidates=read_payloads(args.candidates, keys) if args.candidates else None,
        ledger=args.ledger,
        rows=RowFilter.of(since=args.since, until=args.until, caller=args.caller, model=args.model),
        sign=args.sign,
        verdict_only=args.verdict_only,
        pooling=getattr(args, "pool", False),
    )
    if examiner.search.issued == {} and any(key.payload_bits for key in keys):
        cause = (
            "has this key"
            if examiner.search.rows == ALL_ROWS
            else "has this key and passes the filters"
        )
        _say(f"No row of the ledger {cause}.")
    return examiner


def _say(message: str) -> None:
    print(printable(f"covert-logits: {without_keys(message)}"), file=sys.stderr)


def own_files(args: Namespace) -> list[str]:
    """The command's own files, which a folder among its inputs doesn't stand for."""
    named = [args.sign, args.candidates, args.prompt_file, args.heads, getattr(args, "html", None)]
    ledgers = [f"{path}{suffix}" for path in args.ledger or () for suffix in ("", "-wal", "-shm")]
    indexes = [str(index) for path in args.ledger or () for index in indexes_of(Path(path))]
    return [*key_sources(args.key), *filter(None, named), *ledgers, *indexes]


def _assist(args: Namespace) -> Assist | None:
    settings = {"temperature": args.temperature, "top_p": args.top_p}
    if (args.depth or args.heads or args.budget is not None) and "://" in (args.assist or "://"):
        raise InputError(
            "Only a local model can replay a lookahead, and a server can't. With --depth, --heads "
            "or --budget, give --assist a model's name or folder."
        )
    if args.depth and args.heads:
        raise InputError("Give --depth or --heads, not both.")
    if args.assist and "://" in args.assist:
        from ..detection.assistance.server import ServerAssist  # its HTTP client is slow to import

        return ServerAssist(args.assist, model=args.assist_model, **settings)
    if args.assist and re.match(r"[\w.-]+:\d+(/|$)", args.assist):
        raise InputError(f"For a server, write --assist http://{args.assist}.")
    if args.assist_model:
        raise InputError("--assist-model names one of a server's models; add --assist URL.")
    if not args.assist:
        if settings != dict.fromkeys(settings):
            raise InputError("Only an assistant can use --temperature and --top-p; add --assist.")
        return None
    with needs("hf"):
        from covert_logits_hf import ModelAssist
        from covert_logits_hf.lookahead import LookaheadOptions
    return ModelAssist(args.assist, lookahead=LookaheadOptions.of(args), **settings)


def _prompt(args: Namespace) -> Prompt | None:
    if args.prompt is not None and args.prompt_file:
        raise InputError("Give --prompt or --prompt-file, not both.")
    if args.prompt and os.path.isfile(args.prompt):  # noqa: PTH113 (Path's raises on a long name)
        raise InputError(f"{args.prompt} is a file; pass it with --prompt-file.")
    text = read_text(args.prompt_file) if args.prompt_file else args.prompt
    return None if text is None else parse_prompt(text)
