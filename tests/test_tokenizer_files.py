"""Keys for tekken and tiktoken tokenizers, against the libraries that define them."""

import base64
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import mistral_common
import pytest
import tiktoken
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from tiktoken_ext import openai_public

from covert_logits import CovertLogitsError, Detector, Key
from covert_logits.format import published_patterns, tokenizer_files

from .reference_detector import Reference
from .support import GPT2, KEY_FILE, human_text, marked_ids, reseeded, seeded_key

MISTRAL_DATA = Path(mistral_common.__file__).parent / "data"
TEKKEN = MISTRAL_DATA / "tekken_240911.json"
SAMPLES = [
    "",
    "It's 1234567 O'CLOCK, and I'LL say “don’t”.  \n\n  x \r\n\t\ty   \n",
    "def f(x):\n    return {'a': x[0] // 3.14159}  # path/to/\n\n\n",
    "今天天气很好ABCdef。日本語のテキスト 한국어 Привет, мир! مرحبا ١٢٣٤٥ नमस्ते สวัสดี",
    "e\u0301 \u00a0\u2028\u3000 \x00\x1c\x85 ſ 'ſ ǅ 👩‍👩‍👧 🇫🇷 ▁▁ <0x41>",
    "<s>[INST] a [/INST]</s><|endoftext|> <|end|>b",
    "a" * 300 + " " * 70 + "=" * 131,
]
TEXTS = [
    *SAMPLES,
    human_text()[:30_000],
    *("".join(random.Random(seed).choices("".join(SAMPLES[:-1]), k=60)) for seed in range(300)),
]
BYTES = {bytes([byte]): byte for byte in range(256)}
SMALL = BYTES | {b"12": 256, b"23": 257, b" a": 258, b"ab": 259, b" ab": 260}
SMALL_CONFIG = {"pat_str": r" ?\p{L}+|\p{N}|.", "added_tokens_decoder": {}}


def assert_same_ids(key, encode):
    assert [text for text in TEXTS if key.vocabulary.encode(text).tolist() != encode(text)] == []


def tiktoken_file(ranks):
    return b"".join(b"%s %d\n" % (base64.b64encode(token), i) for token, i in ranks.items())


def write(folder, files):
    for name, content in files.items():
        content = json.dumps(content) if isinstance(content, dict) else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def with_config(**changes):
    return {"tiktoken.model": tiktoken_file(SMALL), "tokenizer_config.json": SMALL_CONFIG | changes}


def with_code(code):
    auto_map = {"AutoTokenizer": ["tokenization_x.X", None]}
    return with_config(pat_str=None, auto_map=auto_map) | {"tokenization_x.py": code}


def small_tekken(size=271):
    vocab = [{"rank": i, "token_bytes": base64.b64encode(t).decode()} for t, i in SMALL.items()]
    config = {"pattern": ".+", "default_vocab_size": size, "default_num_special_tokens": 10}
    return {"tekken.json": {"config": config, "vocab": vocab}}


@pytest.fixture(scope="module")
def mistral():
    return MistralTokenizer.from_file(TEKKEN)


@pytest.fixture(scope="module")
def tekken_key():
    return reseeded(Key.generate(TEKKEN), 0)


@pytest.fixture(scope="module")
def gpt2_ranks():
    return {token: i for i, token in enumerate(seeded_key(GPT2).vocabulary.tokens) if token}


def test_a_tekken_file_gives_mistrals_ids(tekken_key, mistral):
    real = mistral.instruct_tokenizer.tokenizer
    assert_same_ids(tekken_key, lambda text: real.encode(text, bos=False, eos=False))
    assert len(tekken_key.vocabulary) == real.n_words
    assert not tekken_key.vocabulary.units[: real.num_special_tokens].any()


