"""The operator's settings inside vLLM's configuration, which reaches every process."""

from dataclasses import asdict
from typing import Any

from covert_logits.serving.settings import ServerSettings

NAME = "covert_logits"
PROCESSOR = "covert_logits_vllm.processor:CovertProcessor"


def as_config(settings: ServerSettings) -> dict[str, Any]:
    return {NAME: asdict(settings)}


def settings_of(vllm_config: Any) -> ServerSettings | None:
    extra = vllm_config.additional_config
    return ServerSettings(**extra[NAME]) if isinstance(extra, dict) and NAME in extra else None
