"""`detect`, `scan` and `verify`."""

import hashlib
import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from ..detect import Detector
from ..errors import CovertLogitsError, InputError
from ..extras import needs
from ..files import inputs
from ..files.documents import text_of
from ..key import Key
from ..ledger import Ledger
from ..reports.page import page
from ..reports.record import Record, examine, record_of, title_of
from ..reports.terminal import describe, printable
from ..results import CERTIFICATE_LIMITS, Detection


def detect(args: Namespace) -> int:
    if args.sign and not args.json:
        raise CovertLogitsError("--sign signs JSON records; add --json.")
    if args.html:
        _require_page_path(Path(args.html))
    assist = None
    if args.assist:
        with needs("hf"):
            from covert_logits_hf import ModelAssist, models
        assist = ModelAssist(models.load(args.assist)[0])
    detector = Detector([Key.load(path) for path in args.key], alpha=args.alpha, assist=assist)
    finish, verdicts, entries = _finisher(args), set(), []
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for item, found in _results(detector, args):
        record = finish(record_of(detector, item, found, verdict_only=args.verdict_only))
        verdicts.add(record["verdict"])
        if args.json:
            print(json.dumps(record))
        elif isinstance(found, Detection):
            text = describe(record, item.content, colour=colour)
            print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
        if args.html:
            entries.append((record, item.content, getattr(found, "spans", ())))
    if not args.json and verdicts & {"recovered", "marked"}:
        print(f"\nThe chance of a wrong result is at most {args.alpha:g}. {CERTIFICATE_LIMITS}")
    if args.html:
        Path(args.html).write_text(page(entries), encoding="utf-8", errors="replace")
    return _exit_code(verdicts, detector.keys)


def scan(args: Namespace) -> int:
    from .. import scan as scanning
    from ..scan_ray import on_ray

    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the workers already fill the cores
    detector = Detector([Key.load(path) for path in args.key], alpha=args.alpha)
    candidates = _candidates(args, detector)
    job = scanning.Job(detector.keys, args.alpha, candidates, args.verdict_only)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    runner = on_ray if args.ray else scanning.on_cores(args.workers or cores or 1)
    own = {Path(f"{args.out}{suffix}").resolve() for suffix in ("", ".job", ".lock")}
    files = [file for file in _files(args) if Path(file).resolve() not in own]
    counts = scanning.scan(
        job, files, Path(args.out), runner, column=args.column, finish=_finisher(args)
    )
    tested = counts.total() - counts["error"]
    print(f"{counts.total()} rows: " + ", ".join(f"{n} {verdict}" for verdict, n in counts.items()))
    print(f"At alpha {args.alpha:g}, expect at most {tested * args.alpha:.2g} false alarms in all.")
    return _exit_code(counts, detector.keys)


def verify(args: Namespace) -> int:
    from ..reports import signing

    key, decoder = signing.load_public(args.public_key), json.JSONDecoder(object_pairs_hook=_unique)
    text, position, results = text_of(Path(args.file).read_bytes()).strip(), 0, []
    while position < len(text):
        try:
            record, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{args.file} isn't a series of JSON records: {error}.") from None
        while text[position : position + 1].isspace():
            position += 1
        results.append(isinstance(record, dict) and signing.is_authentic(record, key))
        if not results[-1]:
            print(f"Record {len(results)} is NOT authentic.")
    print(f"{sum(results)} of {len(results)} records are authentic.")
    return 0 if all(results) else 1


def _unique(fields: list[tuple[str, object]]) -> dict[str, object]:
    """A repeated name would let two readers see different values under one signature."""
    if len(record := dict(fields)) != len(fields):
        raise ValueError("a field is repeated")
    return record


def _files(args: Namespace) -> list[str]:
    if not (files := list(inputs.files_in(args.files))):
        raise InputError("There are no files to read.")
    return files


def _candidates(args: Namespace, detector: Detector) -> tuple[int, ...] | None:
    payloads = inputs.read_payloads(args.candidates) if args.candidates else None
    if payloads is None and args.ledger and getattr(args, "pool", False):
        ledger = Ledger(args.ledger)
        payloads = [p for key in detector.keys for p in ledger.caller_payloads(key.key_id)] or None
    detector.detect([], candidates=payloads)  # a bad list fails once, not for every input
    return None if payloads is None else tuple(payloads)


def _results(detector: Detector, args: Namespace) -> Iterator[tuple[inputs.Item, Detection | str]]:
    candidates, replies = _candidates(args, detector), []
    for item in inputs.items(_files(args), args.column):
        if args.pool and not item.error:
            replies.append(item)
        else:
            yield item, examine(detector, item, candidates)
    if replies:
        digest = hashlib.sha256("".join(str(item.sha256) for item in replies).encode()).hexdigest()
        found = detector.pool([item.content for item in replies], candidates=candidates)
        yield inputs.Item(f"{len(replies)} replies, pooled", sha256=digest), found


def _finisher(args: Namespace) -> Callable[[Record], Record]:
    """Reports a record's error, adds its ledger rows, and signs it."""
    ledger = Ledger(args.ledger) if args.ledger else None
    if args.sign:
        from ..reports import signing

        signing_key = signing.load_private(args.sign)

    def finish(record: Record) -> Record:
        if "error" in record:
            print(
                printable(f"covert-logits: {title_of(record)}: {record['error']}"), file=sys.stderr
            )
        elif ledger:
            rows = (ledger.rows(found["key_id"], found["payload"]) for found in record["payloads"])
            record["ledger"] = [row for group in rows for row in group]
        return signing.signed(record, signing_key) if args.sign else record

    return finish


def _require_page_path(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if b"<title>Watermark report</title>" not in file.read(400):
                raise InputError(f"{path} exists and is not a report; choose another --html file.")


def _exit_code(verdicts: Collection[str], keys: tuple[Key, ...]) -> int:
    if "error" in verdicts:
        return 2
    if "recovered" in verdicts:
        return 0
    if "marked" in verdicts:
        return 3 if any(key.payload_bits for key in keys) else 0
    return 1
