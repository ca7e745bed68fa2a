"""Exit code 1 means "nothing found", so no failure may end with it, and none may show a key."""

import json
import os
import signal
import stat
import subprocess
import sys
import time
import traceback
from pathlib import Path

import pytest

from covert_logits import Key, KeyFileError
from covert_logits.examine.search import Search

from .support import FROZEN, KEY_FILE, MARKED, write_signing_key

KEY_TEXT = KEY_FILE.read_text()
FIELDS = json.loads(KEY_TEXT)
SECRET = FIELDS["secret"]


@pytest.mark.parametrize(
    "error", [RuntimeError("two\nlines"), MemoryError(), GeneratorExit(KEY_TEXT)]
)
def test_anything_unforeseen_is_one_line_and_exit_code_2(cli, monkeypatch, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(Search, "each", fail)
    code, output, message = cli("detect", "--key", KEY_FILE, __file__)
    assert (code, output, message.count("\n")) == (2, "", 1)
    assert SECRET not in message


def test_a_broken_installation_exits_with_2():
    program = (
        "import sys; sys.modules['numba'] = None\n"
        "from covert_logits.cli.main import main; sys.exit(main(['detect', '--key', 'k']))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="It finds the workers in /proc.")
def test_a_killed_scan_worker_gives_one_line(tmp_path):
    (tmp_path / "rows.jsonl").write_text(
        "".join(json.dumps(e["text"]) + "\n" for e in FROZEN) * 400
    )
    options = "--key", KEY_FILE, "--out", (out := tmp_path / "out"), "--workers", "2"
    command = [sys.executable, "-m", "covert_logits", "scan", tmp_path / "rows.jsonl", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as scan:
        while scan.poll() is None and not (out.exists() and out.stat().st_size):
            time.sleep(0.01)
        children = Path(f"/proc/{scan.pid}/task/{scan.pid}/children").read_text().split()
        workers = [p for p in children if b"spawn_main" in Path(f"/proc/{p}/cmdline").read_bytes()]
        os.kill(int(workers[0]), signal.SIGKILL)
        message = scan.stderr.read()
    assert (scan.returncode, message.count("\n")) == (2, 1)
    assert "resume" in message


def report_of(call, argument):
    """With the locals of every frame but the caller's own."""
    with pytest.raises(KeyFileError) as caught:
        call(argument)
    inner = caught.value.__traceback__.tb_next
    report = traceback.TracebackException(KeyFileError, caught.value, inner, capture_locals=True)
    return "".join(report.format())


@pytest.mark.parametrize(
    "given",
    [KEY_TEXT, KEY_TEXT[:150], KEY_TEXT.encode(), FIELDS, SECRET, Path(KEY_TEXT)],
    ids=["text", "cut", "bytes", "fields", "secret", "path"],
)
def test_a_key_given_in_place_of_its_path_is_not_shown(given):
    report = report_of(Key.load, given)
    assert "not its content" in report
    assert SECRET[:16] not in report


@pytest.mark.parametrize(
    "change", [{"format": "x"}, {"version": 99}, {"key_id": None}, {"nonce_bits": 1}]
)
def test_a_refused_file_is_in_no_frame(tmp_path, change):
    (path := tmp_path / "key.json").write_text(json.dumps(FIELDS | change))
    assert SECRET not in report_of(Key.load, path)


def test_a_failed_save_shows_no_secret(key):
    report = report_of(key.save, KEY_FILE)
    assert SECRET not in report
    assert repr(bytes.fromhex(SECRET)) not in report


def test_a_key_on_the_command_line_is_not_echoed(cli, capsys):
    assert SECRET not in "".join(cli("detect", "--key", KEY_TEXT[:300], __file__)[1:])
    with pytest.raises(SystemExit):
        cli("detect", "--key", KEY_FILE, "--alpha", KEY_TEXT[:300])
    assert SECRET not in capsys.readouterr().err


def test_a_report_on_the_keys_own_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("key.json").write_text(KEY_TEXT)
    Path("answer.txt").write_text(MARKED[0][1])
    private, _ = write_signing_key(tmp_path)
    Path("public.pem").unlink()
    command = "detect", "--key", "key.json", ".", "--html", "report.html"
    assert cli(*command, "--json", "--sign", private)[0] == 0
    Path("notes.txt").write_text(f"My backup: {KEY_TEXT}")
    code, *printed = cli(*command)
    shown = "".join(printed) + Path("report.html").read_text()
    assert (code, printed[1].count("holds a secret key")) == (2, 2)
    assert SECRET not in shown
    assert private.read_text().splitlines()[1] not in shown
    assert stat.S_IMODE(Path("report.html").stat().st_mode) == 0o600
