"""Detect over a corpus: in order, in bounded memory, on all cores, and resumably.

The output file is the only record of progress. Rows are written in the input's order, so its whole
lines say exactly how many rows are done.
"""

import hashlib
import json
import multiprocessing
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from ..errors import InputError
from ..handover import handed_over
from ..reports.record import SCHEMA_VERSION, Record
from .examiner import Examiner
from .folders import Skipped
from .inputs import Item, Paths, files_in, items
from .search import Search

BATCH_LENGTH, BATCH_ROWS = 100_000, 500


Runner = Callable[[Search, Iterable[list[Item]]], Iterator[list[Record]]]


def scan(
    examiner: Examiner,
    paths: Paths,
    out: Path,
    runner: Runner,
    *,
    column: str | None = None,
    own: Iterable[str] = (),
    notify: Callable[[Record], None] = lambda record: None,
) -> Counter[str]:
    """Write a record for each input to `out`, and count the verdicts. Call it again to resume.

    The count under "unread" is no verdict's: it is of the records that name something as unread.

    Args:
        examiner: What to look for, and how to complete each record.
        paths: Tables, documents or folders.
        out: A new file, or the one of this same scan.
        runner: `on_cores()`, or `scan_ray.on_ray`.
        column: A table's column of text or token ids.
        own: Files that a folder doesn't stand for, such as the keys.
        notify: Sees each new record.
    """
    written = [f"{out}{suffix}" for suffix in ("", ".job", ".lock")]
    left_out = set(map(os.path.realpath, written))  # unlike `resolve`, it survives a link loop
    files = [f for f in files_in(paths, [*own, *written]) if os.path.realpath(f) not in left_out]
    try:
        with FileLock(f"{out}.lock", timeout=0):
            counts, rows = Counter[str](), items(files, column, examiner.search.keys)
            done = 0
            for done, record in enumerate(_resume(out, _fingerprint(examiner, files, column)), 1):
                _require_same_input(record, next(rows, None), f"Line {done} of {out}")
                _count(record, counts)
            progress = tqdm(initial=done, unit=" rows", disable=None)
            with out.open("a", encoding="ascii") as file, progress:
                for records in runner(examiner.search, batches_of(rows)):
                    for record in map(examiner.complete, records):
                        notify(record)
                        file.write(json.dumps(record) + "\n")
                        _count(record, counts)
                    file.flush()
                    progress.update(len(records))
            return counts
    except Timeout:
        raise InputError(f"Another scan is writing {out}.") from None
    except BrokenProcessPool:
        raise InputError(
            "A scan worker was killed, perhaps for lack of memory. Run the same command to resume."
        ) from None


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def on_cores(workers: int | None = None) -> Runner:
    """Run a scan in this many processes; by default, one for each core."""
    count = workers or usable_cores()

    def run(search: Search, batches: Iterable[list[Item]]) -> Iterator[list[Record]]:
        if count == 1:
            yield from map(search.batch, batches)
            return
        pending: deque[Future[list[Record]]] = deque()
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(count, context, _start_worker, (handed_over(search),)) as pool:
            for batch in batches:
                pending.append(pool.submit(_work, batch))
                if len(pending) > 3 * count:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    return run


def batches_of(rows: Iterable[Item]) -> Iterator[list[Item]]:
    batch, length = [], 0
    for item in rows:
        batch.append(item)
        length += len(item.content)
        if length >= BATCH_LENGTH or len(batch) >= BATCH_ROWS:
            yield batch
            batch, length = [], 0
    if batch:
        yield batch


def _fingerprint(examiner: Examiner, files: list[str], column: str | None) -> str:
    """Of all that shapes a record. A live ledger may gain numbers between two runs."""
    stats = [
        (file,)
        if isinstance(file, Skipped)
        else (file, (stat := Path(file).stat()).st_size, stat.st_mtime_ns)
        for file in files
    ]
    search, signer = examiner.search, examiner.signer
    facts = [
        [SCHEMA_VERSION, search.alpha, search.verdict_only, column, stats],
        [key.key_id for key in search.keys],
        [search.description["candidates"], search.description["assistant"], search.rows],
        [[ledger.name for ledger in examiner.ledgers], signer and signer.public_key_hex],
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _count(record: Record, counts: Counter[str]) -> None:
    counts[record["verdict"]] += 1
    if record.get("unread"):
        counts["unread"] += 1


def _require_same_input(record: Record, item: Item | None, place: str) -> None:
    """An archive gives other items once its reader is installed, or no longer runs out of time."""
    if item is None or (item.source, item.row) != (record.get("source"), record.get("row")):
        raise InputError(f"{place} is for an input that now reads otherwise; choose another --out.")


def _resume(out: Path, fingerprint: str) -> Iterator[Record]:
    """Yield the records that are done, and cut off a last line that a kill left unfinished."""
    marker = Path(f"{out}.job")
    if not out.exists() or not out.stat().st_size:  # a run may have failed before its first row
        marker.write_text(fingerprint)
        return
    if not marker.exists() or marker.read_text() != fingerprint:
        raise InputError(
            f"{out} is not from this very scan; repeat all its options, or choose another --out."
        )
    with out.open("r+b") as file:
        whole = 0
        for number, line in enumerate(file, start=1):
            if line.endswith(b"\n"):
                try:
                    (record := json.loads(line))["verdict"]
                except (ValueError, KeyError, TypeError):
                    raise InputError(f"Line {number} of {out} is damaged.") from None
                yield record
                whole += len(line)
        file.truncate(whole)


_worker_search: list[Search] = []


def _start_worker(search: Search) -> None:
    _worker_search.append(search)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _work(batch: list[Item]) -> list[Record]:
    return _worker_search[0].batch(batch)
