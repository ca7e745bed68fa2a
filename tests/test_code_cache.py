"""The cache of compiled code, on a copy of the package that each test may edit or damage."""

import os
import shutil
import subprocess
import sys

import pytest

from .support import ROOT

PROBE = """
from .arithmetic import MAX_CONTEXT_WIDTH, fold
from .compiled import compiled

@compiled
def probe(x):
    return (fold(x, 1) & 1) + MAX_CONTEXT_WIDTH
"""
RUN = "from covert_logits.probe import probe; print(probe(3), len(probe.stats.cache_hits))"
COMPILED, LOADED = (17, False), (17, True)


class Installation:
    def __init__(self, root):
        self.root, self.package, self.home = root, root / "covert_logits", root / "home"
        self.package.mkdir()
        for name in ("arithmetic.py", "atomic.py", "code_cache.py", "compiled.py"):
            shutil.copy(ROOT / "covert_logits" / name, self.package)
        (self.package / "__init__.py").touch()
        (self.package / "probe.py").write_text(PROBE)

    def run(self, before="", **variables):
        """The probe's result in a new process, and whether its code came from the cache."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
        environment = kept | {"HOME": str(self.home), "PYTHONPATH": str(self.root)} | variables
        command = [sys.executable, "-B", "-c", f"{before}\n{RUN}"]
        done = subprocess.run(command, env=environment, cwd=self.root, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        result, hits = map(int, done.stdout.split())
        return result, bool(hits)

    def files(self):
        return [*self.root.rglob("*.bin"), *self.root.rglob(".unfinished-*")]


@pytest.fixture
def installed(tmp_path):
    return Installation(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [("WIDTH = 16", "WIDTH = 26", 27), ("0x7FFFFFFFF)) | 1", "0x7FFFFFFFF)) & 0", 16)],
    ids=["a constant", "a function"],
)
def test_an_edit_to_another_file_is_noticed_even_at_the_same_size_and_time(
    installed, old, new, result
):
    assert installed.run() == COMPILED
    before = (path := installed.package / "arithmetic.py").stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [installed.run(), installed.run()] == [(result, False), (result, True)]
    assert len(installed.files()) == 1


def test_a_process_that_is_upgraded_under_leaves_the_cache_alone(installed):
    upgrade = (
        "import pathlib, covert_logits.compiled\n"
        "path = pathlib.Path('covert_logits/probe.py')\n"
        "path.write_text(path.read_text().replace('& 1)', '& 0)'))"
    )
    assert installed.run() == COMPILED
    assert installed.run(upgrade) == (16, False)
    (installed.package / "probe.py").write_text(PROBE)
    assert installed.run() == LOADED


def test_a_damaged_file_is_replaced(installed):
    installed.run()
    (file,) = installed.files()
    data = file.read_bytes()
    inside_code = data.index(b"probe") + 200
    flipped = data[:inside_code] + bytes([data[inside_code] ^ 1]) + data[inside_code + 1 :]
    for damaged in (b"", data[: len(data) // 2], flipped):
        file.write_bytes(damaged)
        assert installed.run() == COMPILED
    assert installed.run() == LOADED


def test_a_failed_write_leaves_nothing(installed):
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert installed.run(full_disk) == COMPILED
    assert installed.files() == []


def test_the_home_folder_is_next_and_then_no_cache_at_all(installed):
    # A file in a folder's place stops root too.
    (blocked := installed.package / "__pycache__").touch()
    assert [installed.run(), installed.run()] == [COMPILED, LOADED]
    assert installed.files()[0].is_relative_to(installed.home)
    nowhere = dict.fromkeys(("HOME", "TMPDIR", "NUMBA_CACHE_DIR"), str(blocked))
    assert installed.run(**nowhere) == COMPILED
    assert len(installed.files()) == 1


def test_the_folder_that_numba_is_told_to_use_comes_first(installed):
    assert installed.run("import os; os.umask(0)", NUMBA_CACHE_DIR="chosen") == COMPILED
    assert installed.files()[0].is_relative_to(installed.root / "chosen")
    assert installed.run(NUMBA_CACHE_DIR="chosen") == LOADED


EXPOSURES = {
    "file open to all": lambda file: file.chmod(0o646),
    "folder open to a group": lambda file: file.parent.chmod(0o775),
    "another's file": lambda file: os.chown(file, 12345, -1),
    "another's folder": lambda file: os.chown(file.parent, 12345, -1),
}


@pytest.mark.parametrize("exposure", EXPOSURES)
def test_what_other_users_can_write_is_not_loaded(installed, exposure):
    if "another" in exposure and os.geteuid():
        pytest.skip("only root can give a file away")
    installed.run()
    EXPOSURES[exposure](*installed.files())
    assert [installed.run(), installed.run()] == [COMPILED, LOADED]
