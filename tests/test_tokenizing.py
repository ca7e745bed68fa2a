"""Tokenizing by words and in parts gives what the tokenizer gives for the whole text."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from covert_logits.format import tokenizing
from covert_logits.format.published_patterns import LLAMA_3, O200K
from covert_logits.format.versions import VERSION_1, rules_of
from covert_logits.format.vocabulary import Vocabulary

from .support import GPT2, SMOL, human_text

SAMPLE = human_text()[:20_000].replace(": ", ":\n\n    ").replace("; ", ".\n 12345 中文 ")
PIECES = [
    " ",
    "  ",
    "\n",
    "\t",
    "\r\n",
    "\xa0",
    "\u2003",
    "\x85",
    "the",
    "'s",
    "It",
    ".",
    "12",
    "中",
]


def trained(pre_tokenizer=None, normalizer=None, added=()):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    tokenizer.train_from_iterator(
        SAMPLE.splitlines(keepends=True), trainers.BpeTrainer(vocab_size=600)
    )
    tokenizer.add_tokens(list(added))
    return tokenizer


def split_by(pattern, **options):
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated"), as_bytes]
    return trained(pre_tokenizers.Sequence(steps), **options)


LLAMA_2 = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
KINDS = {
    "gpt2": (lambda: GPT2, True),
    "SmolLM2": (lambda: SMOL, True),
    "Llama 3, composing": (lambda: split_by(LLAMA_3, normalizer=normalizers.NFC()), True),
    "o200k": (lambda: split_by(O200K), True),
    "a marked start": (lambda: trained(normalizer=LLAMA_2), False),
    "tokens across words": (trained, False),
    "a token that takes spaces": (
        lambda: split_by(O200K, added=[AddedToken("It", rstrip=True)]),
        False,
    ),
    "an added phrase": (lambda: split_by(O200K, added=["the It"]), False),
}


@cache
def vocabulary_of(kind):
    return Vocabulary.of(KINDS[kind][0](), rules_of(1, VERSION_1, [3]).units)


@pytest.mark.parametrize("kind", KINDS)
@settings(deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=30).map("".join))
def test_words_are_kept_only_where_that_changes_nothing(kind, text):
    vocabulary = vocabulary_of(kind)
    expected = vocabulary.tokenizer.encode(text, add_special_tokens=False).ids
    assert vocabulary.encode(text).tolist() == expected
    own = vocabulary._tokenizing
    assert (own._encode == own._word_by_word) == KINDS[kind][1]


@pytest.mark.parametrize("kind", KINDS)
def test_parts_join_into_the_whole(kind, monkeypatch):
    monkeypatch.setattr(tokenizing, "_PART", 700)
    monkeypatch.setattr(tokenizing, "_MOST_WORDS", 50)
    vocabulary, text = vocabulary_of(kind), SAMPLE + "中文" * 1400
    whole = vocabulary.tokenizer.encode(text, add_special_tokens=False)
    assert vocabulary.encode(text).tolist() == whole.ids
    offsets, wanted = vocabulary.offsets(text), np.array([0, 1500, 1501, len(whole.ids) - 1])
    assert np.abs(offsets - whole.offsets).max() <= (kind == "a token that takes spaces")
    assert vocabulary.offsets(text, wanted).tolist() == offsets[wanted].tolist()


def test_an_endless_word_is_cut_and_keeps_its_offsets(monkeypatch):
    monkeypatch.setattr(tokenizing, "_PART", 700)
    monkeypatch.setattr(tokenizing, "_CUTS_TRIED", 0)
    vocabulary, text = vocabulary_of("gpt2"), "=" * 5001
    ids, offsets = vocabulary.encode(text), vocabulary.offsets(text)
    assert vocabulary.decode(ids) == text
    assert (len(offsets), offsets[-1, 1]) == (len(ids), len(text))