def test_loaded_mistral_tokenizers_give_what_the_file_gives(tekken_key, mistral):
    from transformers import MistralCommonBackend

    for loaded in (MistralCommonBackend(TEKKEN), mistral, mistral.instruct_tokenizer.tokenizer):
        same = tokenizer_files.tokenizer_json_of(loaded) == tekken_key.vocabulary.tokenizer_json
        assert same, type(loaded)


def test_a_saved_tekken_key_reads_a_mark_from_mistrals_text(tekken_key, mistral, tmp_path):
    tekken_key.save(tmp_path / "key.json")
    key, reference = Key.load(tmp_path / "key.json"), Reference(tmp_path / "key.json")
    assert Detector(key).detect(mistral.decode(marked_ids(key, 7, 300))).payload == 7
    assert [reference.unit(i) for i in range(len(key.vocabulary) + 1)] == list(key.vocabulary.units)


@pytest.mark.parametrize(
    "pattern",
    [
        published_patterns.R50K,
        published_patterns.CL100K,
        published_patterns.O200K,
        published_patterns.LLAMA_3,
        r"[\p{Han}]+|[\p{Lu}\p{Ll}&&[^\p{Han}]]+|\pN{2}+|\s+",  # leaves characters unmatched
        r"^.|(?:\p{L}|[]$^{(]){1,2}+\p{L}|[^]a]$|[0-9]{2,}+|\S",
    ],
    ids=["r50k", "cl100k", "o200k", "Llama 3", "intersection", "anchors"],
)
def test_an_encoding_gives_tiktokens_ids(gpt2_ranks, pattern):
    special = {"<|endoftext|>": 50257, "<|end|>": 50276}  # after gaps, as in cl100k_base
    real = tiktoken.Encoding(
        "test", pat_str=pattern, mergeable_ranks=gpt2_ranks, special_tokens=special
    )
    assert_same_ids(Key.generate(real), lambda text: real.encode(text, allowed_special="all"))


@pytest.mark.parametrize("name", ["r50k_base", "p50k_base", "cl100k_base", "o200k_base"])
def test_published_patterns_are_tiktokens(monkeypatch, name):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda _, expected_hash: expected_hash)
    theirs = getattr(openai_public, name)()
    assert published_patterns.PATTERN_BY_SHA256[theirs["mergeable_ranks"]] == theirs["pat_str"]


def test_a_published_file_needs_no_configuration(gpt2_ranks, tmp_path):
    """GPT-2's tokens are those of r50k_base."""
    key = Key.generate(write(tmp_path, {"any.tiktoken": tiktoken_file(gpt2_ranks)}))
    real = tiktoken.Encoding(
        "test", pat_str=openai_public.r50k_pat_str, mergeable_ranks=gpt2_ranks, special_tokens={}
    )
    assert_same_ids(key, real.encode_ordinary)
    assert key.vocabulary.model_hash == seeded_key(GPT2).vocabulary.model_hash


@pytest.mark.parametrize("name", ["tiktoken.model", "x.tiktoken", "tokenizer.model"])
def test_a_folder_gives_the_pattern_and_the_added_tokens(tmp_path, name):
    added = {"300": {"content": "END", "special": True}, "302": {"content": "Z!", "special": False}}
    config = SMALL_CONFIG | {"added_tokens_decoder": added}
    write(tmp_path, {name: tiktoken_file(SMALL), "tokenizer_config.json": config})
    for source in (tmp_path, tmp_path / name):
        vocabulary = Key.generate(source).vocabulary
        assert vocabulary.encode("12 abENDZ!").tolist() == [49, 50, 260, 300, 302]
        assert vocabulary.tokens[300:] == [b"", b"", b"Z!"]


def test_a_pattern_is_read_from_a_models_code_without_running_it(tmp_path):
    code = 'raise SystemExit\nclass X:\n    pat_str = "|".join([r"\\p{N}{1,2}", "."])\n'
    vocabulary = Key.generate(write(tmp_path, with_code(code))).vocabulary
    assert vocabulary.encode("1123").tolist() == [49, 49, 257]


