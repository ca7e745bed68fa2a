"""What a reader with the model gets from text made with lookahead, against plain text."""

from functools import cache

import numpy as np

from covert_logits import Detector
from covert_logits.detection.receipts import evidence_for

from .curves import PrefixAssist
from .grid import cell
from .lookahead import LENGTH, gain
from .report import share, table
from .setup import SMALL

TEXTS = {None: 400, "heads": 400, "depth 1": 200, "depth 3": 200}
ALPHA = 1e-3  # texts this short seldom decode at the default


class Reader(Detector):
    """Has the model, and for evidence too, a prompt or none."""

    def __init__(self, key):
        super().__init__(key, alpha=ALPHA, assist=PrefixAssist(SMALL))
        self.prompt = None

    def weight_sources(self, _=None):
        return super().weight_sources(self.prompt)


@cache
def readings(made, prompted):
    """For each text, its evidence and whether its payload is recovered."""
    reader, rows = Reader(made.key), []
    prompts = made.run.prompts(made.setting, made.count)
    for text, mark, prompt in zip(made.texts(), made.marks, prompts, strict=True):
        reader.prompt = prompt if prompted else None
        rows.append((evidence_for(reader, text, mark), reader.detect(text).payload == mark.payload))
        PrefixAssist.known.clear()  # kept among the freed logits, they would pin gigabytes
    return np.array(rows).T


def columns(made, plain, prompted):
    bits, recovered = readings(made, prompted)
    against = "" if made is plain else gain(made, plain, lambda one: readings(one, prompted)[0])
    return f"{bits.mean() / made.length:.3f}", against, share(recovered)


def comparison(run):
    names = [name for name in TEXTS if name != "heads" or run.heads("low")]
    plain, *_ = cells = [cell(run, "low", TEXTS[name], LENGTH, lookahead=name) for name in names]
    rows = [
        [made.lookahead or "none", made.count, ("no", "yes")[told], *columns(made, plain, told)]
        for told in (False, True)
        for made in cells
    ]
    header = "Lookahead", "Texts", "Prompt", "Evidence a token", "Against none", "Recovered"
    return table(header, rows)
