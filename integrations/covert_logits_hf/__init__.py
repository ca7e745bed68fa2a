"""covert-logits for transformers. Importing it installs the wrappers in `hooks`."""

from . import hooks
from .assist import ModelAssist
from .lookahead import Lookahead
from .processor import CovertLogitsProcessor, Watermark

hooks.install()

__all__ = ["CovertLogitsProcessor", "Lookahead", "ModelAssist", "Watermark"]
