"""What a report says, on the page and in the terminal."""

import base64
import hashlib
import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser as Html

from covert_logits.examine import inputs, scan
from covert_logits.examine.examiner import Examiner
from covert_logits.examine.inputs import Item
from covert_logits.reports import phrases, terminal
from covert_logits.reports.page import body, opening_sentence, page
from covert_logits.reports.record import Finding
from covert_logits.reports.summary import Summary

from .support import KEY_FILE, MARKED, SCHEMA, UNMARKED, marked_ids, seeded_key

PAYLOAD, TEXT = MARKED[0]
TIME = "2027-01-02T14:03:59.123+00:00"
SURE = "; this check makes a wrong match for at most 1 text in a million."
SKIPPED = "Page 2 has no text."


def bare(verdict="recovered", **fields):
    """No more than a checker gets."""
    always = {"content_sha256": "a" * 64, "time": TIME, "alpha": 1e-6, "keys_tried": ["k"]}
    return {"verdict": verdict, "source": "a.txt"} | always | fields


def row(**fields):
    response = {"request_id": "r1", "time": TIME, "model": "m", "caller": "blue"}
    return (
        {"payload": 7, "key_id": "k", "mode": "record", "evidence_bits": 246.182180}
        | response
        | fields
    )


def traced(*rows, payloads=(7,), **fields):
    named = [{"key_id": "k", "payload": one, "payload_hex": hex(one)} for one in payloads]
    return bare(payloads=named, ledger=list(rows), **fields)


def forms(record, content=""):
    """The words of the page, and of the terminal."""
    finding = Finding(record, content, ())
    return Html(body([finding])).text(), terminal.report(finding, colour=False)


def test_the_opening_says_when_by_which_model_for_whom_and_how_sure():
    assert opening_sentence(traced(row())) == (
        "Some wording in this text was first generated on 2 January 2027 at 14:03 UTC by the "
        'model "m" for the caller "blue"' + SURE
    )


@pytest.mark.parametrize(
    ("record", "said", "unsaid"),
    [
        (bare(payloads=traced()["payloads"]), "no ledger was given", "first generated"),
        (traced(), "the ledger has no row", "first generated"),
        (traced(row(key_id="other")), "the ledger has no row", "blue"),
        (traced(row(caller=None)), "for an unrecorded caller", "None"),
        (traced(row(mode=None)), "first generated on 2 January", "None"),
        (traced(row(mode="caller")), 'first generated for the caller "blue", whose', "January"),
        (traced(*[row(mode="caller")] * 20), 'for the caller "blue"', "January"),
        (traced(row(mode="fixed")), "gave to every response", "blue"),
        (traced(row(mode="request")), "which a client chose", "first generated"),
        (traced(*[row(mode="request")] * 2), "2 responses in the ledger (all for the", "January"),
        (traced(row(mode=None), row(mode=None, caller="red")), "several callers", "blue"),
        (traced(*[row(mode=None)] * 20), "at least 20 responses", "blue"),
        (traced(row(), row(payload=8, caller="red"), payloads=(7, 8)), '"red"', "more payloads"),
        (traced(row(), payloads=(7, 8, 9)), "other wording carries 2 more payloads", "no row"),
        (traced(row(), pooled_replies=12), "at least one of these 12 replies", "this text"),
        (bare(), "this record withholds", "no ledger"),
        (bare("marked", payload_bits=32), "no payload could be read", "holds no payload"),
        (bare("marked", payload_bits=0), "a key that holds no payload", "could be read"),
        (bare("not_found"), "No mark of this key was found in this text.", "wrong match"),
        (bare("not_found", unread=[SKIPPED]), "in what was read of this text", "wrong match"),
        (bare("too_short"), "too little varied wording", "No mark"),
        (bare("error", error="It is locked."), "may or may not carry a mark", "No mark"),
    ],
)
def test_the_opening_claims_no_more_than_the_record_shows(record, said, unsaid):
    sentence = opening_sentence(record)
    assert said in sentence
    assert unsaid not in sentence
    assert ". " not in sentence
    assert sentence.endswith(SURE) == (record["verdict"] in ("recovered", "marked"))
    assert all(sentence in form for form in forms(record))


