"""One process that runs tasks, and can be killed without touching another's.

The workers of a library's pool share a queue, so that one large or fatal task holds up or fails
the others. Each of these has its own pipe.
"""

import logging
import math
import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Generic, TypeVar, cast

from ..errors import CovertLogitsError
from ..handover import handed_over
from .confinement import confine
from .failures import kind_and_place

State = TypeVar("State")
Result = TypeVar("Result")

OUT_OF_TIME, OUT_OF_MEMORY, CRASHED = "took too long", "ran out of memory", "crashed"
_ORPHAN_SECONDS = 10
_log = logging.getLogger(__name__)


class TaskFailed(Exception):
    """Its first argument finishes a sentence such as "The reader ..."."""


class Worker(Generic[State]):
    """Each task is called with the process's own copy of `state`."""

    def __init__(self, state: State) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy tokens and other texts
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, handed_over(state)), daemon=True
        )
        with theirs:
            self._process.start()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def run(self, task: Callable[[State], Result], seconds: float) -> Result:
        """Block until the task ends. Raises its `CovertLogitsError`, or else `TaskFailed`."""
        try:
            self._pipe.send((task, seconds))
            outcome = self._pipe.recv() if self._pipe.poll(seconds) else TaskFailed(OUT_OF_TIME)
        except (EOFError, OSError):
            outcome = TaskFailed(CRASHED)
        if isinstance(outcome, TaskFailed):
            self.kill()
            _log.warning("A worker %s.", ": ".join(outcome.args))
        if isinstance(outcome, Exception):
            raise outcome
        return cast(Result, outcome)

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(cast(int, self._process.pid), signal.SIGKILL)
        self._process.kill()  # it may be too young to lead a group
        self._process.join()


def _serve(pipe: Connection, state: object) -> None:
    confine()
    with suppress(EOFError, OSError):  # the server has gone
        while True:
            pipe.send(_outcome(state, *pipe.recv()))


def _outcome(state: State, task: Callable[[State], object], seconds: float) -> object:
    signal.alarm(math.ceil(seconds) + _ORPHAN_SECONDS)  # ends a hang that outlives the server
    try:
        return task(state)
    except CovertLogitsError as error:
        return error
    except MemoryError:
        return TaskFailed(OUT_OF_MEMORY)
    except BaseException as error:  # a panic in a Rust library is no `Exception`
        return TaskFailed(CRASHED, kind_and_place(error))
    finally:
        signal.alarm(0)
