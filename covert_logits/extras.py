"""A clear error for a missing optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager

from .errors import CovertLogitsError


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise CovertLogitsError(
            f"This needs {error.name}: install covert-logits with its `{extra}` extra, "
            f'such as pip install ".[{extra}]" in a clone.'
        ) from error
