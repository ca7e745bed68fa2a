"""What keeps a worker process from harming the service, or from leaving a text behind."""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def confine() -> None:
    os.setpgrp()  # so that a kill reaches the programs that it starts, and Ctrl+C doesn't reach it
    forbid_core_dumps()
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):  # parsers quote their input in warnings
        os.dup2(nowhere, stream)
    with suppress(OSError):  # when memory runs out, Linux kills a worker before the server
        Path("/proc/self/oom_score_adj").write_text("1000")


def forbid_core_dumps() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@contextmanager
def memory_capped(more_bytes: int) -> Iterator[None]:
    """On Linux, let the process grow by only so much. It may already hold a model."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(OSError):
        data_pages = int(Path("/proc/self/statm").read_text().split()[5])
        cap = data_pages * resource.getpagesize() + more_bytes
        if soft == resource.RLIM_INFINITY or cap < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
