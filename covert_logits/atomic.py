"""Writing a file so that readers see all of it or none of it."""

import os
import tempfile
from pathlib import Path


def replace_file(path: Path, data: bytes, *, mode: int) -> None:
    """The file is a new one, so it keeps neither the permissions nor the readers of an old one."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".unfinished-")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