BAD_FOLDERS = {
    "empty": ({}, "needs a tokenizer.json"),
    "bare": ({"tiktoken.model": tiktoken_file(SMALL)}, '"pat_str"'),
    "no special tokens": (with_config(added_tokens_decoder=None), '"added_tokens_decoder"'),
    "computed pattern": (with_code("pat_str = make()"), '"pat_str"'),
    "two patterns": (with_code("pat_str = 'a'\nPAT_STR = 'b'"), '"pat_str"'),
    "normalizing code": (with_code("pat_str = '.'\nunicodedata.normalize('NFC', t)"), '"pat_str"'),
    "broken pattern": (with_config(pat_str="(a"), "pattern is invalid"),
    "foreign pattern": (with_config(pat_str="(?s:.)"), "can't be converted"),
    "clashing ids": (with_config(added_tokens_decoder={"5": {"content": "<a>"}}), "ids clash"),
    "huge id": (with_config(added_tokens_decoder={2**31: {"content": "<a>"}}), "out of range"),
    "broken configuration": (with_config() | {"tokenizer_config.json": "{"}, "JSON object"),
    "cut line": (with_config() | {"tiktoken.model": tiktoken_file(SMALL)[:-6]}, "line 261"),
    "repeated token": (with_config() | {"tiktoken.model": b"YQ== 0\nYQ== 1\n"}, "line 2"),
    "missing bytes": (with_config() | {"tiktoken.model": b"YQ== 0\n"}, "single bytes"),
    "two files": ({"a.tiktoken": "", "b.tiktoken": ""}, "several"),
    "SentencePiece": ({"tokenizer.model": b"\n\x0e\n\x05<unk>\x15"}, "SentencePiece"),
    "cut tekken": ({"tekken.json": '{"config": {'}, "damaged"),
    "tekken without fields": ({"tekken.json": {"config": {}}}, "damaged"),
    "short tekken": (small_tekken(size=300), "missing or repeated"),
    "broken tokenizer.json": ({"tokenizer.json": {"model": 3}}, "damaged"),
}


@pytest.mark.parametrize("case", BAD_FOLDERS)
def test_a_bad_folder_gives_one_line(tmp_path, case):
    files, words = BAD_FOLDERS[case]
    with pytest.raises(CovertLogitsError) as caught:
        Key.generate(write(tmp_path, files))
    assert words in str(caught.value).replace(str(tmp_path), "")
    assert "\n" not in str(caught.value)


def test_other_things_are_refused(monkeypatch):
    for source in (3, MistralTokenizer.from_file(MISTRAL_DATA / "tokenizer.model.v1")):
        with pytest.raises(CovertLogitsError, match="pass a hub name"):
            Key.generate(source)
    with pytest.raises(CovertLogitsError, match=r"isn't a tokenizer\.json"):
        Key.generate(KEY_FILE)
    monkeypatch.setattr(tokenizer_files, "MAX_FILE_BYTES", 1000)
    with pytest.raises(CovertLogitsError, match="too large"):
        Key.generate(TEKKEN)


@pytest.mark.parametrize(
    ("files", "ids"),
    [(small_tekken(), [266]), (with_code("pat_str = '.'"), [49, 50])],
    ids=["tekken", "tiktoken"],
)
def test_keygen_takes_a_hub_name_without_torch_or_those_libraries(tmp_path, files, ids):
    repository, commit = tmp_path / "models--owner--name", "0" * 40
    for folder in ("refs", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    write(repository / "refs", {"main": commit})
    write(repository / "snapshots" / commit, files)
    script = (
        "import sys\n"
        "for name in 'torch', 'transformers', 'tiktoken', 'mistral_common':\n"
        "    sys.modules[name] = None\n"
        "from covert_logits.cli.main import main\n"
        "sys.exit(main(['keygen', 'owner/name', '-o', sys.argv[1]]))"
    )
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "k.json"], env=environment, check=True)
    assert Key.load(tmp_path / "k.json").vocabulary.encode("12").tolist() == ids
