import os

import pytest

from .launch import ENVIRONMENT

os.environ.update(ENVIRONMENT)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory, tokenizer):
    """Random weights are enough for scheduling, and a step takes a tenth of the time."""
    import torch

    from ..tiny_models import exact_llama

    folder, model = tmp_path_factory.mktemp("model"), exact_llama(49152)
    # Whole words alone, so that the text tokenizes back to the same ids.
    pieces = tokenizer.convert_ids_to_tokens(range(49152))
    words = [300 < i < 3000 and p[0] == "Ġ" and p[1:].isalpha() for i, p in enumerate(pieces)]
    model.lm_head.weight.data *= torch.tensor(words)[:, None]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
