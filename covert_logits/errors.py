"""Errors that a caller can act on. Each message is one line and names the fix."""


class CovertLogitsError(ValueError):
    """Base class of every error that this package raises on purpose."""


class KeyFileError(CovertLogitsError):
    """A key file is missing, damaged, from a newer release, or would be overwritten."""


class PayloadError(CovertLogitsError):
    """A payload doesn't fit the key."""


class VocabularyMismatchError(CovertLogitsError):
    """A model or a list of token ids uses another tokenizer than the key."""


class CannotMarkError(CovertLogitsError):
    """These generation settings can't carry the mark."""


class AssistError(CovertLogitsError):
    """An assistant can't be loaded or reached, or has refused a request."""


class InputError(CovertLogitsError):
    """A text or file can't be read, or is past a limit."""
