"""Admission at 3,000 requests a second with no model, and `covert-logits ledger` beside it."""

import asyncio
import logging
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from covert_logits.serving.admission import Admission
from covert_logits.serving.finishing import Finisher
from covert_logits.serving.ledger import Evidence, Ledger
from covert_logits.serving.ledger.numbering import NumberCounter
from covert_logits.serving.policy import RefusalError, Request
from covert_logits.serving.settings import ServerSettings
from tests.postgres import Postgres
from tests.support import KEY_FILE, MARKED

from .report import table

RATE, UPKEEP_RATE, ROUNDS = 3000, 300, 5
FIRST_NUMBER = 1_000_000_000


async def offer(location, rate, goes_on, finishing=True):
    """Requests arrive at random times, whether or not earlier ones are through.

    Returns each one's wait from the time that it was due, and how many failed.
    """
    settings, log = ServerSettings.create(KEY_FILE, ledger=location), logging.getLogger()
    admission, finisher = Admission(settings, log), Finisher(location, log)
    waits, failures, rng = [], [], np.random.default_rng(os.getpid())

    async def request(due):
        name = f"chatcmpl-{rng.bytes(16).hex()}"
        try:
            (row,) = await admission.admit(Request(name, "model", "live", covert_id=name[-24:]))
        except RefusalError as error:
            failures.append(error)
            return
        waits.append(time.perf_counter() - due)
        if finishing:
            finisher.finish(row.row, Evidence(60.0, 200, 0.5, 0.9))

    began = due = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        while goes_on(due - began):
            await asyncio.sleep(0.001)
            while due <= time.perf_counter():
                tasks.create_task(request(due))
                due += rng.exponential(1 / rate)
    finisher.close()
    admission.close()
    return np.array(waits), len(failures)


def replica(location, rate, seconds, finishing):
    return asyncio.run(offer(location, rate, lambda elapsed: elapsed < seconds, finishing))


def admission_row(name, location, replicas, finishing, seconds, rounds):
    results = []
    with ProcessPoolExecutor(replicas, multiprocessing.get_context("spawn")) as pool:
        for length in (1, *[seconds] * rounds):  # the first round starts the processes
            job = location, RATE / replicas, length, finishing
            waits, failed = zip(
                *pool.map(replica, *zip(*[job] * replicas, strict=True)), strict=True
            )
            waits = 1000 * np.concatenate(waits)
            results.append([len(waits) / length, *np.percentile(waits, [50, 99]), sum(failed)])
    rate, median, worst, failed = np.transpose(results[1:])
    spans = (f"{np.median(x):.1f} ({x.min():.1f} to {x.max():.1f})" for x in (median, worst))
    return [
        name,
        replicas,
        "yes" if finishing else "no",
        f"{rate.mean():,.0f}",
        *spans,
        int(sum(failed)),
    ]


def old_ledger(path, count):
    """Rows a second apart from 2026-01-01, for a thousand callers."""
    from .ledgers import FILL  # it imports torch, which the replicas don't need

    with Ledger(path, writable=True) as ledger, ledger.database.transaction():
        key_id = ServerSettings.create(KEY_FILE).key_id
        ledger.database.query(FILL, count, key_id)
        NumberCounter(range(2**32), FIRST_NUMBER, count).store(ledger.database, key_id)


def upkeep_rows(name, location, source, count):
    (text := Path(source).with_name("answer.txt")).write_text(MARKED[0][1])
    commands = {
        "import": ("ledger", "import", source),
        "find --payload": ("ledger", "find", "--payload", FIRST_NUMBER + count // 2),
        "find --request": ("ledger", "find", "--request", "chatcmpl-none"),
        "find --caller": ("ledger", "find", "--caller", "team-7"),
        "detect, with no index": ("detect", "--key", KEY_FILE, text),
        "erase": ("ledger", "erase", "--caller", "team-7"),
        "prune, all of them": ("ledger", "prune", "--older-than", "1d"),
    }
    program = Path(sys.executable).with_name("covert-logits")
    subprocess.run([program, *commands["detect, with no index"]], capture_output=True)  # compiles
    for label, options in commands.items():
        line = list(map(str, [program, *options, "--ledger", location]))
        began, process = time.perf_counter(), subprocess.Popen(line, stdout=subprocess.DEVNULL)
        waits, failed = asyncio.run(offer(location, UPKEEP_RATE, lambda _: process.poll() is None))  # noqa: B023
        assert process.returncode == int("chatcmpl-none" in options), line
        seconds, worst = time.perf_counter() - began, np.percentile(1000 * waits, [99, 100])
        yield [
            name,
            re.sub("^[^,]+", r"`\g<0>`", label),
            f"{seconds:.1f}",
            f"{len(waits):,}",
            *(f"{x:.0f}" for x in worst),
            failed,
        ]


def measure(run):
    seconds, rounds, count = run.count(10, 1), run.count(ROUNDS, 1), run.count(10**7, 10**4)
    admitted, upkeep = [], []
    with tempfile.TemporaryDirectory() as folder, Postgres(fsync=True) as postgres:
        os.environ["BENCHMARK_LEDGER"] = postgres.new_database()
        Path(folder, "old").mkdir()
        places = {"SQLite": f"{folder}/ledger", "PostgreSQL": "env:BENCHMARK_LEDGER"}
        for name, location in places.items():
            for replicas, finishing in ((1, False), (1, True), (4, True)):
                admitted.append(admission_row(name, location, replicas, finishing, seconds, rounds))
                print(admitted[-1], flush=True)
        old_ledger(source := f"{folder}/old/ledger", count)
        for name, location in places.items():
            for row in upkeep_rows(name, location, source, count):
                upkeep.append(row)
                print(row, flush=True)
    waits = "Median wait, ms", "p99, ms"
    first = "Database", "Processes", "Finishing rows", "Admitted a second", *waits, "Failed"
    second = "Database", "Command", "Seconds", "Requests meanwhile", "p99, ms", "Longest", "Failed"
    return {"admission": table(first, admitted), "upkeep": table(second, upkeep)}
