"""The tokens file, and what `serve` refuses to start with."""

import socket
import subprocess
import sys

import pytest

from covert_logits import InputError
from covert_logits.web.tokens import Tokens

from .support import KEY_FILE, ROOT

FIRST, SECOND = "3f9a1c07d2b84e65a0c1", "Zk4#q-Lw_8/tY+2xVb0="


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_tokens_file_is_read_as_editors_save_it(tmp_path, encoding):
    lines = [
        f"team blue\tInvestigator\t{FIRST}  # until May",
        "",
        "# café",
        f" desk CHECKER {SECOND}",
    ]
    (path := tmp_path / "tokens").write_bytes("\r\n".join(lines).encode(encoding))
    tokens = Tokens.read(path)
    assert tokens.user_of(FIRST) == ("team blue", "investigator")
    assert tokens.user_of(SECOND) == ("desk", "checker")
    for wrong in ("", FIRST[:-1], FIRST + "0", FIRST.upper(), "é"):
        assert tokens.user_of(wrong) is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"desk {SECOND}", "NAME ROLE TOKEN"),
        (f"desk admin {SECOND}", "investigator or checker"),
        (f"desk {SECOND} checker", "investigator or checker"),
        (f"{SECOND} checker desk", "easy to guess"),
        (f"desk checker {'ab' * 20}", "easy to guess"),
        (f'desk checker "{SECOND}"', "without quotes"),
        (f"desk checker {SECOND}é", "ASCII"),
        (f"desk checker {FIRST}", "this token"),
        (f"Team-Blue checker {SECOND}", "this name"),
        (f"{SECOND} checker {SECOND}", "holds a token"),
    ],
)
def test_a_bad_line_is_named_and_not_quoted(tmp_path, line, message):
    (path := tmp_path / "tokens").write_text(f"team-blue investigator {FIRST}\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{message}") as raised:
        Tokens.read(path)
    assert FIRST not in str(raised.value)
    assert SECOND not in str(raised.value)


def test_bad_settings_stop_the_start(cli, tmp_path):
    (empty := tmp_path / "empty").write_text("# nobody yet\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, message in [
            (["--host", "0.0.0.0"], "needs --tokens"),
            (["--tokens", empty], "has no tokens"),
            (["--tokens", KEY_FILE], "line 1"),
            (["--audit-log", empty], "not an audit log"),
            (["--audit-log", tmp_path / "missing" / "log"], "Can't write the audit log"),
            (["--port", taken.getsockname()[1]], "Choose another"),
            (["--port", 70000], "0 to 65535"),
        ]:
            code, output, error = cli("serve", "--key", KEY_FILE, "--port", 0, *options)
            assert (code, output) == (2, "")
            assert message in error


def test_without_its_extra_the_command_names_it():
    program = (
        "import sys; sys.modules['fastapi'] = None; from covert_logits.cli.main import main; "
        "sys.exit(main(['serve', '--key', 'key.json']))"
    )
    run = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 2
    assert "`serve` extra" in run.stderr
