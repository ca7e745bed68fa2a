import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from covert_logits.examine import scan
from covert_logits.examine.inputs import Item
from covert_logits.examine.search import Search

from .support import DATA, FROZEN, KEY_FILE, SMOL, write_signing_key


def write_corpus(path, copies):
    """Returns the payload or the verdict to expect for each row."""
    path.write_text(
        "".join([*(json.dumps({"text": e["text"]}) + "\n" for e in FROZEN), "{bad\n"] * copies)
    )
    return [
        *("not_found" if e["payload"] is None else e["payload"] for e in FROZEN),
        "error",
    ] * copies


def results(path):
    records = [json.loads(line) for line in path.read_text().splitlines()]
    assert [record["row"] for record in records] == list(range(1, len(records) + 1))
    return [r["payload"] if r["verdict"] == "recovered" else r["verdict"] for r in records]


def command(tmp_path, *options):
    paths = [tmp_path / "corpus.jsonl", "--key", KEY_FILE, "--out", tmp_path / "out.jsonl"]
    return [sys.executable, "-m", "covert_logits", "scan", *paths, *options]


def test_a_killed_scan_resumes_with_no_row_lost_or_doubled(tmp_path):
    expected, out = write_corpus(tmp_path / "corpus.jsonl", 120), tmp_path / "out.jsonl"
    with subprocess.Popen(
        command(tmp_path, "--workers", "2"), stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not (out.exists() and out.stat().st_size):
            time.sleep(0.01)
        process.kill()
    assert 0 < out.read_text().count("\n") < len(expected)
    out.write_bytes(out.read_bytes()[:-25])  # as if the kill had come inside a write
    done = subprocess.run(command(tmp_path, "--workers", "2"), capture_output=True, text=True)
    assert results(out) == expected
    assert "1680 rows: 840 recovered" in done.stdout
    assert "at most 0.0016 false alarms" in done.stdout
    assert "row 1680: The line isn't valid JSON" in done.stderr


def test_a_worker_that_dies_before_it_has_the_key_ends_the_scan(tmp_path, monkeypatch):
    write_corpus(tmp_path / "corpus.jsonl", 1)
    dying = "import os, sys\nif '--multiprocessing-fork' in sys.orig_argv: os._exit(1)"
    (tmp_path / "sitecustomize.py").write_text(dying)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    line = command(tmp_path, "--workers", "2")
    done = subprocess.run(line, capture_output=True, text=True, timeout=200)
    assert (done.returncode, "worker was killed" in done.stderr) == (2, True)


def test_a_scan_that_failed_before_its_first_row_can_be_corrected(cli, tmp_path):
    expected = write_corpus(tmp_path / "corpus.jsonl", 1)
    arguments = command(tmp_path, "--workers", "1")[3:]
    assert "depth must be" in cli(*arguments, "--assist", SMOL, "--depth", 9)[2]
    cli(*arguments)
    assert results(tmp_path / "out.jsonl") == expected


def test_another_job_never_touches_an_output_file(cli, tmp_path):
    write_corpus(tmp_path / "corpus.jsonl", 1)
    arguments = command(tmp_path, "--workers", "1")[3:]
    cli(*arguments)
    before = (tmp_path / "out.jsonl").read_text()
    ledger, private = (
        shutil.copy(DATA / "ledger-v1.sqlite", tmp_path),
        write_signing_key(tmp_path)[0],
    )
    for change in (("--alpha", "0.01"), ("--sign", private), ("--ledger", ledger)):
        assert "choose another --out" in cli(*arguments, *change)[2]
    assert "14 rows" in cli(*arguments)[1]
    assert (tmp_path / "out.jsonl").read_text() == before


@pytest.mark.parametrize("workers", [1, 2])
def test_only_a_few_batches_are_read_ahead(key, workers):
    remaining = iter(range(1000))
    batches = ([Item.of_content("source", "Some text.", row)] for row in remaining)
    (first,) = next(scan.on_cores(workers)(Search((key,), 1e-6), batches))
    assert first["row"] == 0
    assert next(remaining) < 10


def test_the_same_results_on_a_local_ray_cluster(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    expected = write_corpus(tmp_path / "corpus.jsonl", 20)
    done = subprocess.run(command(tmp_path, "--ray"), capture_output=True, text=True, timeout=400)
    assert "280 rows" in done.stdout, done.stderr
    assert results(tmp_path / "out.jsonl") == expected
