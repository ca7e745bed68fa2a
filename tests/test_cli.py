import hashlib
import json
import subprocess
import sys
from html.parser import HTMLParser

import jsonschema
import pytest

from covert_logits import Key
from covert_logits.serving.ledger import Entry, Ledger

from .support import (
    DATA,
    GPT2,
    KEY_FILE,
    MARKED,
    SCHEMA,
    SMOL,
    UNMARKED,
    marked_ids,
    seeded_key,
    write_signing_key,
)

PAYLOAD, TEXT = MARKED[0]


@pytest.fixture
def marked(tmp_path):
    (path := tmp_path / "marked.txt").write_text(TEXT)
    return path


def test_detect_reads_standard_input_in_a_new_process():
    command = [sys.executable, "-m", "covert_logits", "detect", "--key", KEY_FILE]
    done = subprocess.run(command, input=TEXT, capture_output=True, text=True, check=True)
    assert "payload 12648430 (0xc0ffee)" in done.stdout
    assert "doesn't vouch" in done.stdout


def test_exit_codes(cli, marked, tmp_path):
    (plain := tmp_path / "plain.txt").write_text(UNMARKED[0])
    files = [[marked], [marked, plain], [plain], [marked, tmp_path / "missing"]]
    assert [cli("detect", "--key", KEY_FILE, *names)[0] for names in files] == [0, 0, 1, 2]
    (key := seeded_key(presence_bits=512)).save(tmp_path / "key.json")
    (weak := tmp_path / "weak.jsonl").write_text(json.dumps(marked_ids(key, 1, 45)))
    assert cli("detect", "--key", tmp_path / "key.json", weak)[0] == 3


def test_the_stated_bound_counts_every_input(cli, marked):
    assert "at most 1 text in a million." in cli("detect", "--key", KEY_FILE, marked)[1]
    output = cli("detect", "--key", KEY_FILE, *[marked] * 3)[1]
    assert "among the 3 checked is at most 1 in 333,333." in output


def test_keygen_for_a_server(cli, tmp_path):
    assert cli("keygen", GPT2, "--for-server", "--out", tmp_path / "key.json")[0] == 0
    key = Key.load(tmp_path / "key.json")
    assert (key.unique_payloads, key.nonce_bits, key.context_widths[0]) == (True, 0, 1)
    assert (
        "no nonce"
        in cli("keygen", GPT2, "--for-server", "--nonce-bits", 8, "-o", tmp_path / "k")[2]
    )


def test_json_records_follow_the_schema(records, key, marked, tmp_path):
    found, failed = records(marked, tmp_path / "missing")
    (withheld,) = records(marked, "--verdict-only")
    for record in (found, failed, withheld):
        jsonschema.validate(record, SCHEMA | {"additionalProperties": False})
    assert (found["payload"], found["key_id"]) == (PAYLOAD, key.key_id)
    assert found["content_sha256"] == hashlib.sha256(TEXT.encode()).hexdigest()
    assert withheld["payload"] == PAYLOAD
    assert not {"p_value", "evidence_bits", "spans"} & set(withheld)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no text"),
        (b" \r\n", "no text"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (None, "MiB"),
    ],
)
def test_bad_input_gets_one_line(cli, tmp_path, content, message):
    with (path := tmp_path / "input").open("wb") as file:
        file.truncate(101 << 20) if content is None else file.write(content)
    code, output, error = cli("detect", "--key", KEY_FILE, path)
    assert (code, output, error.count("\n")) == (2, "", 1)
    assert message in error


def test_a_damaged_key_gets_one_line(cli, marked, tmp_path):
    (tmp_path / "key.json").write_bytes(KEY_FILE.read_bytes()[:-100])
    code, _, error = cli("detect", "--key", tmp_path / "key.json", marked)
    assert (code, error.count("\n")) == (2, 1)
    assert "damaged" in error


def test_keygen_generate_detect(cli, tmp_path):
    path = tmp_path / "key.json"
    code, output, _ = cli("keygen", GPT2, "--out", path, "--payload-bits", 16)
    assert code == 0
    assert Key.load(path).key_id in output
    assert json.loads(path.read_text())["secret"] not in output
    assert cli("keygen", GPT2, "--out", path)[0] == 2
    assert "doesn't fit" in cli("generate", "--key", path, "--payload", 65536, "Hi")[2]
    options = "--payload", "0xBEEF", "--max-new-tokens", 130, "--seed", 1
    code, text, receipt = cli("generate", "--key", KEY_FILE, *options, "Write a long, odd story.")
    assert (code, "will decode" in receipt) == (0, True)
    (tmp_path / "answer.txt").write_text(text)
    assert "0xbeef" in cli("detect", "--key", path, "--key", KEY_FILE, tmp_path / "answer.txt")[1]


def test_a_stated_lookahead_is_replayed_and_recorded(cli, tmp_path):
    (text := tmp_path / "answer.txt").write_text("Nothing explains this short text.")
    line = "detect", text, "--key", KEY_FILE, "--assist", SMOL
    code, output, _ = cli(*line, "--depth", 1, "--json")
    assert (code, json.loads(output)["search"]["assistant"]["lookahead"]) == (1, "depth 1")
    code, _, said = cli(*line, "--heads", DATA / "heads-v2.safetensors")
    assert (code, "can't be replayed" in said) == (2, True)


