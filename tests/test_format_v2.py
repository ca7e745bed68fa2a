"""A failure here means that stored keys or texts of version 2 no longer open."""

import json

import numpy as np
import pytest
from scipy import stats
from tokenizers import AddedToken, Tokenizer, decoders, models

from covert_logits import Detector, Key
from covert_logits.format.message import Codebook

from .reference_detector import Reference, context_hash
from .support import DATA, GPT2, KEY_FILE, ROOT, SMOL, UNMARKED, human_text, marked_ids, reseeded

KEY_FILE_V2 = DATA / "public-test-key-v2.json"
VECTORS = json.loads((DATA / "vectors-v2.json").read_text())
TEXTS = [(one["payload"], one["text"]) for one in json.loads((DATA / "texts-v2.json").read_text())]


@pytest.fixture(scope="module")
def key():
    return Key.load(KEY_FILE_V2)


@pytest.fixture(scope="module")
def reference():
    return Reference(KEY_FILE_V2)


def reference_for(key, folder):
    key.save(folder / "key.json")
    return Reference(folder / "key.json")


def product_pairs(key, ids):
    units = key.vocabulary.units[ids]
    units = units[units != 0]
    contexts = key.rules.contexts.contexts_of(units, 0, len(units))
    return [(int(c) % 2**64, int(u)) for c, u in zip(contexts, units, strict=True) if c]


def product_values(key, payload, nonce):
    """The message, its codeword and its seal key."""
    codebook = Codebook(key)
    message = codebook.messages([payload], [nonce])
    numbers = (
        int.from_bytes(w.tobytes(), "little") for w in (message, codebook.codewords(message))
    )
    return *numbers, codebook.seal_keys(message).tobytes()


def reference_values(reference, payload, nonce):
    message = reference.message(payload, nonce)
    return message, reference.codeword(message), reference.seal_key(message)


def as_in_the_vectors(key_id, pairs, message, codeword, seal_key):
    return {
        "key_id": key_id,
        "pairs": [[f"{context:016x}", f"{unit:08x}"] for context, unit in pairs],
        "message": f"{message:08x}",
        "codeword_low_64": f"{codeword % 2**64:016x}",
        "seal_key": seal_key.hex(),
    }


def test_the_product_gives_the_golden_vectors(key):
    ids = key.vocabulary.encode(VECTORS["text"])
    values = product_values(key, VECTORS["payload"], VECTORS["nonce"])
    found = as_in_the_vectors(key.key_id, product_pairs(key, ids), *values)
    found |= {"ids": ids.tolist(), "vocabulary_sha256": key.vocabulary.model_hash}
    assert found == {name: VECTORS[name] for name in found}


def test_the_reference_gives_the_golden_vectors(reference):
    values = reference_values(reference, VECTORS["payload"], VECTORS["nonce"])
    found = as_in_the_vectors(reference.key_id(), reference.pairs(VECTORS["ids"]), *values)
    found["agreements"] = list(map(list, reference.agreements(VECTORS["ids"], values[0])))
    found["vocabulary_sha256"] = reference.vocabulary_sha256()
    assert found == {name: VECTORS[name] for name in found}
    assert reference.fields["secret"] == bytes(range(32)).hex()


def test_the_golden_text_has_quotes_a_common_word_and_a_repeat(reference):
    words = ["the", "quick", "fox", "s", "den", ",", "the", "quick", "fox", "s", "den"]
    widths = [1, 2, 1, 1, 2, 1, 2, 2, 2, 2, 3]
    units = [reference.unit_of(word.encode()) for word in words]
    expected = [
        (context_hash([*reversed(units[:i]), 0, 0][:width]), units[i])
        for i, width in enumerate(widths)
    ]
    assert list(reference.pairs(VECTORS["ids"])) == expected


def test_the_format_page_shows_the_golden_vectors():
    page = (ROOT / "docs" / "format.md").read_text()
    names = "text", "key_id", "vocabulary_sha256", "message", "codeword_low_64", "seal_key"
    for value in [*map(VECTORS.get, names), *VECTORS["pairs"][0], *VECTORS["pairs"][1]]:
        assert f"`{value}`" in page


@pytest.mark.parametrize(("payload", "text"), TEXTS, ids=[str(p) for p, _ in TEXTS])
def test_both_readers_find_the_frozen_texts(key, reference, payload, text):
    assert Detector(key).detect(text).payload == payload
    agreements = np.array(
        reference.agreements(key.vocabulary.encode(text), reference.message(payload, 0))
    )
    for column, bits in zip(agreements.T, (key.code_bits, key.seal_bits), strict=True):
        assert stats.binom.sf(column.sum(), bits * len(column), 0.5) < 1e-4


