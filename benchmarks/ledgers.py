"""Reading with a large ledger: the index step, then the time for each text."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from covert_logits import Detector
from covert_logits.examine.issued import IssuedNumbers
from covert_logits.serving.ledger import Entry, Ledger
from covert_logits.serving.row_filter import RowFilter

from .grid import cell
from .report import interval, resample, table
from .timing import command, side_by_side

FILL = """WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?)
INSERT INTO responses (key_id, payload, request_id, time, model, caller)
SELECT ?, 1000000000 + i, 'chatcmpl-' || hex(randomblob(16)),
    strftime('%Y-%m-%dT%H:%M:%f+00:00', 1767225600 + i, 'unixepoch'), 'model', 'team-' || (i % 1000)
FROM n"""


def ledger_of(path, key, count, payloads):
    """A real ledger of `count` rows, a second apart, which ends with `payloads`."""
    with Ledger(path, writable=True) as ledger:
        with ledger.database.transaction():
            ledger.database.query(FILL, count - len(payloads), key.key_id)
        ledger.record(key.key_id, range(1), [Entry("id", "model", "team-0", p) for p in payloads])
    return Ledger(path)


def timed(call):
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def measure(run):
    made, rows = cell(run, "low", 160, 400, key_kind="server", may_end=True), []
    texts = made.texts()[:20]
    for count in (run.count(10**6, 10**4), run.count(10**7, 2 * 10**5)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            ledger = ledger_of(folder / "ledger", made.key, count, made.payloads)
            issued, first = timed(partial(IssuedNumbers, [ledger], [made.key]))
            _, narrowed = timed(
                partial(IssuedNumbers, [ledger], [made.key], RowFilter.of(caller="team-0"))
            )
            detector = Detector(made.key, issued=issued.shortlists)
            each = side_by_side([partial(detector.detect, text) for text in texts], 3).mean(0)
            made.key.save(folder / "key.json")
            (folder / "text.txt").write_text(texts[0])
            line = (
                "detect",
                "--key",
                folder / "key.json",
                "--ledger",
                ledger.path,
                folder / "text.txt",
            )
            seconds, memory = np.median([command(*line) for _ in range(run.count(5, 1))], axis=0)
            cells = f"{first:.1f}", interval(resample(np.mean, 1000 * each), 1), f"{seconds:.2f}"
            rows.append([f"{count:,}", *cells, f"{memory:.0f}", f"{narrowed:.1f}"])
    header = (
        "Rows",
        "Index step, s",
        "A text, ms",
        "`detect`, whole process, s",
        "Its MiB",
        "`--caller` adds, s",
    )
    return {"ledgers": table(header, rows)}
