"""`ledger find`, `import`, `prune` and `erase`."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from tqdm import tqdm

from ..errors import InputError
from ..format.payloads import parse_payload
from ..reports.phrases import printable
from ..serving.ledger import Ledger, upkeep
from ..serving.row_filter import RowFilter

_AGE = re.compile(r"(\d{1,4}) ?(h|hours?|d|days?|w|weeks?)", re.IGNORECASE)
_HOURS = {"h": 1, "d": 24, "w": 168}
_SHOWN = ("time", "payload", "caller", "model", "request_id", "key_id")


def find_rows(args: Namespace) -> int:
    rows = RowFilter.of(since=args.since, until=args.until, caller=args.caller, model=args.model)
    payload = None if args.payload is None else parse_payload(args.payload, "--payload")
    count = 0
    for ledger in [Ledger(location) for location in dict.fromkeys(args.ledger)]:
        for row in ledger.find(rows, payload=payload, request=args.request, key_id=args.key_id):
            if not count and not args.json:
                print("\t".join(_SHOWN))
            cells = (_as_cell(row[name]) for name in _SHOWN)
            print(json.dumps(row) if args.json else "\t".join(cells))
            count += 1
    if not count:
        print("covert-logits: No row matches.", file=sys.stderr)
    return 0 if count else 1


def import_rows(args: Namespace) -> int:
    if len(args.ledger) > 1:
        raise InputError("Give one --ledger to import into; the others go after it, as sources.")
    sources = [Ledger(location) for location in args.sources]
    with Ledger(args.ledger[0], writable=True) as target:
        for source in sources:
            with tqdm(unit=" rows", disable=None, leave=False) as bar:
                done = upkeep.import_ledger(target, source, progress=bar.update)
            print(f"{source.name}: {done.added:,} rows added, {done.known:,} there already.")
            if done.shared_numbers:
                print(
                    f"Both ledgers may have given out up to {done.shared_numbers:,} of the same "
                    "numbers. A text with one of those may trace to either ledger's row, so make a "
                    "new key."
                )
    return 0


def prune_rows(args: Namespace) -> int:
    rows = RowFilter.of(until=_cutoff(args.older_than) - timedelta(milliseconds=1))
    return _delete(args, partial(upkeep.delete, rows=rows), f"up to {rows.until}")


def erase_rows(args: Namespace) -> int:
    what = f"of the caller {args.caller!r}"
    return _delete(args, partial(upkeep.erase, caller=args.caller), what)


def _delete(args: Namespace, delete: Callable[..., int], what: str) -> int:
    for location in args.ledger:
        Ledger(location).close()  # a wrong one stops the command before it changes any
    for location in args.ledger:
        with (
            Ledger(location, writable=not args.dry_run, create=False) as ledger,
            tqdm(unit=" rows", disable=None, leave=False) as bar,
        ):
            count = delete(ledger, dry_run=args.dry_run, progress=bar.update)
        done = "would be deleted" if args.dry_run else "deleted"
        rows = f"{count:,} rows {what} {done}" if count else f"there are no rows {what}"
        print(printable(f"{ledger.name}: {rows}."))
    return 0


def _cutoff(given: str) -> datetime:
    now = datetime.now(UTC)
    if age := _AGE.fullmatch(given.strip()):
        return now - timedelta(hours=int(age[1]) * _HOURS[age[2][0].lower()])
    try:
        moment = datetime.fromisoformat(RowFilter.of(since=given).since or "")
    except InputError:
        raise InputError(
            "--older-than takes an age with its unit (36h, 90d, 12w), or a date like 2027-01-31."
        ) from None
    if moment > now:
        raise InputError("--older-than names a time in the future, which would delete every row.")
    return moment


def _as_cell(value: object) -> str:
    """A spreadsheet must not take a client's label for a formula."""
    text = printable("" if value is None else value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", '"')) else text
