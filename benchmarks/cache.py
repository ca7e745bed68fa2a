"""Results and generated texts that are slow to make, kept outside git."""

import json
import os
from pathlib import Path

from filelock import FileLock

FOLDER = Path(os.environ.get("COVERT_BENCH_CACHE", Path(__file__).parent.parent / ".cache"))


def load(name):
    path = FOLDER / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def store(name, value):
    path = FOLDER / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(value))
    partial.replace(path)
    return value


def cached(name, make):
    """Runs side by side wait for each other, and never make a value twice."""
    with FileLock(FOLDER / f"{name}.lock"):
        value = load(name)
        return store(name, make()) if value is None else value
