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
    """Replays answers to different prompts together, beforehand."""

    def prepare(self, key, answers, prompts):
        passages = [
            Passage(
                self.opening(prompt and as_messages(prompt)), key.vocabulary.encode(text).tolist()
            )
            for text, prompt in zip(answers, prompts, strict=True)
        ]
        found = super().trees(passages, key, **STATED)
        self._ready = dict(zip(map(repr, passages), found, strict=True))

    def trees(self, passages, *settings):
        replay = super().trees
        return [self._ready.get(repr(one)) or replay([one], *settings)[0] for one in passages]


class Reader(Detector):
    """Has the model, and for evidence too, a prompt or none."""

    prompt = None

    def weight_sources(self, _=None):
        return super().weight_sources(self.prompt)


def read(made, rows):
    """[texts, untold and perhaps told, 2]: the evidence, and whether the payload is recovered."""
    is_drafted = isinstance(made, Drafted)
    assists = [PrefixAssist(LARGER if is_drafted else SMALL, **STATED)]
    if made.lookahead and not is_drafted:
        lookahead = lookahead_for(made.run, SETTING, made.lookahead)
        assists.append(BatchedAssist(SMALL, lookahead=lookahead, **STATED))
        assists[1].prepare(made.key, *list(zip(*rows, strict=True))[:2])
    readers, found = [Reader(made.key, alpha=ALPHA, assist=assist) for assist in assists], []
    for text, Reader.prompt, mark in rows:
        found.append([
            (evidence_for(reader, text, mark), reader.detect(text).payload == mark.payload)
            for reader in readers
        ])  # fmt: skip
        PrefixAssist.known.clear()  # kept among the freed logits, they would pin gigabytes
    return found


@cache
def readings(made, prompted):
    prompts = made.run.prompts(made.setting, made.count) if prompted else [None] * made.count
    rows, found = list(zip(made.texts(), prompts, made.marks, strict=True)), []
    for first in range(0, len(rows), BATCH):
        part = rows[first : first + BATCH]
        name = hashlib.sha256(repr([row[:2] for row in part]).encode()).hexdigest()[:16]
        found += cached(f"assisted/{name}", partial(read, made, part))
    return np.array(found)


def row(made, plain, prompted):
    own, cells = readings(made, prompted), []
    for told in range(own.shape[1]):
        bits = {id(made): own[:, told, 0], id(plain): readings(plain, prompted)[:, 0, 0]}
        against = f"{own[:, 0, 0].mean() / made.length:.3f} bits a token"
        if made is not plain:
            against = gain(made, plain, lambda one, bits=bits: bits[id(one)])
        cells += [against, share(own[:, told, 1])]
    name = made.lookahead or ("none, 360M" if isinstance(made, Drafted) else "none")
    return [name, made.count, ("no", "yes")[prompted], *cells, "", ""][:7]


def measure(run):
    names = [*(["heads"] if run.heads(SETTING) else []), "depth 1", "depth 3"]
    groups = [
        [texts(run, None), *(texts(run, name, COUNT) for name in names)],
        [Drafted(run, None), Drafted(run, "drafts")],
    ]
    rows = [row(made, own[0], told) for told in (False, True) for own in groups for made in own]
    header = "Lookahead", "Texts", "Prompt", "Evidence", "Recovered"
    return {"assisted": table([*header, "Told: evidence", "Told: recovered"], rows)}
