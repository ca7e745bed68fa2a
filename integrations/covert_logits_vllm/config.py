"""The operator's settings inside vLLM's configuration, which reaches every process."""

from dataclasses import asdict
from typing import Any

from covert_logits.serving.settings import ServerSettings

from .flags import CONFIG_NAME

PROCESSOR = "covert_logits_vllm.processor:CovertProcessor"


def as_config(settings: ServerSettings) -> dict[str, Any]:
    return {CONFIG_NAME: asdict(settings)}


def settings_of(vllm_config: Any) -> ServerSettings | None:
    extra = vllm_config.additional_config
    ours = extra.get(CONFIG_NAME) if isinstance(extra, dict) else None
    return ServerSettings(**ours) if ours else None
