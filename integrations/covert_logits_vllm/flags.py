"""The `--covert-*` flags, and what stops a start."""

import argparse
import atexit
from importlib.metadata import version
from typing import Any

CONFIG_NAME = "covert_logits"
MIDDLEWARE = "covert_logits_vllm.middleware.CovertMiddleware"
SUPPORTED_VLLM = ("0.35.", "0.36.")
_OPTIONS = ("payload", "ledger", "caller_header", "replica", "allow_unmarked", "lookahead", "floor")


def add_flags(parser: Any) -> None:
    group = parser.add_argument_group("CovertLogits", "Hide a payload in every response.")
    group.add_argument(
        "--covert-watermark", metavar="KEY", help="Mark with this key: a file, or env:NAME."
    )
    group.add_argument(
        "--covert-payload",
        metavar="MODE",
        help="'record' (default): a new number for each response; 'caller': one for each caller; "
        "'request': vllm_xargs.covert_payload, for trusted gateways; or one fixed number.",
    )
    group.add_argument(
        "--covert-ledger",
        metavar="FILE",
        help="Or env:NAME, a variable with a PostgreSQL URL. Default: ledger.sqlite, by the key.",
    )
    group.add_argument(
        "--covert-caller-header", metavar="NAME", help="Header that labels the caller."
    )
    group.add_argument(
        "--covert-replica", metavar="INDEX/COUNT", help="Use this part of the numbers."
    )
    group.add_argument(
        "--covert-floor",
        metavar="SETTINGS",
        help="Sample colder requests at these, such as temperature=0.7,top_p=0.9.",
    )
    group.add_argument(
        "--covert-allow-unmarked",
        action="store_true",
        help="Serve requests that can't carry the mark, and record them as unmarked.",
    )
    group.add_argument(
        "--covert-lookahead",
        metavar="drafts|FILE",
        help="Look ahead along the speculative drafts, or with a file from train-heads.",
    )


def apply_flags(args: argparse.Namespace) -> None:
    """Turn our flags into vLLM's own, which reach every process that it starts."""
    options = {name: getattr(args, f"covert_{name}") for name in _OPTIONS}
    if args.covert_watermark is None:
        if any(options.values()):
            raise ValueError("The --covert-* options need --covert-watermark KEY_FILE.")
        return
    require_version()
    from vllm import envs

    from covert_logits.serving.ledger.upkeep import fold_log
    from covert_logits.serving.settings import ServerSettings

    from .config import PROCESSOR, as_config

    if (
        envs.VLLM_USE_RUST_FRONTEND
        or getattr(args, "grpc", False)
        or getattr(args, "grpc_port", None)
    ):
        raise ValueError("--covert-watermark needs vLLM's Python HTTP frontend, not Rust or gRPC.")
    # With the hub offline, vLLM's own configuration has a folder in place of the model's name.
    name, *_ = args.served_model_name or [getattr(args, "model_tag", None)]
    settings = ServerSettings.create(args.covert_watermark, model_name=name, **options)
    if not settings.ledger:
        raise ValueError("A key from the environment needs --covert-ledger FILE or env:NAME.")
    atexit.register(fold_log, settings.ledger)  # vLLM kills its API-server processes outright
    args.additional_config = {**(args.additional_config or {}), **as_config(settings)}
    args.logits_processors = [*(args.logits_processors or ()), PROCESSOR]
    if hasattr(args, "middleware"):
        args.middleware = [*args.middleware, MIDDLEWARE]


def require_version() -> None:
    if not version("vllm").startswith(SUPPORTED_VLLM):
        listed = " and ".join(f"{start}x" for start in SUPPORTED_VLLM)
        raise ValueError(f"covert-logits supports vLLM {listed}, not {version('vllm')}.")