@pytest.mark.parametrize(
    ("record", "cautions"),
    [
        (traced(row()), ["traces to A alone", "Who leaked", "forge", "X-Request-Id", "gateway"]),
        (traced(), ["pruned or erased, or be in another ledger"]),
        (traced(row(mode="request")), ["The client chose this payload"]),
        (traced(row(mode=None)), ["doesn't say how this payload was chosen"]),
        (traced(*[row(mode="fixed")] * 20), ["Only the latest 20 rows"]),
        (traced(row(floor="temperature=0.7", covert_id="c9")), ['"temperature=0.7"', '"c9"']),
        (traced(row(), unread=[SKIPPED]), [SKIPPED]),
        (bare("not_found"), ["That a person wrote the text"]),
    ],
)
def test_both_forms_give_the_cautions_and_no_raw_fields(record, cautions):
    for form in forms(record):
        assert [caution for caution in cautions if caution not in form] == []
        assert not re.search(r"\d\.\d{4}|evidence_bits|request_id|None", form)


@pytest.mark.parametrize(
    ("alpha", "odds"), [(1e-9, "a billion"), (3e-6, "333,333"), (0.3, "3"), (1e-320, "a trillion")]
)
def test_odds_are_never_overstated(alpha, odds):
    assert phrases.odds(alpha) == odds


@given(st.text(st.sampled_from('a "\\\n\x1b\u201d\u202e\u200b\u2028\xa0\ud800\uff02')))
def test_a_name_cannot_leave_its_quotes(name):
    shown = phrases.quoted(name)
    assert phrases.QUOTED.fullmatch(shown)
    assert shown.isprintable()
    assert "  " not in shown
    assert shown.encode("ascii")[1:-1].decode("unicode_escape") == name


def test_names_and_texts_cannot_pose_as_the_result():
    hostile = '"<script>x</script>\n  payload 9 (0x9)\x1b[2J\u202e'
    fields = dict.fromkeys(("caller", "model", "request_id", "floor", "time"), hostile)
    stretch = {"start": 0, "end": 4, "key_id": "k", "payload": 7}
    record = traced(row(**fields), source=hostile, unread=[hostile], shaded=[stretch])
    findings = [Finding(record, f"Mine\n    supported  | {hostile}\ud800", ())] * 2
    html = Html(page(findings))
    assert not html.css("script, [style], [src], link")
    assert html.css_first(".opening").css(".name")[-1].text() == phrases.quoted(hostile)
    lines = terminal.report(findings[0], colour=False).splitlines()
    assert all(line.isprintable() and not line.startswith("  payload 9") for line in lines)
    assert [line for line in lines if line.startswith("    supported")] == ["    supported  | Mine"]
    assert phrases.title("a.txt: recovered", None) == '"a.txt: recovered"'


def test_the_pages_policy_admits_its_own_styles_alone():
    html = Html(page([Finding(bare(), "", ())]))
    digest = hashlib.sha256(html.css_first("style").text().encode()).digest()
    assert html.css_first("[http-equiv]").attributes["content"] == (
        f"default-src 'none'; style-src 'sha256-{base64.b64encode(digest).decode()}'"
    )
    assert not re.search("<(html|style|body)", body([Finding(bare(), "", ())]))


def test_several_inputs_get_a_summary(cli, tmp_path):
    (tmp_path / "a.txt").write_text(TEXT)
    (tmp_path / "b.txt").write_text(UNMARKED[0])
    files = [tmp_path / name for name in ("a.txt", "b.txt", "missing")]
    output = cli("detect", "--key", KEY_FILE, *files, "--html", tmp_path / "page.html")[1]
    html = Html((tmp_path / "page.html").read_text())
    cells = [[cell.text() for cell in line.css("td")] for line in html.css(".summary tbody tr")]
    assert [line[:2] for line in cells] == [
        [str(file), verdict]
        for file, verdict in zip(files, ("recovered", "not found", "error"), strict=True)
    ]
    printed = output[output.index("Verdict ") :].splitlines()
    assert [line.split()[0] for line in printed[1:4]] == ["recovered", "not_found", "error"]
    assert cells[0][2] in printed[1]
    assert " ".join(printed[4:]) == html.css_first(".summary p").text()
    assert "Verdict " not in cli("detect", "--key", KEY_FILE, files[0])[1]


