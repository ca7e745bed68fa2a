"""What becomes of an engine's configuration: some can't carry the mark."""

from typing import Any

from vllm.platforms import current_platform

from covert_logits import CannotMarkError
from covert_logits.lookahead.head import Head
from covert_logits.serving.settings import DRAFTS, ServerSettings

from .config import PROCESSOR, settings_of
from .flags import CONFIG_NAME, require_version
from .tokenizer import key_for, require_tokenizer


def prepare(config: Any) -> None:
    """A pooling model generates nothing, so it is served as if there were no flag."""
    model = config.model_config
    if model.runner_type == "pooling":
        model.logits_processors = [p for p in model.logits_processors if p != PROCESSOR] or None
        del config.additional_config[CONFIG_NAME]
    elif settings := settings_of(config):
        _check(config, settings)


def _check(config: Any, settings: ServerSettings) -> None:
    require_version()
    model, speculation = config.model_config, config.speculative_config
    lossy = speculation and speculation.rejection_sample_method not in ("standard", "block")
    sharded = config.parallel_config.enable_batch_sharded_sampling
    along_drafts = settings.lookahead == DRAFTS
    heads = None if along_drafts else settings.lookahead
    conflicts = {
        "vLLM's own watermark (--watermark-config)": config.watermark_config is not None,
        "a diffusion model": model.is_diffusion,
        "a lossy rejection_sample_method": lossy,
        "the standalone CPU runner": current_platform.uses_standalone_cpu_model_runner(),
        "lookahead heads beside speculation; use --covert-lookahead drafts": heads and speculation,
        "--covert-lookahead drafts and no --speculative-config": along_drafts and not speculation,
        "lookahead and batch-sharded sampling together": settings.lookahead and sharded,
    }
    for feature, applies in conflicts.items():
        if applies:
            raise CannotMarkError(f"covert-logits can't run with {feature}.")
    require_tokenizer(model, key_for(model, settings.key).vocabulary)
    if heads:
        Head.load(heads)
