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
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from .detect import Detector
from .errors import InputError
from .files.inputs import Item, items
from .key import Key
from .reports.record import SCHEMA_VERSION, Record, examine, record_of

BATCH_LENGTH, BATCH_ROWS = 100_000, 500


@dataclass(frozen=True)
class Job:
    keys: tuple[Key, ...]
    alpha: float
    candidates: tuple[int, ...] | None = None
    verdict_only: bool = False

    def __call__(self, batch: list[Item]) -> list[Record]:
        detector = _detector(self.keys, self.alpha)
        found = (examine(detector, item, self.candidates) for item in batch)
        return [
            record_of(detector, item, result, verdict_only=self.verdict_only)
            for item, result in zip(batch, found, strict=True)
        ]


Runner = Callable[[Job, Iterable[list[Item]]], Iterator[list[Record]]]


def scan(
    job: Job,
    files: list[str],
    out: Path,
    runner: Runner,
    *,
    column: str | None = None,
    finish: Callable[[Record], Record] = lambda record: record,
) -> Counter[str]:
    """Write a record for each row to `out`, and count the verdicts. `finish` sees each new one."""
    try:
        with FileLock(f"{out}.lock", timeout=0):
            verdicts = _resume(out, _fingerprint(job, files, column))
            rows = islice(items(files, column), verdicts.total(), None)
            progress = tqdm(initial=verdicts.total(), unit=" rows", disable=None)
            with out.open("a", encoding="ascii") as file, progress:
                for records in runner(job, _batches(rows)):
                    file.writelines(json.dumps(finish(record)) + "\n" for record in records)
                    file.flush()
                    verdicts.update(record["verdict"] for record in records)
                    progress.update(len(records))
            return verdicts
    except Timeout:
        raise InputError(f"Another scan is writing {out}.") from None


def on_cores(workers: int) -> Runner:
    def run(job: Job, batches: Iterable[list[Item]]) -> Iterator[list[Record]]:
        if workers == 1:
            yield from map(job, batches)
            return
        pending: deque[Future[list[Record]]] = deque()
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(workers, context, _start_worker, (job,)) as pool:
            for batch in batches:
                pending.append(pool.submit(_work, batch))
                if len(pending) > 3 * workers:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    return run


def _batches(rows: Iterable[Item]) -> Iterator[list[Item]]:
    batch, length = [], 0
    for item in rows:
        batch.append(item)
        length += len(item.content)
        if length >= BATCH_LENGTH or len(batch) >= BATCH_ROWS:
            yield batch
            batch, length = [], 0
    if batch:
        yield batch


def _fingerprint(job: Job, files: list[str], column: str | None) -> str:
    stats = [(file, (stat := Path(file).stat()).st_size, stat.st_mtime_ns) for file in files]
    keys = [key.key_id for key in job.keys]
    facts = [SCHEMA_VERSION, keys, job.alpha, job.candidates, job.verdict_only, column, stats]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _resume(out: Path, fingerprint: str) -> Counter[str]:
    """Count the rows that are done, and cut off a last line that a kill left unfinished."""
    verdicts: Counter[str] = Counter()
    marker = Path(f"{out}.job")
    if not out.exists():
        marker.write_text(fingerprint)
        return verdicts
    if not marker.exists() or marker.read_text() != fingerprint:
        raise InputError(f"{out} holds something other than this scan; choose another --out.")
    with out.open("r+b") as file:
        whole = 0
        for line in file:
            if line.endswith(b"\n"):
                try:
                    verdicts[json.loads(line)["verdict"]] += 1
                except (ValueError, KeyError, TypeError):
                    raise InputError(f"Line {verdicts.total() + 1} of {out} is damaged.") from None
                whole += len(line)
        file.truncate(whole)
    return verdicts


@lru_cache(maxsize=1)
def _detector(keys: tuple[Key, ...], alpha: float) -> Detector:
    return Detector(keys, alpha=alpha)


_worker_job: list[Job] = []


def _start_worker(job: Job) -> None:
    _worker_job.append(job)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _work(batch: list[Item]) -> list[Record]:
    return _worker_job[0](batch)