def test_frozen_unmarked_texts_give_nothing(key):
    assert {Detector(key).detect(text).verdict for text in UNMARKED} == {"not_found"}


@pytest.mark.parametrize("path", [KEY_FILE, KEY_FILE_V2], ids=["version 1", "version 2"])
def test_both_readers_find_the_same_pairs(path):
    key, reference = Key.load(path), Reference(path)
    ids = key.vocabulary.encode(human_text()[:20_000] + " It’s “so”." * 20)
    assert reference.key_id() == key.key_id
    assert list(reference.pairs(ids.tolist())) == product_pairs(key, ids)


@pytest.mark.parametrize(
    ("payload_bits", "nonce_bits"), [(0, 0), (8, 0), (9, 0), (32, 8), (65, 0), (256, 32)]
)
def test_both_readers_derive_the_same_code(tmp_path, payload_bits, nonce_bits):
    key = Key.generate(small_tokenizer(), payload_bits=payload_bits, nonce_bits=nonce_bits)
    key, payload, nonce = reseeded(key, 0), 2**payload_bits // 3, 2**nonce_bits // 5
    reference = reference_for(key, tmp_path)
    rows = [sum(int(bit) << j for j, bit in enumerate(row)) for row in key.generator]
    assert reference.generator == (rows if key.code_bits else [])
    assert reference_values(reference, payload, nonce) == product_values(key, payload, nonce)


def small_tokenizer(decoder=None):
    """It has a token for each row of the page's table, and no token for the id 1."""
    texts = ["<0x41>", "<0xe2>", "▁It's</w>", "ĠâĢľA", "[x]", "</w>", "Ł中", "ń"]
    vocab = {text: i and i + 1 for i, text in enumerate(texts)}
    added = ["▁▁", "<|0.00|>", "[A]", "<>", "<a]", "“Word</w>"]
    vocab |= {text: 9 + i for i, text in enumerate(added)} | {"end": 15}
    tokenizer = Tokenizer(models.BPE(vocab, [], end_of_word_suffix="</w>"))
    tokenizer.add_tokens([AddedToken(text) for text in added])
    tokenizer.add_special_tokens(["end"])
    if decoder:
        tokenizer.decoder = decoders.Sequence([decoders.Fuse(), decoder])
    return tokenizer


@pytest.mark.parametrize(
    "source",
    [
        SMOL,
        GPT2,
        "openai/whisper-tiny",
        "google-t5/t5-small",
        "Metaspace",
        "ByteLevel",
        "ByteFallback",
    ],
)
def test_both_readers_agree_on_every_unit_and_hash(tmp_path, source):
    key = Key.generate(source if "/" in source else small_tokenizer(getattr(decoders, source)()))
    reference = reference_for(key, tmp_path)
    units = key.vocabulary.units.tolist()
    assert [reference.unit(i) for i in range(len(units))] == units
    assert reference.key_id() == reference.fields["key_id"]
    assert reference.tokenizer_sha256() == reference.fields["tokenizer_sha256"]
    assert reference.vocabulary_sha256() == reference.fields["vocabulary_sha256"]


def test_the_reference_sees_a_new_mark_and_its_presence_bits(tmp_path):
    key = reseeded(Key.generate(SMOL, for_server=True, presence_bits=256), 0)
    reference, ids = reference_for(key, tmp_path), marked_ids(key, 99, 100)
    right, wrong = (np.array(reference.agreements(ids, reference.message(p, 0))) for p in (99, 98))

    def p_value(counts, bits):
        return stats.binom.sf(sum(counts), bits * len(counts), 0.5)

    assert p_value(right[:, 0], key.code_bits) < 1e-6
    assert p_value(reference.presence(ids), key.presence_bits) < 1e-6
    assert p_value(right[:, 1], key.seal_bits) < 1e-6
    assert p_value(wrong[:, 1], key.seal_bits) > 1e-3


def test_the_largest_key_takes_under_4_kb_without_its_tokenizer(tmp_path):
    key = Key.generate(
        SMOL, payload_bits=256, nonce_bits=32, presence_bits=4096, context_widths=range(1, 17)
    )
    fields = reference_for(key, tmp_path).fields
    del fields["tokenizer"]
    assert len(json.dumps(fields, separators=(",", ":"))) < 4000
