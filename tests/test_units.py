import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from covert_logits import Detector, InputError, Key, VocabularyMismatchError
from covert_logits.format.message import ResponseMark
from covert_logits.format.vocabulary import Vocabulary

from .support import GPT2, SMOL, embed, human_text, reseeded

# A form, and the characters that fill it.
WORDS = {
    "Chinese": ("{}{}", "今天气我们学习城市朋友音乐历史河流电脑问题世界"),
    "Russian": ("{}{}{}", "сегоднярмузыкаитьбвл"),
    "French": ("l’{}{}{}", "étœuvràçônëùs"),
    "emoji": ("{}{}", "😀🚀🌍🎉🐙🍕⚽🔥🎵🌈🐝🍋🎲🚲"),
    "code": ("{}=f({}+{});", "abcdijknxyz12"),
    "JSON": ('"{}":[{},{}],', "0123456789"),
}


def byte_fallback_tokenizer():
    """Llama's layout, trained on English, so that other scripts fall back to <0xNN> tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    trainer = trainers.BpeTrainer(vocab_size=1500, special_tokens=["<s>"], show_progress=False)
    tokenizer.train_from_iterator([human_text().encode("ascii", "ignore").decode()], trainer)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps)
    spec = json.loads(tokenizer.to_str())
    spec["model"]["vocab"] |= {f"<0x{byte:02X}>": 1500 + byte for byte in range(256)}
    spec["model"]["byte_fallback"] = True
    return Tokenizer.from_str(json.dumps(spec))


@pytest.fixture(scope="module", params=[SMOL, GPT2, "FacebookAI/xlm-roberta-base", "fallback"])
def any_key(request):
    source = byte_fallback_tokenizer() if request.param == "fallback" else request.param
    return reseeded(Key.generate(source), 0)


@pytest.mark.parametrize("language", WORDS)
def test_a_round_trip_through_text(any_key, language):
    """The model picks freely among words, and spells each with the tokenizer's own tokens."""
    vocabulary, done = any_key.vocabulary, [0]
    (form, characters), rng = WORDS[language], random.Random(0)
    words = {form.format(*rng.choices(characters, k=3)) for _ in range(150)}
    spellings = [vocabulary.encode(f" {word}").tolist() for word in words]

    def next_logits(ids):
        if ids[done[0] :] in spellings:
            done[0] = len(ids)
        begun = ids[done[0] :]
        following = [s[len(begun)] for s in spellings if s[: len(begun)] == begun]
        logits = np.full(max(map(max, spellings)) + 1, -np.inf)
        logits[following] = np.log([following.count(token) for token in following])
        return logits

    ids = embed(any_key, ResponseMark.seeded(any_key, 123, 0), next_logits, 700)[: done[0]]
    from_text, from_ids = (Detector(any_key).detect(x) for x in (vocabulary.decode(ids), ids))
    assert from_text.payload == 123
    assert from_text.evidence_bits == pytest.approx(from_ids.evidence_bits, rel=0.05)


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"], max_codepoint=0x2FFFF)))
def test_token_bytes_spell_the_text(key, text):
    vocabulary = key.vocabulary
    assert b"".join(vocabulary.tokens[i] for i in vocabulary.encode(text)) == text.encode()


def test_units_ignore_ascii_case_whitespace_and_markdown_alone(key):
    unit_of = key.rules.units.unit_of
    assert unit_of(b" **The**\r\n") == unit_of(b"the") != unit_of(b"the.")
    assert unit_of(b" \t*_#>`|~-\n") == 0
    assert unit_of("É".encode()) != unit_of("é".encode())


def test_special_tokens_and_padding_ids_are_silent(key):
    vocabulary = key.vocabulary
    ids = vocabulary.checked_ids([*vocabulary.encode("<|im_end|>"), 49152, 50000])
    assert vocabulary.units[ids].tolist() == [0, 0, 0]


@pytest.mark.parametrize("ids", [[5, -1, 6], [[1, 2]], [1.5], [2**70], b"text", None, ["a"]])
def test_bad_ids_raise(detector, ids):
    with pytest.raises(InputError):
        detector.detect(ids)


def test_another_vocabulary_is_a_named_error(key, detector):
    with pytest.raises(VocabularyMismatchError):
        detector.detect([10, 150_000])
    with pytest.raises(VocabularyMismatchError):
        key.vocabulary.require_same(Vocabulary.of(GPT2, key.rules.units), "gpt2")


def test_a_tokenizer_that_truncates_is_read_in_full():
    tokenizer = Tokenizer.from_pretrained(SMOL)
    tokenizer.enable_truncation(4)
    assert len(Key.generate(tokenizer).vocabulary.encode("one two three four five six")) == 6
