"""`detect`, `scan` and `verify`."""

import json
import os
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path

from ..errors import CovertLogitsError
from ..examine import inputs
from ..format.key import Key
from ..reports import terminal
from ..reports.description import describe
from ..reports.record import Record
from ..reports.summary import Summary, tally, unread_in
from .options import examiner_of, own_files


def detect(args: Namespace) -> int:
    if args.sign and not args.json:
        raise CovertLogitsError("--sign signs JSON records; add --json.")
    if args.html:
        from ..reports.page import require_page_path, write_page  # only a page needs Jinja2

        require_page_path(Path(args.html))
    examiner = examiner_of(args)
    files = inputs.files_in(args.files, own_files(args))
    items = inputs.items(files, args.column, examiner.search.keys)
    summary, findings = Summary(0 if args.json else terminal.MOST_SUMMARY_ROWS), []
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for finding in examiner.examine_pooled(items) if args.pool else map(examiner.examine, items):
        record = finding.record
        summary.add(record)
        _print_problems(record)
        if args.json:
            print(json.dumps(record))
        elif "error" not in record:
            _print(terminal.report(finding, colour=colour) + "\n")
        if args.html:
            findings.append(finding)
    if not args.json and summary.is_needed:
        _print(terminal.summary_table(summary))
    if args.html:
        write_page(Path(args.html), findings)
    return _exit_code(summary.verdicts, summary.unread, examiner.search.keys)


def scan(args: Namespace) -> int:
    from ..examine import scan as scanning
    from ..examine.scan_ray import on_ray

    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the workers already fill the cores
    examiner = examiner_of(args)
    workers = args.workers or (1 if examiner.search.holds_a_model else None)
    runner = on_ray if args.ray else scanning.on_cores(workers)
    counts = scanning.scan(
        examiner,
        args.files,
        Path(args.out),
        runner,
        column=args.column,
        own=own_files(args),
        notify=_print_problems,
    )
    unread = counts.pop("unread", 0)
    tested = counts.total() - counts["error"]
    print(f"{counts.total()} rows: {tally(counts)}")
    if unread:
        print(unread_in(unread))
    print(f"At alpha {args.alpha:g}, expect at most {tested * args.alpha:.2g} false alarms in all.")
    return _exit_code(counts, unread, examiner.search.keys)


def verify(args: Namespace) -> int:
    from ..examine.verify import verify_file
    from ..reports.signing import load_public
    from ..web import signed_reports

    if signed_reports.is_page(data := Path(args.file).read_bytes()):
        checked = signed_reports.check(data, load_public(args.public_key).public_bytes_raw().hex())
        print("The report is authentic." if checked["authentic"] else checked["message"])
        return 0 if checked["authentic"] else 1
    results = verify_file(args.file, args.public_key)
    for number, authentic in enumerate(results, start=1):
        if not authentic:
            print(f"Record {number} is NOT authentic.")
    print(f"{sum(results)} of {len(results)} records are authentic.")
    return 0 if all(results) else 1


def _print(text: str) -> None:
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def _print_problems(record: Record) -> None:
    if "error" in record or record.get("unread"):
        print(*terminal.problems(describe(record)), sep="\n", file=sys.stderr)


def _exit_code(verdicts: Counter[str], unread: int, keys: tuple[Key, ...]) -> int:
    if unread or "error" in verdicts:
        return 2
    if "recovered" in verdicts:
        return 0
    if "marked" in verdicts:
        return 3 if any(key.payload_bits for key in keys) else 0
    return 1
