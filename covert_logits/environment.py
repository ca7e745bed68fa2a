"""`env:NAME`, which stands for a secret that is kept in the environment."""

import os
import re

from .errors import CovertLogitsError

PREFIX = "env:"
_NAME = re.compile(r"[A-Za-z_]\w{0,62}", re.ASCII)


def variable_in(source: str | os.PathLike[str]) -> str | None:
    """The variable that `source` names, if it names one."""
    if not isinstance(source, str) or not source.startswith(PREFIX):
        return None
    if not _NAME.fullmatch(source, len(PREFIX)):
        del source  # it may be the secret itself, and tools print frames' locals
        raise CovertLogitsError(f"{PREFIX} takes a variable's name, not its value.")
    return source.removeprefix(PREFIX)
