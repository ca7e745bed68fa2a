"""The start-up check in vLLM's Mistral tokenizer mode. No engine runs."""

from pathlib import Path

import mistral_common
import pytest
from transformers import LlamaConfig, LlamaTokenizer
from vllm.config import ModelConfig
from vllm.tokenizers import cached_tokenizer_from_config

from covert_logits import Key, VocabularyMismatchError
from covert_logits_vllm.startup import require_tokenizer

MISTRAL_DATA = Path(mistral_common.__file__).parent / "data"
SENTENCEPIECE = MISTRAL_DATA / "mistral_instruct_tokenizer_240323.model.v3"


def mistral_model(folder, name, file, vocab_size):
    (folder / name).symlink_to(file)
    LlamaConfig(vocab_size=vocab_size, architectures=["LlamaForCausalLM"]).save_pretrained(folder)
    return ModelConfig(str(folder), tokenizer_mode="mistral")


def test_a_tekken_model_takes_its_own_keys_alone(tmp_path):
    model = mistral_model(tmp_path, "tekken.json", MISTRAL_DATA / "tekken_240911.json", 131072)
    for source in (tmp_path, cached_tokenizer_from_config(model)):
        require_tokenizer(model, Key.generate(source).vocabulary)
    with pytest.raises(VocabularyMismatchError, match="another tokenizer"):
        require_tokenizer(model, Key.generate("FacebookAI/xlm-roberta-base").vocabulary)


def test_a_sentencepiece_model_takes_its_own_keys_alone(tmp_path, tmp_path_factory, key):
    model = mistral_model(tmp_path, "tokenizer.model.v3", SENTENCEPIECE, 32768)
    other_folder = tmp_path_factory.mktemp("transformers")
    (other_folder / "tokenizer.model").symlink_to(SENTENCEPIECE)
    own = Key.generate(LlamaTokenizer.from_pretrained(other_folder)).vocabulary
    assert len(own) == 32768
    require_tokenizer(model, own)
    with pytest.raises(VocabularyMismatchError, match="another tokenizer"):
        require_tokenizer(model, key.vocabulary)