def test_plan_prints_a_table_and_draws_a_plot(cli, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("Tell a story.\r\n\r\nDescribe a city.\r\n")
    options = "--prompts", prompts, "--samples", 8, "--length", 24, "--plot", tmp_path / "plan.png"
    code, output, _ = cli("plan", "--model", SMOL, *options)
    row = next(line for line in output.splitlines() if line.startswith("no lookahead"))
    half, most, nearly_all = (int(cell.strip(">*")) for cell in row.split()[-3:])
    assert code == 0
    assert 30 < half < most <= nearly_all
    assert "lookahead, depth 1" in output
    assisted = next(line for line in output.splitlines() if "no lookahead, with the model" in line)
    assert int(assisted.split()[-3].strip("*")) < half
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


def test_submitted_text_stays_text_in_the_page_and_the_terminal(cli, tmp_path):
    text = f"<script>alert(1)</script>\x1b[2J{TEXT}</div><img src=x> &amp;"
    (path := tmp_path / "<b>.txt").write_text(text)
    _, output, _ = cli("detect", "--key", KEY_FILE, path, "--html", tmp_path / "page.html")
    tags, shown, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), shown.append
    parser.feed((tmp_path / "page.html").read_text())
    assert "mark" in tags
    assert not {"script", "img", "link"} & tags
    assert text in "".join(shown)
    assert str(path) in shown
    assert "\x1b" not in output
    assert "not a report" in cli("detect", "--key", KEY_FILE, path, "--html", path)[2]


def test_signed_records_verify_until_they_are_changed(cli, records, marked, tmp_path):
    (private, public), report = write_signing_key(tmp_path), tmp_path / "r.json"
    (record,) = records(marked, "--sign", private)
    versions = {
        json.dumps(record, indent=2) * 2: 0,
        json.dumps(record | {"payload": 1}): 1,
        json.dumps(record | {"signature": None}): 1,
        '{"payload": 1, ' + json.dumps(record)[1:]: 2,
    }
    for text, code in versions.items():
        report.write_text(text)
        assert cli("verify", report, "--public-key", public)[0] == code


def test_candidates_and_ledger_rows(cli, records, key, marked, tmp_path):
    ledger = Ledger(tmp_path / "ledger", writable=True)
    ledger.record(key.key_id, range(1), [Entry("req-1", "model", "ann\nforged", PAYLOAD)])
    (listed := tmp_path / "payloads.txt").write_text(
        "Payload\r\n5.0\r\n1.2e+01\r\n\r\n0XC0FFEE\r\n", "utf-8-sig"
    )
    (found,) = records(marked, "--candidates", listed, "--ledger", ledger.path)
    assert [row["request_id"] for row in found["ledger"]] == ["req-1"]
    digest = hashlib.sha256(b"[5,12,12648430]").hexdigest()
    assert found["search"]["candidates"] == {"count": 3, "sha256": digest}
    assert (
        r'caller "ann\nforged"'
        in cli("detect", "--key", KEY_FILE, marked, "--ledger", ledger.path)[1]
    )
    for ambiguous in ("1,234", "1.234", "1.26e+07", "-1"):
        listed.write_text(ambiguous)
        assert "line 1" in cli("detect", "--key", KEY_FILE, marked, "--candidates", listed)[2]


def test_pooling_takes_its_candidates_from_the_ledger(records, key, tmp_path):
    ledger = Ledger(tmp_path / "ledger", writable=True)
    callers = [Entry("r", "m", name, mode="caller") for name in "abc"]
    payload = ledger.record(key.key_id, range(500, 503), callers)[1].payload
    rows = (json.dumps(marked_ids(key, payload, 16, seed)) for seed in range(12))
    (replies := tmp_path / "replies.jsonl").write_text("\n".join(rows))
    (found,) = records(replies, "--pool", "--ledger", ledger.path)
    assert found["ledger"][0]["caller"] == "b"


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        (["--assist", "localhost:8000"], "http://localhost:8000"),
        (["--prompt", "Why?"], "--assist"),
        (["--temperature", "0.7"], "add --assist"),
        (["--depth", "1"], "local model"),
        (["--assist", GPT2, "--depth", "1", "--heads", "heads.safetensors"], "not both"),
        (["--assist", "http://localhost:1", "--heads", "heads.safetensors"], "local model"),
        (["--assist", GPT2, "--budget", "0.5"], "--depth or --heads"),
        (["--assist", GPT2, "--prompt", __file__], "--prompt-file"),
        (["--assist", GPT2, "--prompt", '[{"role": "user"'], "isn't JSON"),
        (["--assist", GPT2, "--top-p", "0"], "top_p"),
        (["--caller", json.loads(KEY_FILE.read_text())["secret"]], "by their files alone"),
    ],
)
def test_mistaken_options_name_their_fix(cli, marked, options, fix):
    code, output, error = cli("detect", "--key", KEY_FILE, marked, *options)
    assert (code, output, error.count("\n")) == (2, "", 1)
    assert fix in error
