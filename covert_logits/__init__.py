"""Hide a multi-bit payload in LLM output, and read it back from the text alone."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import (
    AssistError,
    CannotMarkError,
    CovertLogitsError,
    InputError,
    KeyFileError,
    PayloadError,
    VocabularyMismatchError,
)
from .version import __version__

if TYPE_CHECKING:
    from .detection.assistance.server import ServerAssist
    from .detection.detector import Detector
    from .detection.results import Detection, Receipt, Span
    from .format.key import Key

__all__ = [
    "AssistError",
    "CannotMarkError",
    "CovertLogitsError",
    "Detection",
    "Detector",
    "InputError",
    "Key",
    "KeyFileError",
    "PayloadError",
    "Receipt",
    "ServerAssist",
    "Span",
    "VocabularyMismatchError",
    "__version__",
]
# Loaded on first use, so that the device kernels can be imported with torch and Triton alone.
_MODULE_OF = {
    "ServerAssist": "detection.assistance.server",
    "Detector": "detection.detector",
    "Key": "format.key",
    **dict.fromkeys(("Detection", "Receipt", "Span"), "detection.results"),
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
