"""The speed of `covert-logits serve`, with a ledger, signing and an audit log on disk.

The client runs on the same machine. Texts are sent on a schedule, and each is timed from when it
was due, so a stall counts for every text that it holds up.
"""

import argparse
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import psutil

from covert_logits import Key
from covert_logits.serving.ledger import Entry, Ledger
from tests.service import serving, write_tokens
from tests.support import KEY_FILE, MARKED, human_text, write_signing_key

from .report import table

TOKENS, RATE, CLIENTS, LEDGER_ROWS, UPLOAD_MIB = 300, 100, 8, 10_000, 10


def texts_for(key):
    """With their payloads. Half are a model's marked answers, filled up with human prose."""
    words = key.vocabulary
    human = words.encode(human_text())
    prose = [words.decode(human[i * TOKENS :][:TOKENS]) for i in range(100)]
    texts = []
    for number, text in enumerate(prose):
        payload, answer = MARKED[number % len(MARKED)]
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


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="for each row")
    seconds, key = parser.parse_args().seconds, Key.load(KEY_FILE)
    texts = texts_for(key)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        payloads = {*range(LEDGER_ROWS), *(payload for payload, _ in MARKED)}
        entries = [Entry(f"request-{one}", "model", "team-blue", one) for one in payloads]
        with Ledger(folder / "ledger", writable=True) as ledger:
            ledger.record(key.key_id, range(1), entries)
        options = "--key", KEY_FILE, "--ledger", folder / "ledger", "--tokens", write_tokens(folder)
        options += "--sign", write_signing_key(folder)[0], "--audit-log", folder / "audit"
        with serving(folder, *options, "--rate-limit", 1_000_000, "--time-limit", 600) as service:
            load(service, texts, 2, None)
            rows = [
                [f"{CLIENTS} clients without a pause", *load(service, texts, seconds, None)],
                [f"{RATE} a second", *load(service, texts, seconds, RATE)],
                [
                    f"{RATE} a second, beside one {UPLOAD_MIB} MiB upload after another",
                    *load_beside_uploads(service, texts, seconds),
                ],
            ]
    header = ["Load", "Texts a second", "Median, ms", "99th percentile, ms", "CPU ms a text"]
    print(table(header, rows))


if __name__ == "__main__":
    main()
