"""covert-logits for vLLM. vLLM loads this package in every process, so it imports little."""

import os
from typing import Any


def register() -> None:
    """The `vllm.general_plugins` entry point."""
    from .hooks import install_engine_hooks

    install_engine_hooks()


def engine_options(
    key: str | os.PathLike[str],
    *,
    allow_unmarked: bool = False,
    lookahead: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """For `LLM(model, **engine_options("key.json"))`.

    Each prompt's payload goes in `SamplingParams(extra_args={"covert_payload": 7})`.
    """
    from .settings import PROCESSOR, Settings

    register()
    settings = Settings.create(
        key, payload="request", allow_unmarked=allow_unmarked, lookahead=lookahead
    )
    return {"logits_processors": [PROCESSOR], "additional_config": settings.as_config()}
