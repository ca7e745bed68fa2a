"""What a reader with the model gets from text made with lookahead, against plain text."""

import hashlib
from functools import cache, partial

import numpy as np

from covert_logits import Detector
from covert_logits.detection.assistance.protocol import Passage, as_messages
from covert_logits.detection.receipts import evidence_for

from .cache import cached
from .curves import PrefixAssist
from .drafts import Drafted
from .lookahead import SETTING, gain, texts
from .report import share, table
from .setup import LARGER, SETTINGS, SMALL
from .texts import lookahead_for

COUNT, BATCH = 200, 25
ALPHA = 1e-3  # texts this short seldom decode at the default
SAMPLING = SETTINGS[SETTING][1]
STATED = {"temperature": SAMPLING.temperature, "top_p": SAMPLING.top_p}


class BatchedAssist(PrefixAssist):
    """Replays each passage once, and answers to different prompts together."""

    def __init__(self, lookahead):
        super().__init__(SMALL, lookahead=lookahead, **STATED)
        self._ready = {}

    def prepare(self, key, rows):
        for openings in (
            [None] * len(rows),
            [prompt and as_messages(prompt) for _, prompt, _ in rows],
        ):
            ids = (key.vocabulary.encode(text).tolist() for text, *_ in rows)
            self.trees(list(map(Passage, map(self.opening, openings), ids)), key, *STATED.values())

    def trees(self, passages, *settings):
        new = [one for one in passages if repr(one) not in self._ready]
        self._ready.update(zip(map(repr, new), super().trees(new, *settings), strict=True))
        return [self._ready[repr(one)] for one in passages]


class Reader(Detector):
    """Has the model, and for evidence too, a prompt or none."""

    prompt = None

    def weight_sources(self, _=None):
        return super().weight_sources(self.prompt)


def read(made, rows, replaying):
    """[texts, untold and perhaps told, 2]: the evidence, and whether the payload is recovered."""
    assists = [PrefixAssist(LARGER if isinstance(made, Drafted) else SMALL, **STATED)]
    if replaying:
        replaying.prepare(made.key, rows)
        assists.append(replaying)
    readers, found = [Reader(made.key, alpha=ALPHA, assist=assist) for assist in assists], []
    for text, Reader.prompt, mark in rows:
        found.append([
            (evidence_for(reader, text, mark), reader.detect(text).payload == mark.payload)
            for reader in readers
        ])  # fmt: skip
        PrefixAssist.known.clear()  # kept among the freed logits, they would pin gigabytes
    return found


@cache
def readings(made):
    """Without the prompt, and with it."""
    prompts, found = made.run.prompts(made.setting, made.count), ([], [])
    rows = list(zip(made.texts(), prompts, made.marks, strict=True))
    for first in range(0, len(rows), BATCH):
        replaying, part = None, rows[first : first + BATCH]
        if made.lookahead and not isinstance(made, Drafted):
            replaying = BatchedAssist(lookahead_for(made.run, SETTING, made.lookahead))
        for prompted, own in enumerate(([(text, None, mark) for text, _, mark in part], part)):
            name = hashlib.sha256(repr([row[:2] for row in own]).encode()).hexdigest()[:16]
            found[prompted].extend(cached(f"assisted/{name}", partial(read, made, own, replaying)))
    return np.array(found)


def row(made, plain, prompted):
    own, cells = readings(made)[int(prompted)], []
    for told in range(own.shape[1]):
        bits = {id(made): own[:, told, 0], id(plain): readings(plain)[int(prompted), :, 0, 0]}
        against = f"{own[:, 0, 0].mean() / made.length:.3f} bits a token"
        if made is not plain:
            against = gain(made, plain, lambda one, bits=bits: bits[id(one)])
        cells += [against, share(own[:, told, 1])]
    name = made.lookahead or ("none, 360M" if isinstance(made, Drafted) else "none")
    return [name, made.count, ("no", "yes")[prompted], *cells, "", ""][:7]


def measure(run):
    names = [None, *(["heads"] if run.heads(SETTING) else []), "depth 1", "depth 3"]
    groups = [
        [texts(run, name, COUNT) for name in names],
        [Drafted(run, None), Drafted(run, "drafts")],
    ]
    rows = [row(made, own[0], told) for told in (False, True) for own in groups for made in own]
    header = "Lookahead", "Texts", "Prompt", "Evidence", "Recovered"
    return {"assisted": table([*header, "Told: evidence", "Told: recovered"], rows)}
