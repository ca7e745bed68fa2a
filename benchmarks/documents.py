"""Spans inside long documents, and false alarms."""

from itertools import pairwise

import numpy as np

from covert_logits import Detector

from .grid import headline
from .report import mean, share, table
from .setup import reseeded

SPAN, DOCUMENT = 120, 5000


def human_ids(run, key):
    return key.vocabulary.encode("\n\n".join(run.human_texts)).tolist()


def hidden_in_human_text(run, made, count):
    """Documents with `count` marked passages each, and the passages' (start, end, payload)."""
    human, rng, passages = human_ids(run, made.key), np.random.default_rng(count), made.texts(SPAN)
    for row in range(len(passages)):
        cuts = rng.integers(len(human) - DOCUMENT) + np.sort(
            [0, *rng.integers(DOCUMENT, size=count), DOCUMENT]
        )
        parts = [made.key.vocabulary.decode(human[a:b]) for a, b in pairwise(cuts)]
        text, truth = parts[0], []
        for offset, part in enumerate(parts[1:]):
            chosen = (row + offset) % len(passages)
            truth.append((len(text), len(text) + len(passages[chosen]), made.payloads[chosen]))
            text += passages[chosen] + part
        yield text, truth


def spans(run):
    made, rows = headline(run, "base"), []
    for count in (1, 2):
        whole, overlaps, strays, detector = [], [], 0, Detector(made.key)
        for text, truth in hidden_in_human_text(run, made, count):
            found = detector.detect(text).spans
            payloads = {span.payload for span in found}
            whole.append(payloads >= {payload for *_, payload in truth})
            strays += len(payloads - {payload for *_, payload in truth})
            for start, end, payload in truth:
                if own := {i for s in found if s.payload == payload for i in range(s.start, s.end)}:
                    true = set(range(start, end))
                    overlaps.append(100 * len(own & true) / len(own | true))
        rows.append([count, made.count, share(whole), mean(overlaps, 1, "%"), strays])
    return table(["Passages", "Documents", "All recovered", "Overlap", "Other payloads"], rows)


def false_alarms(run):
    key = headline(run, "base").key
    human, rng, p_values = np.array(human_ids(run, key)), np.random.default_rng(0), []
    for seed in range(run.count(1000, 10)):
        detector = Detector(reseeded(key, seed))
        for start, length in rng.integers([0, 50], [len(human) - 250, 250], (100, 2)):
            p_values.append(detector.detect(human[start : start + length]).p_value)
    rows = [
        [f"{alpha:g}", f"{alpha * len(p_values):,.0f}", f"{(np.array(p_values) <= alpha).sum():,}"]
        for alpha in (0.1, 0.01, 0.001)
    ]
    return table(["alpha", f"Allowed in {len(p_values):,}", "Seen"], rows)


def measure(run):
    return {"spans": spans(run), "false alarms": false_alarms(run)}
