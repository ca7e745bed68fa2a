"""Giving a large value to a process that is being spawned."""

import multiprocessing
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TypeVar, cast

_Value = TypeVar("_Value")


def handed_over(value: _Value) -> _Value:
    """An argument that the process receives as `value`.

    `Process.start` waits for ever if the process dies before it has read large arguments. These
    go through a pipe and a thread of their own.
    """
    return cast(_Value, _Parcel(pickle.dumps(value)))


class _Parcel:
    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._readers: list[Connection] = []  # they must be open when the process starts

    def __reduce__(self) -> tuple[Callable[[Connection], object], tuple[Connection]]:
        reader, writer = multiprocessing.Pipe(duplex=False)
        self._readers.append(reader)
        threading.Thread(target=_send, args=(writer, self._pickled), daemon=True).start()
        return _receive, (reader,)


def _send(writer: Connection, pickled: bytes) -> None:
    with writer, suppress(BrokenPipeError):
        writer.send_bytes(pickled)


def _receive(reader: Connection) -> object:
    with reader:
        return reader.recv()
