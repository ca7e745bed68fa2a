"""The commands and their arguments."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from ..detection.verdict import DEFAULT_ALPHA
from ..examine.key_material import without_keys
from ..reports.phrases import printable
from ..version import __version__
from ..web.caps import Caps

AddArgument = Callable[..., argparse.Action]

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEDGER_HELP = "a SQLite file, or env:NAME for a PostgreSQL URL; it can be repeated"
DETECT_EXIT_CODES = """exit codes:
  0  a payload was recovered (for a key with no payload bits: the mark was found)
  1  nothing was found, or the text is too short
  2  an error, or a part that wasn't read, in any input
  3  a mark was found, but no payload could be read"""
_URL = re.compile(r"postgres(ql)?://.*")  # it may hold a password


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(_URL.sub("(a URL)", without_keys(message))))


class _Once(argparse.Action):
    """By default, argparse drops all but the last without a word."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        value: object,
        option: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option} is given twice; run the command once for each")
        setattr(namespace, self.dest, value)


def parser() -> argparse.ArgumentParser:
    main_parser = _Parser(
        prog="covert-logits", description="Hide a payload in LLM output, and read it back."
    )
    main_parser.add_argument("--version", action="version", version=__version__)
    commands = main_parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    groups = {"": commands}

    def group(name: str, summary: str) -> None:
        sub = commands.add_parser(name, help=summary, description=summary)
        groups[name] = sub.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: str, summary: str, epilog: str | None = None) -> AddArgument:
        within, _, name = name.rpartition(" ")
        sub = groups[within].add_parser(
            name,
            help=summary,
            description=summary,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.set_defaults(run=run)
        return sub.add_argument

    add = command(
        "demo", "generating:demo", "Mark an answer with a throw-away key, and read it back."
    )
    add("--model", default=DEMO_MODEL, help="default: %(default)s")

    add = command("keygen", "keygen:keygen", "Make a key file for a model's tokenizer.")
    add("model", help="a hub name or a folder, with a tokenizer.json, tekken or tiktoken file")
    add("-o", "--out", default="key.json", help="never overwritten (default: %(default)s)")
    _key_shape_options(add)

    group("key", "Work with a key.")
    add = command("key export", "keygen:export", "Print a key as one line, for a secret store.")
    add("file", metavar="FILE")

    epilog = "Exits with 1 if the key alone won't decode it; the receipt goes to standard error."
    add = command("generate", "generating:generate", "Print a marked answer to a prompt.", epilog)
    add("prompt")
    add("--key", required=True, metavar="FILE")
    add("--payload", help="decimal or 0x")
    add("--model", help="default: the one that the key was made for")
    add("--max-new-tokens", type=_count, default=300, metavar="N", help="default: %(default)s")
    add("--seed", type=int, help="the same seed and payload give the same text")
    _sampling_options(add)
    _lookahead_options(add, depth=0)

    add = command("detect", "detecting:detect", "Look for payloads in files.", DETECT_EXIT_CODES)
    add("files", nargs="*", default=["-"], metavar="FILE", help="default: standard input")
    _detection_options(add)
    add("--json", action="store_true", help="print one JSON record a line")
    add("--html", metavar="FILE", help="also write a page that shades the evidence")
    add("--pool", action="store_true", help="test all inputs together, as replies with one payload")

    epilog = f"Run the same command again to resume.\n\n{DETECT_EXIT_CODES}"
    add = command("scan", "detecting:scan", "Look for payloads in a corpus, on all cores.", epilog)
    add("files", nargs="+", metavar="PATH", help="tables, documents or folders")
    _detection_options(add)
    add("-o", "--out", required=True, metavar="FILE", help="gets one JSON record a row")
    add("--workers", type=_count, metavar="N", help="default: one a core, or 1 with a local model")
    add("--ray", action="store_true", help="run on Ray Data: at RAY_ADDRESS, or locally")

    add = command("serve", "serving:serve", "Check texts through a web page and an HTTP API.")
    _detection_options(add)
    add("--port", type=int, default=8080, help="0 for any free one (default: %(default)s)")
    add("--host", help="needs --tokens, unless it is loopback (default: 127.0.0.1)")
    add("--tokens", metavar="FILE", help="lines of NAME ROLE TOKEN (default: print a fresh token)")
    add("--audit-log", metavar="FILE", help="who looked up what (default: standard error)")
    for option, default, unit, meaning in (
        ("--rate-limit", Caps.texts_a_minute, "N", "texts a minute for each token"),
        ("--checker-rate-limit", Caps.checker_texts_a_minute, "N", "the same, for a checker"),
        ("--max-upload", Caps.upload_mib, "MIB", "of one request"),
        ("--time-limit", Caps.file_seconds, "SECONDS", "for one file"),
    ):
        add(
            option,
            type=_count,
            default=default,
            metavar=unit,
            help=f"{meaning} (default: {default})",
        )
    add("--workers", type=_count, metavar="N", help="default: one a core, up to 4")

    epilog = "Exits with 0 if every record is authentic, 1 if any is not, and 2 on an error."
    add = command("verify", "detecting:verify", "Check the signatures on JSON records.", epilog)
    add("file", help="the output of `detect --json --sign`, `scan --sign` or `serve`")
    add("--public-key", required=True, metavar="PEM")

    command("compile", "compiling:compile_ahead", "Compile now, so that no first run waits.")

    group("ledger", "Look after a ledger, also while servers write to it.")
    _ledger_commands(command)

    add = command("plan", "planning:plan", "Estimate how many tokens a payload needs.")
    add("--model", required=True)
    _prompt_options(add)
    _key_shape_options(add)
    add("--alpha", type=float, default=DEFAULT_ALPHA, help="default: %(default)s")
    add("--samples", type=_count, default=64, metavar="N", help="answers (default: %(default)s)")
    add("--length", type=_count, default=200, metavar="N", help="of each (default: %(default)s)")
    add("--plot", default="plan.png", metavar="FILE", help="default: %(default)s")
    add("--json", action="store_true", help="print JSON in place of the table")
    _sampling_options(add)
    _lookahead_options(add, depth=1)

    epilog = "Run the same command again to resume."
    add = command(
        "train-heads", "planning:train_heads", "Train lookahead heads for a model.", epilog
    )
    add("model")
    add("-o", "--out", default="heads.safetensors", help="default: %(default)s")
    _prompt_options(add)
    add(
        "--tokens",
        type=_count,
        default=200_000,
        metavar="N",
        help="to sample (default: %(default)s)",
    )
    add("--epochs", type=_count, default=5, metavar="N", help="default: %(default)s")
    return main_parser


def _ledger_commands(command: Callable[[str, str, str, str], AddArgument]) -> None:
    def on_ledger(name: str, summary: str, epilog: str) -> AddArgument:
        add = command(f"ledger {name}", f"ledgers:{name}_rows", summary, epilog)
        add("--ledger", required=True, action="append", metavar="FILE", help=LEDGER_HELP)
        return partial(add, action=_Once)

    add = on_ledger("find", "Print the rows that match every option.", "Exits with 1 if none does.")
    add("--payload", metavar="NUMBER", help="decimal or 0x")
    add("--request", metavar="ID", help="a response's id, or its X-Covert-Id header")
    add("--key-id", metavar="ID", help="or its start")
    _row_options(add)
    add("--json", action="store_true", help="print one JSON object a line")

    again = "It is safe to stop it, and to run it again."
    add = on_ledger("import", "Copy other ledgers into this one, which may be new.", again)
    add(
        "sources",
        action="store",
        nargs="+",
        metavar="SOURCE",
        help="files or env:NAME; they are only read",
    )

    add_prune = on_ledger("prune", "Delete old rows. Their numbers are never reused.", again)
    add_prune("--older-than", required=True, metavar="AGE", help="such as 90d or 36h, or a date")
    add_erase = on_ledger("erase", "Delete a caller's rows, and retire its numbers.", again)
    add_erase("--caller", required=True, metavar="NAME", help="exactly as the ledger has it")
    for add in (add_prune, add_erase):
        add("--dry-run", action="store_true", help="only count the rows")


def _row_options(add: AddArgument) -> None:
    add = partial(add, action=_Once)
    add("--since", metavar="TIME", help="only rows from this ISO date or time, UTC by default")
    add("--until", metavar="TIME", help="only rows up to it; a date includes its whole day")
    add("--caller", metavar="NAME", help="only this caller's rows")
    add("--model", metavar="NAME", help="only this served model's rows")


def _key_shape_options(add: AddArgument) -> None:
    add("--for-server", action="store_true", help="for record numbers: needs less text")
    add("--payload-bits", type=int, default=32, metavar="N", help="0 to 256 (default: %(default)s)")
    add("--nonce-bits", type=int, metavar="N", help="0 to 32 (default: 8)")
    add("--presence-bits", type=int, default=0, metavar="N", help="a multiple of 32 (default: 0)")


def _detection_options(add: AddArgument) -> None:
    keys = "a file, a folder of keys, or env:NAME; it can be repeated"
    add("--key", required=True, action="append", metavar="FILE", help=keys)
    add("--tokenizer", action="append", metavar="NAME", help="or a folder, for exported keys")
    add("--alpha", type=float, default=DEFAULT_ALPHA, help="error bound (default: %(default)s)")
    add("--candidates", metavar="FILE", help="test only these payloads, one a line")
    add(
        "--assist", metavar="URL|MODEL", help="read with a vLLM server or a model, for chat answers"
    )
    add("--assist-model", metavar="NAME", help="which of that server's models or adapters")
    add("--prompt", metavar="TEXT", help="what was asked: a question, or a JSON list of messages")
    add("--prompt-file", metavar="FILE", help="the same, from a file")
    add("--temperature", type=float, help="the sampler's, if you know it")
    add("--top-p", type=float, help="likewise")
    add("--depth", type=int, help="of the model's lookahead that the text was made with")
    add("--heads", metavar="FILE", help="or the trained heads that it was made with")
    add("--budget", type=float, help="that lookahead's budget")
    add(
        "--ledger", action="append", metavar="FILE", help=f"search its numbers first: {LEDGER_HELP}"
    )
    _row_options(add)
    add("--sign", metavar="PEM", help="sign JSON records with this Ed25519 private key")
    add("--column", help="a table's column of text or token ids, or a path into nested records")
    add("--verdict-only", action="store_true", help="withhold scores and spans")


def _sampling_options(add: AddArgument) -> None:
    add("--temperature", type=float, default=1.0, help="default: %(default)s")
    add("--top-k", type=int, default=50, help="0 for none (default: %(default)s)")
    add("--top-p", type=float, default=1.0, help="default: %(default)s")
    add("--min-p", type=float, default=0.0, help="default: %(default)s")


def _lookahead_options(add: AddArgument, depth: int) -> None:
    add("--depth", type=int, default=depth, help="of lookahead by the model (default: %(default)s)")
    add("--heads", metavar="FILE", help="look ahead with these trained heads instead")
    add("--budget", type=float, help="share of the lookahead's extra time to spend, 0 to 1")


def _prompt_options(add: AddArgument) -> None:
    add("--prompts", metavar="FILE", help="lines of text, or a table (default: a built-in set)")
    add("--column", help="the table's column (default: prompt or text)")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)
