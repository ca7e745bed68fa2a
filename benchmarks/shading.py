"""How often words that were put into a marked text are shaded, and how often its own are.

The rule was tuned on the texts with even numbers. This reports on the odd ones.
"""

import argparse
import re
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from covert_logits import Detector
from covert_logits.detection.shading import shaded_stretches
from covert_logits_hf import ModelAssist

from .answers import answers
from .grid import cell
from .report import interval, resample, table
from .robustness import LENGTH
from .setup import SMALL, Run

DRAWS = 5
_BETWEEN_SENTENCES = re.compile(r'(?<=[.!?])\s+(?=[A-Z"])|\n+')
_BETWEEN_WORDS = re.compile(r"(?<=\w) (?=\w)")
_WORD = re.compile(r"\w+")


def sentence_places(text):
    """The (start, end) of each sentence of at least four words."""
    gaps = list(_BETWEEN_SENTENCES.finditer(text))
    starts, ends = [0, *(g.end() for g in gaps)], [*(g.start() for g in gaps), len(text)]
    places = zip(starts, ends, strict=True)
    return [(a, b) for a, b in places if len(text[a:b].split()) >= 4 and text[b - 1] in ".!?"]


def sentences(text):
    return [text[start:end] for start, end in sentence_places(text)]


def one_of(options, rng):
    return options[rng.integers(len(options))]


class Inserter:
    """Each method gives a position in one of the texts and what to put there, or None."""

    def __init__(self, run, made, half):
        self.texts, self.rng = made.texts()[half::2], np.random.default_rng(half)
        self.payloads = made.payloads[half::2]
        self.prompts = run.prompts(made.setting, made.count)[half::2]
        self.human = [one for text in run.human_texts[half::2] for one in sentences(text)]

    def human_sentence(self, row):
        return self._sentence(row, self.human)

    def model_sentence(self, row):
        """From an answer to the same prompt, if there is one, since it shares most words."""
        others = [i for i in range(len(self.texts)) if i != row]
        others = [i for i in others if self.prompts[i] == self.prompts[row]] or others
        donor = self.texts[one_of(others, self.rng)]
        return self._sentence(row, [one for one in sentences(donor) if one not in self.texts[row]])

    def clause(self, row):
        return self._words(row, 3, 10, ", {},")

    def bare_clause(self, row):
        return self._words(row, 6, 10, " {}")

    def few_words(self, row):
        return self._words(row, 3, 5, " {}")

    def word(self, row):
        return self._words(row, 1, 1, " {}")

    def _sentence(self, row, pool):
        places = [0, *(gap.end() for gap in _BETWEEN_SENTENCES.finditer(self.texts[row]))]
        return (one_of(places, self.rng), one_of(pool, self.rng) + " ") if pool else None

    def _words(self, row, fewest, most, form):
        count, words = self.rng.integers(fewest, most + 1), []
        while len(words) < count:
            words = _WORD.findall(one_of(self.human, self.rng))
        gaps = [gap.start() for gap in _BETWEEN_WORDS.finditer(self.texts[row])]
        return (one_of(gaps, self.rng), form.format(" ".join(words[-count:]))) if gaps else None


INSERTIONS = {
    "A sentence of news": Inserter.human_sentence,
    "A sentence of another answer": Inserter.model_sentence,
    "3 to 10 words between commas": Inserter.clause,
    "6 to 10 words, no punctuation": Inserter.bare_clause,
    "3 to 5 words, no punctuation": Inserter.few_words,
    "One word": Inserter.word,
}


def trials(detector, inserter, insertion, draws):
    """For each edited text that is recovered: its number, itself, and two masks of characters."""
    for row, original in list(enumerate(inserter.texts)) * draws:
        if not (drawn := insertion(inserter, row)):
            continue
        position, added = drawn
        text = original[:position] + added + original[position:]
        # A long sentence of another answer can be certified alone, and shaded as that answer's.
        spans = [s for s in detector.detect(text).spans if s.payload == inserter.payloads[row]]
        if spans:
            inserted, shaded = np.zeros((2, len(text)), bool)
            inserted[position : position + len(added)] = True
            for start, end, _ in shaded_stretches(spans, text):
                shaded[start:end] = True
            yield row, text, inserted, shaded


def words_shaded(text, chosen, shaded):
    places = (word.span() for word in _WORD.finditer(text))
    return [shaded[start:end].any() for start, end in places if chosen[start]]


def false_share(found):
    """With Wilson's interval, in tenths of a percent."""
    hits = [any(words_shaded(text, inserted, shaded)) for _, text, inserted, shaded in found]
    low, high = binomtest(int(sum(hits)), len(hits)).proportion_ci(method="wilson")
    return f"{np.mean(hits):.1%} ({100 * low:.1f} to {100 * high:.1f}), n = {len(hits):,}"


def true_shares(found):
    """Of the texts' own sentences and words, once for each text. Texts are resampled."""
    counts = []
    for _, text, inserted, shaded in {trial[0]: trial for trial in found}.values():
        own = [shaded[a:b].any() for a, b in sentence_places(text) if not inserted[a:b].any()]
        words = words_shaded(text, ~inserted, shaded)
        counts.append([sum(own), len(own), sum(words), len(words)])
    percentages = (
        resample(lambda rows: 100 * rows[:, 0].sum() / rows[:, 1].sum(), pair)
        for pair in np.hsplit(np.array(counts), 2)
    )
    return [len(counts), sum(row[1] for row in counts), *(interval(p, 0, "%") for p in percentages)]


def readers(run, assisted):
    """Each is a name, the texts, an assistant, and how many insertions of a kind each text gets."""
    for setting in ("base", "chat"):
        for kind, name in (("version 1", "default"), ("server", "server")):
            yield (
                f"{setting}, {name} key",
                cell(run, setting, 200, LENGTH, key_kind=kind),
                None,
                DRAWS,
            )
    yield "low, server key", answers(run), None, DRAWS
    if assisted:
        yield "low, server key, with the model", answers(run), ModelAssist(SMALL), 1


def measure(run, half=1, assisted=True):
    false_rows, true_rows = [], []
    for name, made, assist, draws in readers(run, assisted):
        detector, inserter = Detector(made.key, assist=assist), Inserter(run, made, half)
        kinds = list(INSERTIONS.values())[: 2 if assist else None]  # a model reads slowly
        found = [list(trials(detector, inserter, kind, draws)) for kind in kinds]
        false_rows.append([name, *map(false_share, found), *[""] * (len(INSERTIONS) - len(kinds))])
        true_rows.append([name, *true_shares(found[0])])
    header = "Texts", "Recovered", "Own sentences", "Sentences shaded", "Words shaded"
    return {
        "inserted": table(["Texts", *INSERTIONS], false_rows),
        "own": table(header, true_rows),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shading", description=__doc__)
    parser.add_argument("--prompts", metavar="FILE", help="chat prompts (default: a built-in set)")
    parser.add_argument("--human", metavar="FILE", help="human texts (default: Python's reference)")
    parser.add_argument("--tuning-half", action="store_true", help="use the even texts")
    parser.add_argument("--no-assistant", action="store_true", help="leave out the slow row")
    args = parser.parse_args()
    run = Run(False, args.prompts, args.human, (), Path())
    for name, content in measure(run, int(not args.tuning_half), not args.no_assistant).items():
        print(f"\n{name}\n{content}")


if __name__ == "__main__":
    main()
