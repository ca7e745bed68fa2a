"""Loading a model for the command line and the benchmarks."""

from typing import Any

import torch
import transformers

from covert_logits import CovertLogitsError


def load(name: str, *, decoder_only: bool = False) -> tuple[Any, Any]:
    """The model, on an accelerator if there is one, and its tokenizer."""
    transformers.logging.disable_progress_bar()
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    halves = has_fast_halves(device)
    try:
        config = transformers.AutoConfig.from_pretrained(name)
        auto = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
        model = getattr(transformers, auto).from_pretrained(
            name, dtype="auto" if halves else "float32"
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise CovertLogitsError(f"Can't load the model {name}: {cause}") from error
    if decoder_only and config.is_encoder_decoder:
        raise CovertLogitsError(
            f"{name} is an encoder-decoder model; this needs a decoder-only one."
        )
    return model.to(device), tokenizer


def has_fast_halves(device: torch.device) -> bool:
    """Half precision is emulated, and slow, on CPUs without these instructions."""
    return device.type != "cpu" or bool(torch.cpu._is_avx512_bf16_supported())


def require_room(model: Any, length: int) -> None:
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if limit and length > limit:
        raise CovertLogitsError(
            f"The prompt and the answer take {length} tokens, but the model has room for {limit}."
        )
