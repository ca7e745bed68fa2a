"""Running a reader in another process, so that one that spins, swells or crashes fails alone.

Workers are kept for the next file. They talk through pipes, so nothing reaches the disk. A worker
times itself, and so ends even if its parent is killed.
"""

import atexit
import faulthandler
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, TypeVar, TypeVarTuple, cast

from ..errors import CovertLogitsError, InputError
from . import limits

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_TIMED_OUT = 1  # faulthandler's exit code, which a worker that can't start has too
_idle: dict[int, list[subprocess.Popen[bytes]]] = {}  # by process, since a fork can't share them


def isolated(
    read: Callable[[*_Arguments], Iterator[_Result]], *arguments: *_Arguments
) -> Iterator[_Result]:
    """Yield what `read(*arguments)` yields. However it fails, that is an `InputError`."""
    worker, is_free, seconds = _worker(), False, limits.MAX_STEP_SECONDS
    requests, replies = cast(IO[bytes], worker.stdin), cast(IO[bytes], worker.stdout)
    asked = time.monotonic()
    try:
        _send((read, arguments, seconds), requests)
        while (reply := pickle.load(replies)) is not None:
            if isinstance(reply, InputError):
                is_free = True
                raise reply
            yield reply
        is_free = True
    except (EOFError, OSError, pickle.UnpicklingError):
        _stop(worker)
        if worker.returncode == _TIMED_OUT and time.monotonic() - asked >= seconds:
            raise InputError(f"Its reader was stopped after {seconds} seconds.") from None
        raise InputError("Its reader crashed, perhaps for lack of memory.") from None
    finally:
        if is_free:
            _idle[os.getpid()].append(worker)
        else:
            _stop(worker)


def reason_for(error: BaseException) -> str:
    """Damaged files make libraries raise errors of every kind."""
    if isinstance(error, CovertLogitsError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"Its reader needs over {limits.MAX_READER_BYTES >> 30} GiB of memory."
    detail = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return detail if isinstance(error, OSError) else f"It can't be read: {detail.rstrip('.')}."


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # some libraries print
    _limit_resources()
    with suppress(EOFError):
        while True:
            _answer(replies)


def _answer(replies: IO[bytes]) -> None:
    read, arguments, seconds = pickle.load(sys.stdin.buffer)
    results = read(*arguments)
    while True:
        faulthandler.dump_traceback_later(seconds, exit=True)  # it works inside C code too
        try:
            reply = next(results, None)
        except Exception as error:
            reply = InputError(reason_for(error))
        faulthandler.cancel_dump_traceback_later()
        _send(reply, replies)
        if reply is None or isinstance(reply, InputError):
            return


def _send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe)
    pipe.flush()


def _limit_resources() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold the text
        with suppress(ValueError):  # a lower limit is in force
            resource.setrlimit(resource.RLIMIT_DATA, (limits.MAX_READER_BYTES,) * 2)


def _worker() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (worker := _idle.setdefault(os.getpid(), []).pop()).poll() is not None:
            _stop(worker)
        return worker
    return subprocess.Popen(
        [sys.executable, "-c", _START, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OMP_THREAD_LIMIT": "1", "OPENBLAS_NUM_THREADS": "1"},
    )


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:
        worker.kill()


@atexit.register
def stop_workers() -> None:
    for worker in _idle.pop(os.getpid(), []):
        _stop(worker)
