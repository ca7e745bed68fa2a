"""Listening, and running until a signal comes."""

import asyncio
import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from ..errors import InputError
from .confinement import forbid_core_dumps
from .lanes import Lanes

_SHUTDOWN_SECONDS = 5


def bound(host: str, port: int) -> socket.socket:
    """A socket that doesn't listen yet, so that nobody connects before the workers are ready."""
    if not 0 <= port <= 65535:
        raise InputError("--port is from 0 to 65535.")
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host.strip("[]"), port, type=socket.SOCK_STREAM
        )[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "not a host's name")
        raise InputError(
            f"Can't listen on {host}, port {port}: {cause}. Choose another --host or --port."
        ) from None
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: ASGIApp, lanes: Lanes, listener: socket.socket, ready: Callable[[], None]) -> None:
    forbid_core_dumps()
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes a form's bytes
    config = uvicorn.Config(
        app,
        access_log=False,  # a URL can hold anything, a token too
        http="h11",  # it bounds a request's headers
        lifespan="off",
        log_config=None,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        ws="none",
    )

    async def serve() -> None:
        try:
            await lanes.start()
            listener.listen()
            ready()
            await uvicorn.Server(config).serve([listener])
        finally:
            lanes.close()

    # uvicorn raises the signal again when it has stopped, and the workers must go first.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    asyncio.run(serve())
