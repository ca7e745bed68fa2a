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
    floor: str | None = None,
) -> dict[str, Any]:
    """Return the arguments that make an offline engine mark its output.

    Args:
        key: The path of a key file or an exported key, or "env:NAME".
        allow_unmarked: Serve prompts whose settings can't carry the mark, in place of raising.
        lookahead: "drafts", with speculative decoding, or a file from `covert-logits train-heads`.
        floor: Sample colder prompts at these settings, such as "temperature=0.7,top_p=0.9".

    Example:
        >>> llm = LLM(model, **engine_options("key.json"))
        >>> llm.generate(prompt, SamplingParams(extra_args={"covert_payload": 7}))
    """
    from covert_logits.serving.settings import ServerSettings

    from .config import PROCESSOR, as_config

    register()
    settings = ServerSettings.create(
        key, payload="request", allow_unmarked=allow_unmarked, lookahead=lookahead, floor=floor
    )
    return {"logits_processors": [PROCESSOR], "additional_config": as_config(settings)}
