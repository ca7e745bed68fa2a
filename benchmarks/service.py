"""The speed of `covert-logits serve`, with signing and an audit log on disk.

The client runs on the same machine. Texts are sent on a schedule, and each is timed from when it
was due, so a stall counts for every text that it holds up.
"""

import argparse
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import psutil

from covert_logits import Key
from tests.service import serving, write_tokens
from tests.support import DATA, ROOT, human_text, write_signing_key

from .ledgers import ledger_of
from .report import fill, table

TOKENS, RATE, CLIENTS, UPLOAD_MIB = 300, 100, 8, 5
KEYS = {1: "With a nonce", 2: "`--for-server`"}  # by the version in their file's name
PACED = 2, 10**6
SETUPS = (2, 0), (2, 10_000), PACED, (2, 10**7), (1, 0), (1, 10_000)  # a key, and ledger rows


def texts_for(key, marked):
    """With their payloads. Half are a model's marked answers, filled up with human prose."""
    words = key.vocabulary
    human = words.encode(human_text())
    prose = [words.decode(human[i * TOKENS :][:TOKENS]) for i in range(100)]
    texts = []
    for number, text in enumerate(prose):
        payload, answer = marked[number % len(marked)]
        texts += [(None, text), (payload, words.decode(words.encode(f"{answer} {text}")[:TOKENS]))]
    return texts


def cpu_seconds(service):
    server = psutil.Process(service.process.pid)
    return sum(sum(process.cpu_times()[:4]) for process in (server, *server.children()))


def load(service, texts, seconds, rate):
    """Cells for texts a second, latency and CPU time. With no `rate`, clients never pause."""
    began, cpu_before, numbers, lock = (
        time.monotonic(),
        cpu_seconds(service),
        count(),
        threading.Lock(),
    )

    def next_text():
        with lock:
            number = next(numbers)
        return number, began + number / rate if rate else time.monotonic()

    def client(_):
        latencies = []
        for number, due in takewhile(lambda text: text[1] < began + seconds, iter(next_text, None)):
            time.sleep(max(0, due - time.monotonic()))
            payload, text = texts[number % len(texts)]
            assert service.detect(text).json()["payload"] == payload
            latencies.append(1000 * (time.monotonic() - due))
        return latencies

    with ThreadPoolExecutor(CLIENTS) as pool:
        latencies = np.concatenate(list(pool.map(client, range(CLIENTS))))
    rate = len(latencies) / (time.monotonic() - began)
    cpu = 1000 * (cpu_seconds(service) - cpu_before) / len(latencies)
    return [f"{rate:.0f}", *(f"{x:.0f}" for x in np.percentile(latencies, [50, 99])), f"{cpu:.1f}"]


def load_beside_uploads(service, texts, seconds):
    line = json.dumps({"text": " ".join(text for payload, text in texts if payload is None)}) + "\n"
    upload, done = {"log.jsonl": line * ((UPLOAD_MIB << 20) // len(line))}, threading.Event()

    def keep_uploading():
        while not done.is_set():
            assert service.upload(upload).json()["verdict"] == "not_found"

    with ThreadPoolExecutor(1) as pool:
        uploads = pool.submit(keep_uploading)
        try:
            cells = load(service, texts, seconds, RATE)
        finally:
            done.set()
        uploads.result()
    return [*cells[:-1], ""]  # the CPU time is mostly the uploads'


@contextmanager
def started(version, ledger_rows):
    """A warm service with one of the tests' keys, and texts for it."""
    key = Key.load(key_file := DATA / f"public-test-key-v{version}.json")
    stored = json.loads((DATA / f"texts-v{version}.json").read_text())
    marked = [(one["payload"], one["text"]) for one in stored if one["payload"] is not None]
    with tempfile.TemporaryDirectory() as name:
        folder, texts = Path(name), texts_for(key, marked)
        options = ["--key", key_file, "--tokens", write_tokens(folder), "--rate-limit", 1_000_000]
        options += ["--sign", write_signing_key(folder)[0], "--audit-log", folder / "audit"]
        if ledger_rows:
            ledger_of(folder / "ledger", key, ledger_rows, [payload for payload, _ in marked])
            options += ["--ledger", folder / "ledger"]
        with serving(folder, *options, "--time-limit", 600) as service:
            load(service, texts, 2, None)
            yield service, texts


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="for each row")
    seconds, rows = parser.parse_args().seconds, []
    for version, ledger_rows in SETUPS:
        setup = [KEYS[version], f"{ledger_rows:,}"]
        with started(version, ledger_rows) as running:
            rows.append([*setup, "Flat out", *load(*running, seconds, None)])
            if (version, ledger_rows) == PACED:
                rows.append([*setup, f"{RATE} a second", *load(*running, seconds, RATE)])
                beside = f"{RATE} a second, beside {UPLOAD_MIB} MiB uploads"
                rows.append([*setup, beside, *load_beside_uploads(*running, seconds)])
    results = ["Texts a second", "Median, ms", "99th percentile, ms", "CPU ms a text"]
    print(content := table(["Key", "Ledger rows", "Load", *results], rows))
    fill(ROOT / "docs", "service", content)


if __name__ == "__main__":
    main()
