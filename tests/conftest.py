import itertools
import json
import os

import pytest
from hypothesis import settings

from covert_logits import Detector, Key

from .support import KEY_FILE, SMOL

# Test processes run side by side, and the models are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def key():
    return Key.load(KEY_FILE)


@pytest.fixture(scope="session")
def detector(key):
    return Detector(key)


@pytest.fixture(scope="session")
def smol():
    """A real chat model and its tokenizer."""
    from covert_logits_hf import models

    return models.load(SMOL)


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL, padding_side="left")


@pytest.fixture(scope="session")
def tiny():
    from .tiny_models import tiny_llama

    return tiny_llama()


@pytest.fixture
def cli(capsys):
    """Runs the command in this process: (exit code, standard output, standard error)."""
    from covert_logits.cli.main import main

    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


@pytest.fixture
def records(cli):
    def detect(*arguments):
        output = cli("detect", "--key", KEY_FILE, "--json", *arguments)[1]
        return [json.loads(line) for line in output.splitlines()]

    return detect


@pytest.fixture(scope="session")
def postgres():
    from .postgres import Postgres, programs

    if not programs():
        (pytest.fail if os.environ.get("COVERT_REQUIRE_ALL") else pytest.skip)("No PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture
def new_location(request, tmp_path, monkeypatch):
    """Makes the location of an empty ledger of a kind."""
    count = itertools.count()

    def make(kind):
        if kind == "sqlite":
            return str(tmp_path / f"ledger-{next(count)}.sqlite")
        name = f"TEST_LEDGER_{next(count)}"
        monkeypatch.setenv(name, request.getfixturevalue("postgres").new_database())
        return f"env:{name}"

    return make


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, new_location):
    return new_location(request.param)


@pytest.fixture
def examined(key):
    """The records of a file in memory."""
    from covert_logits.examine.examiner import Examiner

    from .saved_files import read

    return lambda *file: [Examiner(key).examine(item).record for item in read(*file)]
