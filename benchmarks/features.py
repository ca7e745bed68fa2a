"""`detect` with each option and kind of file, whole process, on a small input and a large one."""

import csv
import json
import random
import tempfile
import zipfile
from email.message import EmailMessage
from html import escape
from itertools import islice
from pathlib import Path

from covert_logits import Key
from tests.support import DATA, reseeded, write_signing_key

from .ledgers import ledger_of
from .release import copies_of
from .report import table
from .stand_in import stand_in
from .timing import command

KEY_FILE = DATA / "public-test-key-v2.json"
LARGE_TEXTS, ASSISTED_TEXTS, LEDGER_ROWS = 200, 10, 100_000


def write_inputs(folder, texts):
    folder.mkdir()
    (folder / "all.txt").write_text(whole := "\n\n".join(texts))
    (folder / "page.html").write_text("".join(f"<p>{escape(text)}</p>" for text in texts))
    (mail := EmailMessage()).set_content(whole)
    (folder / "mail.eml").write_bytes(b"From: a@example.org\n" + bytes(mail))
    with zipfile.ZipFile(folder / "each.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number, text in enumerate(texts):
            archive.writestr(f"{number}.txt", text)
    for name, rows in (("rows", texts), ("few", texts[-ASSISTED_TEXTS:])):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["text"], *([text] for text in rows)])


def cases(folder, key, payload, url):
    """By name: an input file, and options."""
    (ring := folder / "ring").mkdir()
    for seed in range(3):
        reseeded(key, seed).save(ring / f"{seed}.json")
    others = random.Random(0).sample(range(2**32), 10_000)
    (folder / "candidates").write_text("\n".join(map(str, [payload, *others])))
    ledger = ledger_of(folder / "ledger", key, LEDGER_ROWS, [payload]).path
    return {
        "Plain text": ["all.txt"],
        "An HTML page": ["page.html"],
        "An e-mail": ["mail.eml"],
        "A ZIP archive, a text in each file": ["each.zip"],
        "A CSV table, a text in each row": ["rows.csv"],
        "The table, `--json --sign`": [
            "rows.csv",
            "--json",
            "--sign",
            write_signing_key(folder)[0],
        ],
        "The table, `--html`": ["rows.csv", "--html", folder / "report.html"],
        "The table, `--pool`": ["rows.csv", "--pool"],
        "The table, four keys": ["rows.csv", "--key", ring],
        "The table, 10,000 `--candidates`": ["rows.csv", "--candidates", folder / "candidates"],
        f"The table, a `--ledger` of {LEDGER_ROWS:,} rows": ["rows.csv", "--ledger", ledger],
        f"Up to {ASSISTED_TEXTS} rows, `--assist URL`": ["few.csv", "--assist", url],
    }


def measure(run):
    key, (marked, *_) = Key.load(KEY_FILE), json.loads((DATA / "texts-v2.json").read_text())
    human = (text for own in copies_of(run.human_texts) for text in own)
    large = [marked["text"], *islice(human, run.count(LARGE_TEXTS, 20) - 1)]
    with tempfile.TemporaryDirectory() as name, stand_in(key.vocabulary) as url:
        folder, rows = Path(name), []
        write_inputs(folder / "small", large[:1])
        write_inputs(folder / "large", large)
        command("compile")
        for case, (file, *options) in cases(folder, key, marked["payload"], url).items():
            lines = (
                ("detect", folder / size / file, "--key", KEY_FILE) for size in ("small", "large")
            )
            rows.append(
                [case, *(f"{command(*line, *options, codes=[0, 1, 3])[0]:.1f}" for line in lines)]
            )
    header = (
        "Input and options",
        "One text, s",
        f"{len(large)} texts, {sum(map(len, large)):,} characters, s",
    )
    return {"features": table(header, rows)}
