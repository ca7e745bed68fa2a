"""`detect`, `scan` and `verify`."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path

from ..detection.assistance.protocol import Assist
from ..detection.results import CERTIFICATE_LIMITS
from ..errors import CovertLogitsError
from ..examine import inputs
from ..examine.examiner import Examiner
from ..extras import needs
from ..format.key import Key
from ..reports.page import page, require_page_path
from ..reports.record import Record, title_of
from ..reports.terminal import describe, printable
from ..serving.sqlite_ledger import SqliteLedger


def detect(args: Namespace) -> int:
    if args.sign and not args.json:
        raise CovertLogitsError("--sign signs JSON records; add --json.")
    if args.html:
        require_page_path(Path(args.html))
    examiner = _examiner(args, _assist(args))
    items = inputs.items(inputs.files_in(args.files), args.column)
    verdicts, findings = set(), []
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for finding in examiner.examine_pooled(items) if args.pool else map(examiner.examine, items):
        record = finding.record
        verdicts.add(record["verdict"])
        _print_error(record)
        if args.json:
            print(json.dumps(record))
        elif "error" not in record:
            text = describe(record, finding.content, colour=colour)
            print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
        if args.html:
            findings.append(finding)
    if not args.json and verdicts & {"recovered", "marked"}:
        print(f"\nThe chance of a wrong result is at most {args.alpha:g}. {CERTIFICATE_LIMITS}")
    if args.html:
        Path(args.html).write_text(page(findings), encoding="utf-8", errors="replace")
    return _exit_code(verdicts, examiner.search.keys)


def scan(args: Namespace) -> int:
    from ..examine import scan as scanning
    from ..examine.scan_ray import on_ray

    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the workers already fill the cores
    examiner = _examiner(args)
    runner = on_ray if args.ray else scanning.on_cores(args.workers)
    counts = scanning.scan(
        examiner, args.files, Path(args.out), runner, column=args.column, notify=_print_error
    )
    tested = counts.total() - counts["error"]
    print(f"{counts.total()} rows: " + ", ".join(f"{n} {verdict}" for verdict, n in counts.items()))
    print(f"At alpha {args.alpha:g}, expect at most {tested * args.alpha:.2g} false alarms in all.")
    return _exit_code(counts, examiner.search.keys)


def verify(args: Namespace) -> int:
    from ..examine.verify import verify_file

    results = verify_file(args.file, args.public_key)
    for number, authentic in enumerate(results, start=1):
        if not authentic:
            print(f"Record {number} is NOT authentic.")
    print(f"{sum(results)} of {len(results)} records are authentic.")
    return 0 if all(results) else 1


def _examiner(args: Namespace, assist: Assist | None = None) -> Examiner:
    sign = None
    if args.sign:
        from ..reports.signing import signer

        sign = signer(args.sign)
    return Examiner(
        map(Key.load, args.key),
        alpha=args.alpha,
        assist=assist,
        candidates=inputs.read_payloads(args.candidates) if args.candidates else None,
        ledger=SqliteLedger(args.ledger) if args.ledger else None,
        sign=sign,
        verdict_only=args.verdict_only,
    )


def _assist(args: Namespace) -> Assist | None:
    if not args.assist:
        return None
    with needs("hf"):
        from covert_logits_hf import ModelAssist, models
    return ModelAssist(models.load(args.assist)[0])


def _print_error(record: Record) -> None:
    if "error" in record:
        print(printable(f"covert-logits: {title_of(record)}: {record['error']}"), file=sys.stderr)


def _exit_code(verdicts: Collection[str], keys: tuple[Key, ...]) -> int:
    if "error" in verdicts:
        return 2
    if "recovered" in verdicts:
        return 0
    if "marked" in verdicts:
        return 3 if any(key.payload_bits for key in keys) else 0
    return 1
