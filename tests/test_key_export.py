"""A key as one line, from a file, a folder or the environment."""

import json
import pickle
import traceback

import numpy as np
import pytest
from transformers import AutoTokenizer

from covert_logits import CovertLogitsError, Detector, Key, KeyFileError, VocabularyMismatchError
from covert_logits.examine.key_material import holds_key

from .support import DATA, GPT2, KEY_FILE, MARKED, SMOL, as_version_1, marked_ids, seeded_key


@pytest.fixture
def exported(monkeypatch):
    def load(line, **options):
        monkeypatch.setenv("TEST_KEY", line)
        return Key.load("env:TEST_KEY", **options)

    return load


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "shape",
    [{"for_server": True}, {"payload_bits": 0}, {"payload_bits": 256, "nonce_bits": 32}],
    ids=str,
)
def test_an_export_is_short_and_is_the_same_key(exported, version, shape):
    key = seeded_key(**shape)
    key = as_version_1(key) if version == 1 else key
    line = key.export()
    assert len(line) < 4000
    assert line.split() == [line]
    assert holds_key(line)
    short = pickle.loads(pickle.dumps(exported(line, tokenizer=SMOL)))
    assert (short.key_id, short.export(), exported(line).export()) == (key.key_id, line, line)
    assert np.array_equal(short.generator, key.generator)
    assert marked_ids(short, 0, 30) == marked_ids(key, 0, 30)


def test_the_stored_export_of_a_released_key_reads_its_texts(key):
    short = Key.load(DATA / "public-test-key-v1.export", tokenizer=SMOL)
    assert short == key
    assert [Detector(short).detect(text).payload for _, text in MARKED] == [p for p, _ in MARKED]


@pytest.mark.parametrize("name", [GPT2, SMOL, "FacebookAI/xlm-roberta-base", "google-t5/t5-small"])
def test_a_tokenizer_fits_by_name_folder_or_object(exported, tmp_path, name):
    (loaded := AutoTokenizer.from_pretrained(name)).save_pretrained(tmp_path)
    key = Key.generate(name)
    for tokenizer in (name, tmp_path, loaded):
        assert not exported(key.export(), tokenizer=tokenizer).vocabulary.differences(
            key.vocabulary
        )


def test_a_missing_or_wrong_tokenizer_is_named(exported, key, tmp_path):
    with pytest.raises(CovertLogitsError, match=f"{SMOL}.*--tokenizer"):
        Detector(exported(key.export())).detect("Some text.")
    with pytest.raises(VocabularyMismatchError, match=SMOL):
        exported(key.export(), tokenizer=GPT2)
    with pytest.raises(KeyFileError, match="exported"):
        exported(key.export(), tokenizer=SMOL).save(tmp_path / "key.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("layout", ["{}{}\r\n", '  "{}{}"\n', "{}\n{}"])
def test_an_export_is_read_as_people_store_it(key, tmp_path, encoding, layout):
    line = key.export()
    (tmp_path / "key").write_text(layout.format(line[:76], line[76:]), encoding)
    assert Key.load(tmp_path / "key") == key


def test_a_damaged_or_misplaced_export_is_refused_and_never_shown(exported, key):
    line = key.export()
    changed = line[:60] + ("A" if line[60] != "A" else "B") + line[61:]
    attempts = [(exported, bad) for bad in (line[:-3], changed, line + line, line[20:])]
    for load, given in (*attempts, (Key.load, line), (Key.load, f"env:{line}")):
        with pytest.raises(KeyFileError) as caught:
            load(given)
        ours = caught.tb.tb_next.tb_next if load is exported else caught.tb.tb_next
        told = traceback.TracebackException(caught.type, caught.value, ours, capture_locals=True)
        assert line[70:90] not in "".join(told.format())
    with pytest.raises(KeyFileError, match="TEST_KEY isn't set"):
        exported("")


def test_the_commands_export_a_key_and_read_a_folder_of_them(cli, key, tmp_path):
    (folder := tmp_path / "keys").mkdir()
    (tmp_path / "answer.txt").write_text(MARKED[0][1])
    detect = "detect", tmp_path / "answer.txt", "--json", "--key", folder
    assert "holds no key" in cli(*detect)[2]
    (folder / "2026").write_text(cli("key", "export", KEY_FILE)[1])
    (folder / "other").write_text(seeded_key(GPT2).export())
    (folder / "README").write_text("Keys by year.")
    seeded_key().save(folder / "2027.json")
    assert "--tokenizer" in cli(*detect)[2]
    code, output, error = cli(*detect, "--tokenizer", GPT2, "--tokenizer", SMOL)
    found = json.loads(output)
    assert (code, found["key_id"], len(found["keys_tried"])) == (0, key.key_id, 3)
    assert "README is not a key file" in error
    (folder / "cut").write_text(key.export()[:50])
    assert "cut is damaged" in cli(*detect, "--tokenizer", SMOL)[2]
