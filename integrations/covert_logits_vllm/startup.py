"""Engine configurations that can't carry the mark."""

from typing import Any

from tokenizers import Tokenizer, decoders, models
from vllm.platforms import current_platform
from vllm.tokenizers import cached_tokenizer_from_config

from covert_logits import CannotMarkError
from covert_logits.format.vocabulary import Vocabulary
from covert_logits.lookahead.head import Head
from covert_logits.serving.settings import ServerSettings

from .config import PROCESSOR
from .flags import require_version


def check(config: Any, settings: ServerSettings) -> None:
    require_version()
    model, speculation = config.model_config, config.speculative_config
    lossy = speculation and speculation.rejection_sample_method not in ("standard", "block")
    sharded = config.parallel_config.enable_batch_sharded_sampling
    conflicts = {
        "vLLM's own watermark (--watermark-config)": config.watermark_config is not None,
        "processed logprobs (--logprobs-mode)": model.logprobs_mode.startswith("processed"),
        "--return-sampling-mask": model.return_sampling_mask,
        "a logits processor after its own": list(model.logits_processors or ())[-1:] != [PROCESSOR],
        "a diffusion model": model.is_diffusion,
        "a lossy rejection_sample_method": lossy,
        "the standalone CPU runner": current_platform.uses_standalone_cpu_model_runner(),
        "lookahead and speculative decoding together": settings.lookahead and speculation,
        "lookahead and batch-sharded sampling together": settings.lookahead and sharded,
    }
    for feature, applies in conflicts.items():
        if applies:
            raise CannotMarkError(f"covert-logits can't run with {feature}.")
    require_tokenizer(model, settings.key.vocabulary)
    if settings.lookahead:
        Head.load(settings.lookahead)


def require_tokenizer(model: Any, vocabulary: Vocabulary) -> None:
    """`model` is vLLM's ModelConfig."""
    owner = f"The model {model.model}"
    vocabulary.require_size(model.get_vocab_size(), f"{owner}'s ids")
    tokenizer = cached_tokenizer_from_config(model)
    if getattr(tokenizer, "is_spm", False):
        tokenizer = _spellings_only(tokenizer)
    elif not (hasattr(tokenizer, "backend_tokenizer") or getattr(tokenizer, "is_tekken", False)):
        tokenizer = model.tokenizer
    vocabulary.require_same(Vocabulary.of(tokenizer, vocabulary.rule), owner)


def _spellings_only(mistral: Any) -> Tokenizer:
    """Mistral's SentencePiece models may lack a tokenizer.json, and comparing needs no merges."""
    pieces = {piece: i for i, piece in enumerate(mistral.tokenizer.vocab())}
    tokenizer = Tokenizer(models.BPE(pieces, []))
    tokenizer.decoder = decoders.ByteFallback()
    tokenizer.add_special_tokens(mistral.all_special_tokens)
    return tokenizer
