"""Whether a text is marked at all, beside the zero-bit watermarks."""

from covert_logits import Detector

from .grid import cell, headline
from .report import share, table
from .zero_bit import ZERO_BIT

LENGTH, TEXTS = 200, 40
KEYS = {
    "ours, 32 bits": {},
    "ours, 32 bits and 2,048 presence bits": {"presence_bits": 2048},
    "ours, no payload": {"bits": 0},
    "ours, no payload or nonce": {"bits": 0, "nonce_bits": 0},
}


def measure(run):
    rows = []
    for name, options in (KEYS | {name: {"scheme": name} for name in ZERO_BIT}).items():
        rows.append([name])
        for setting in ("base", "chat", "low"):
            made = (
                cell(run, setting, TEXTS, LENGTH, **options) if options else headline(run, setting)
            )
            texts = made.texts(LENGTH)[:TEXTS]
            if made.scheme == "ours":
                p_values = [found.p_value for found in map(Detector(made.key).detect, texts)]
            else:
                p_values = [p for _, p in map(made.reader(), texts)]
            rows[-1].append(share([p <= 1e-6 for p in p_values]))
    return {"presence": table(["Found at 1e-6", "base", "chat", "low"], rows)}
