"""`compile`."""

import os
from argparse import Namespace

from numba import config

from ..code_cache import folders_used
from ..compile_ahead import compile_all
from ..errors import CovertLogitsError


def compile_ahead(args: Namespace) -> int:
    os.umask(0o022)  # an image runs as other users
    compile_all()
    if None in (folders := folders_used()):
        raise CovertLogitsError(
            "The compiled code can't be saved. Set NUMBA_CACHE_DIR to a folder that only you can "
            "write to."
        )
    for folder in sorted(map(str, folders)):
        print(f"The compiled code for {config.CPU_NAME or 'this processor'} is in {folder}")
    return 0