def test_a_summary_that_leaves_rows_out_says_so():
    summary = Summary(most_rows=1)
    for verdict in ("not_found", "too_short"):
        summary.add(bare(verdict))
    assert summary.sentences == [
        "2 inputs: 1 not_found, 1 too_short.",
        "The table has the first 1.",
    ]


def test_the_record_the_page_and_the_terminal_shade_the_same_stretches(key):
    parts = [key.vocabulary.decode(marked_ids(key, n, 150, n, choices=500)) for n in (5, 6)]
    finding = Examiner(key).examine(Item.of_content("two", text := ".\n\n".join(parts)))
    jsonschema.validate(finding.record, SCHEMA | {"additionalProperties": False})
    shaded = [(one["payload"], text[one["start"] : one["end"]]) for one in finding.record["shaded"]]
    assert {payload for payload, _ in shaded} == {5, 6}
    marks = Html(body([finding])).css(".text mark")
    assert [(int(mark.attributes["data-payload"]), mark.text()) for mark in marks] == shaded
    lines = re.findall(
        r"^    supported, payload \d +\| (.*)", terminal.report(finding, colour=False), re.M
    )
    assert "".join("".join(lines).split()) == "".join(
        phrases.printable("".join(t for _, t in shaded)).split()
    )
    withheld = Examiner(key, verdict_only=True).examine(Item.of_content("two", text))
    assert "shaded" not in withheld.record
    assert not Html(body([withheld])).css("mark, .legend")


def test_token_ids_under_a_key_with_no_payload():
    key = seeded_key(payload_bits=0)
    finding = Examiner(key).examine(Item.of_content("ids", marked_ids(key, 0, 80, choices=500)))
    output = terminal.report(finding, colour=False)
    assert "a key that holds no payload" in output
    assert re.search(r"Supported: tokens \d+ to \d+.* Can't tell: the rest", output)


@pytest.mark.parametrize("options", [(), ("--pool",), ("--json",)])
@pytest.mark.parametrize("text", [TEXT, UNMARKED[0]], ids=["marked", "unmarked"])
def test_unread_parts_are_said_everywhere_and_exit_with_2(
    cli, monkeypatch, tmp_path, text, options
):
    item = replace(Item.of_content("a.pdf", text), unread=(SKIPPED,))
    monkeypatch.setattr(inputs, "items", lambda *_: [item])
    report = tmp_path / "page.html"
    code, output, error = cli("detect", "--key", KEY_FILE, "a.pdf", "--html", report, *options)
    assert (code, error.count(SKIPPED)) == (2, 1)
    assert SKIPPED in Html(report.read_text()).css_first(".unread").text()
    if "--json" in options:
        assert json.loads(output)["unread"] == [SKIPPED]
    elif text == TEXT:
        assert SKIPPED in output.splitlines()[2]


def test_a_scan_with_unread_parts_exits_with_2(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    monkeypatch.setattr(scan, "scan", lambda *_, **__: Counter(recovered=3, unread=1))
    code, output, _ = cli("scan", "--key", KEY_FILE, "rows.jsonl", "--out", tmp_path / "out")
    assert code == 2
    assert output.startswith("3 rows: 3 recovered\n1 input had parts that were skipped or unsure.")


def test_only_a_page_imports_the_template_engine(tmp_path):
    (path := tmp_path / "a.txt").write_text(TEXT)
    common = ["--key", str(KEY_FILE), str(path)]
    commands = [
        ["detect", *common],
        ["detect", *common, "--json"],
        ["scan", *common, "--workers", "1", "--out", str(tmp_path / "out")],
    ]
    program = (
        "import sys; from covert_logits.cli.main import main;"
        f"print([*map(main, {commands})], 'jinja2' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.endswith("[0, 0, 0] False\n")
