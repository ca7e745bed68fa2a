"""Running a command. Every failure is one line and exit code 2, since 1 means "nothing found"."""

import gc
import importlib
import os
import sys
import traceback
from collections.abc import Sequence

from ..errors import CovertLogitsError
from ..extras import needs

# Importing and compiling make millions that all stay. At the default, that costs a tenth of a run.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        from .arguments import parser  # here, so that a broken installation fails like the rest

        args = parser().parse_args(argv)
        module, function = args.run.split(":")
        with needs("hf"):
            command = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        code: int = command(args)
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except SystemExit:
        raise
    except BaseException as error:  # a panic in a Rust library is no `Exception`
        if sys.flags.dev_mode:
            traceback.print_exc()
        print(f"covert-logits: {_one_line(error)}", file=sys.stderr)
        return 2


def _one_line(error: BaseException) -> str:
    foreseen = isinstance(error, CovertLogitsError | OSError)
    message = str(error) if foreseen else f"Unexpected {type(error).__name__}: {error}"
    try:
        from ..examine.key_material import without_keys
        from ..reports.phrases import printable
    except Exception:  # the installation is what failed, so no key has been read
        return message.partition("\n")[0]
    return printable(without_keys(message))[:1000]
