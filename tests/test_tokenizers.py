"""What a reader never sees, or sees retyped, carries no evidence under a new key."""

import json
import random
import re

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, trainers

from covert_logits import Detector, Key
from covert_logits.format.message import ResponseMark
from covert_logits.format.vocabulary import Vocabulary

from .support import GPT2, KEY_FILE, SMOL, embed, human_text, reseeded, seeded_key

WHISPER = "openai/whisper-tiny"
PAYLOAD = 123
# Each {} is a word that the model picks freely.
CODE = "def f():\n   {} = g(' {}', ' {}')\n    if{}['k']:\n        return{} + ' {}'\n"
PROSE = "She said, \"It's{}{}.\" We don't{} the '{}{}' that he's{}.\n"


def typeset(text):
    text = re.sub(r'(?<!\S)"', "“", re.sub(r"(?<!\S)'", "‘", text))
    return text.replace('"', "”").replace("'", "’")


SWAPS = {
    "other kind": lambda text: text.translate(str.maketrans("'\"", "\"'")),
    "typeset": typeset,
}


def under_version_1(key):
    """The same secret and tokenizer in a key of version 1."""
    settings = Key.load(KEY_FILE)._settings | {"tokenizer": key._settings["tokenizer"]}
    return Key(key._secret, settings)


def marked(key, form, repeats):
    """The ids of a form whose words are each picked from eight."""
    vocabulary, rng = key.vocabulary, random.Random(0)
    words = [i for i, t in enumerate(vocabulary.tokens[:6000]) if re.fullmatch(rb" [a-z]{4,}", t)]
    steps = []
    for fixed in re.split(r" ?\{\}", form * repeats):
        steps += [*([token] for token in vocabulary.encode(fixed)), rng.sample(words, 8)]

    def next_logits(ids):
        logits = np.full(len(vocabulary), -np.inf)
        logits[steps[len(ids)]] = 0
        return logits

    return embed(key, ResponseMark.seeded(key, PAYLOAD, 0), next_logits, len(steps))


def evidence_kept(key, before, after):
    found = [Detector(key).detect(text, candidates=[PAYLOAD]) for text in (before, after)]
    assert found[0].payload == PAYLOAD
    return found[1].evidence_bits / found[0].evidence_bits


@pytest.fixture(scope="module")
def gemma_key():
    """Gemma's layout: spaces become `▁`, and runs of them are added tokens that aren't special."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    words = [f" {word}" for word in human_text().split()]
    trainer = trainers.BpeTrainer(vocab_size=3000, initial_alphabet=["\n"], show_progress=False)
    tokenizer.train_from_iterator(words, trainer)
    tokenizer.decoder = decoders.Replace("▁", " ")
    tokenizer.add_tokens([AddedToken("▁" * length, normalized=True) for length in range(2, 17)])
    return reseeded(Key.generate(tokenizer), 0)


def added_ids(key, pattern):
    added = json.loads(key.vocabulary.tokenizer_json)["added_tokens"]
    return [t["id"] for t in added if not t["special"] and re.fullmatch(pattern, t["content"])]


def version_1_units(key):
    return Vocabulary(key.vocabulary.tokenizer_json, Key.load(KEY_FILE).rules.units).units


def test_added_runs_of_spaces_are_silent_from_version_2(gemma_key):
    runs = added_ids(gemma_key, "▁+")
    assert len(runs) == 15
    assert not gemma_key.vocabulary.units[runs].any()
    assert version_1_units(gemma_key)[runs].all()


def test_indenting_anew_keeps_the_evidence_from_version_2(gemma_key):
    def kept(key):
        text = key.vocabulary.decode(marked(key, "\n    if{}{}:\n        x{}{}", 25))
        return evidence_kept(key, text, text.replace("    ", "  "))

    assert kept(gemma_key) == pytest.approx(1)
    assert kept(under_version_1(gemma_key)) < 0.5


def test_timestamps_are_silent_from_version_2():
    key = seeded_key(WHISPER)
    timestamps = added_ids(key, r"<\|\d+\.\d\d\|>")
    assert len(timestamps) == 1501
    assert not key.vocabulary.units[timestamps].any()
    assert version_1_units(key)[timestamps].all()


def test_dropping_timestamps_keeps_the_evidence_from_version_2():
    def kept(key):
        ids = marked(key, "<|0.00|>{}{}{}{}{}<|2.40|>", 20)
        return evidence_kept(key, ids, re.sub(r"<\|.*?\|>", "", key.vocabulary.decode(ids)))

    assert kept(seeded_key(WHISPER)) == pytest.approx(1, abs=0.02)
    assert kept(under_version_1(seeded_key(WHISPER))) < 0.6


@pytest.mark.parametrize("quote", "'\"‘’‚‛“”„‟")
def test_quotes_are_left_out_of_units_from_version_2(key, quote):
    old, new = key.rules.units.unit_of, seeded_key().rules.units.unit_of
    assert new(quote.encode()) == 0 != old(quote.encode())
    assert new(f"{quote}s".encode()) == new(b"s")
    assert old(f"{quote}s".encode()) != old(b"s")


@pytest.mark.parametrize("swap", SWAPS)
@pytest.mark.parametrize("form", [CODE, PROSE], ids=["code", "prose"])
@pytest.mark.parametrize("name", [SMOL, GPT2])
def test_swapping_quotes_keeps_the_evidence(name, form, swap):
    key = seeded_key(name)
    text = key.vocabulary.decode(marked(key, form, 20))
    assert evidence_kept(key, text, SWAPS[swap](text)) > 0.95


def test_straightening_typeset_quotes_keeps_the_evidence():
    key = seeded_key(SMOL)
    text = key.vocabulary.decode(marked(key, typeset(PROSE), 20))
    assert evidence_kept(key, text, text.translate(str.maketrans("‘’“”", "''\"\""))) > 0.95


@pytest.mark.parametrize("name", [SMOL, GPT2])
def test_version_1_still_tells_the_kinds_of_quotes_apart(name):
    key = under_version_1(seeded_key(name))
    text = key.vocabulary.decode(marked(key, CODE, 20))
    assert evidence_kept(key, text, SWAPS["other kind"](text)) < 0.6
