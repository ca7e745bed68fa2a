"""How a request fails without quoting what was submitted."""

import traceback
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from ..errors import InputError


@dataclass
class Refusal(Exception):
    """A request that gets no answer. The message goes to the client."""

    status: HTTPStatus
    message: str
    retry_after: int | None = None


def unavailable(message: str) -> Refusal:
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, message, retry_after=5)


def kind_and_place(error: BaseException) -> str:
    """For logs. An exception's own message may quote a text."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = ", ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {places}"


def refusal_of(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError):
        return Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
    message = "The service failed unexpectedly. Its log says where."
    return Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, message)
