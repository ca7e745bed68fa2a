"""Hide a multi-bit payload in LLM output, and read it back from the text alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import (
    CannotMarkError,
    CovertLogitsError,
    InputError,
    KeyFileError,
    PayloadError,
    VocabularyMismatchError,
)
from .version import __version__

if TYPE_CHECKING:
    from .detect import Detector
    from .key import Key
    from .results import Detection, Receipt, Span

__all__ = [
    "CannotMarkError",
    "CovertLogitsError",
    "Detection",
    "Detector",
    "InputError",
    "Key",
    "KeyFileError",
    "PayloadError",
    "Receipt",
    "Span",
    "VocabularyMismatchError",
    "__version__",
]
# Loaded on first use, so that the device kernels can be imported with torch and Triton alone.
_MODULE_OF = {
    "Detector": "detect",
    "Key": "key",
    **dict.fromkeys(("Detection", "Receipt", "Span"), "results"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
