"""`covert-logits compile`, as an image uses it, and the code for other processors."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from .support import DATA, MARKED, ROOT

# The imports come first, since another user may be unable to read this Python's own files.
USE = """
import json, os, sys
from numba.core import event
from covert_logits import Detector, Key
from covert_logits.examine.examiner import Examiner
from covert_logits.examine.item import Item
from covert_logits_hf import CovertLogitsProcessor, Lookahead, ModelAssist
from tests.tiny_models import generate, tiny_llama
from tests.support import KEY_FILE, MARKED
from tests.toy_assistants import ToyModel

key, model, text = Key.load(KEY_FILE), tiny_llama(), MARKED[0][1]
generate(model, tokens=2)
assistant = ToyModel()
assistant.following([1, 2])
import numba.core.registry
numba.core.registry.cpu_target.target_context.refresh()
if os.geteuid() == 0:
    os.setuid(54321)
with event.install_recorder("numba:compile") as compiles:
    assert Examiner(key).examine(Item.of_content("", text)).record["shaded"]
    Detector(key).detect(text, candidates=range(1000))
    Detector(key).pool([text, text[:200]])
    Detector(key, assist=assistant).detect(text[:150], prompt="Why?")
    replaying = ModelAssist(model, lookahead=Lookahead.from_model(model))
    Detector(key, assist=replaying).detect(text[:60])
    generate(model, rows=2, logits_processor=[CovertLogitsProcessor(key, payload=1)])
print(json.dumps(sorted({one.data["dispatcher"].py_func.__name__ for _, one in compiles.buffer})))
"""


def python(folder, *arguments, **variables):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_CACHE"))}
    paths = os.pathsep.join(map(str, (folder, ROOT, ROOT / "integrations")))
    command, environment = (
        [sys.executable, "-B", *arguments],
        kept | {"PYTHONPATH": paths} | variables,
    )
    return subprocess.run(
        command, env=environment, cwd=folder, capture_output=True, text=True, umask=0o077
    )


@pytest.fixture
def image():
    with tempfile.TemporaryDirectory() as name:  # other users can't enter pytest's folders
        (folder := Path(name)).chmod(0o755)
        unbuilt = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "covert_logits", folder / "covert_logits", ignore=unbuilt)
        yield folder


def test_an_image_compiles_nothing_when_it_runs_read_only_as_another_user(image):
    built = python(image, "-m", "covert_logits", "compile")
    cache = image / "covert_logits/__pycache__/compiled"
    assert (built.stdout, built.stderr) == (
        f"The compiled code for this processor is in {cache}\n",
        "",
    )
    cache.chmod(0o555)
    used = python(image, "-c", USE)
    assert (used.returncode, used.stdout) == (0, "[]\n"), used.stderr


def test_the_command_fails_where_nothing_can_be_saved(image):
    (blocked := image / "covert_logits/__pycache__").touch()
    (image / "covert_logits/compile_ahead.py").write_text(
        "from .format.prf import new_tile as compile_all"
    )
    done = python(image, "-m", "covert_logits", "compile", HOME=str(blocked))
    assert done.returncode == 2
    assert "NUMBA_CACHE_DIR" in done.stderr


def test_code_for_any_processor_gives_the_same_result(detector, tmp_path):
    """It has narrower vectors, and no instruction to permute them."""
    payload, text = MARKED[0]
    (tmp_path / "text").write_text(text := text[:500])
    (tmp_path / "listed").write_text(
        "\n".join(map(str, candidates := [payload, *range(1000, 1050)]))
    )
    key = "--key", DATA / "public-test-key-v1.json"
    for options, listed in (((), None), (("--candidates", "listed"), candidates)):
        line = "-m", "covert_logits", "detect", "text", "--json", *key, *options
        done = python(tmp_path, *line, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))
        assert done.returncode == 0, done.stderr
        record, expected = json.loads(done.stdout), detector.detect(text, candidates=listed)
        assert record["payload"] == expected.payload == payload
        assert record["p_value"] == pytest.approx(expected.p_value, rel=1e-3, abs=0)
