"""A request's body as a text or files. It stays in memory, and no error quotes it."""

import asyncio
import json
from collections.abc import AsyncGenerator
from http import HTTPStatus
from typing import NamedTuple, cast

from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from ..detection.assistance.protocol import Prompt
from ..errors import InputError
from ..examine.inputs import parse_prompt
from ..reading.kinds import kind_of
from ..reading.parts import File
from .caps import MOST_FILES, SHORT_BODY, UPLOAD_PAUSE_SECONDS
from .desk import Upload
from .failures import Refusal

PASTED = "pasted text"
_LONGEST_NAME = 1000
_USAGE = 'Send JSON like {"text": "..."}, or a multipart form with files in the field "file".'


class Submission(NamedTuple):
    uploads: list[Upload]  # a pasted text is one too, since it may be a mail's or a log's source
    prompt: Prompt | None


class _FormInMemory(MultiPartParser):
    spool_max_size = 0  # never moves a file to disk
    is_whole = False

    def on_end(self) -> None:
        self.is_whole = True


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


def is_short_json(request: Request) -> bool:
    length = _stated_length(request)
    return not is_form(request) and length is not None and length <= SHORT_BODY


def is_prose(upload: Upload) -> bool:
    """An opening quotation mark could also start JSON, but mostly starts an answer."""
    return upload.data.lstrip().startswith(b'"') or kind_of(File(*upload, room=0)) == "text"


async def body_of(request: Request, most_mib: int) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request, most_mib)])


def from_json(body: bytes) -> Submission:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        raise InputError(f"The body isn't JSON. {_USAGE}") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("text"), str):
        raise InputError(_USAGE)
    if fields.keys() - {"text", "prompt"}:
        raise InputError('The only fields are "text" and "prompt".')
    return _submission(fields["text"], [], cast(Prompt | None, fields.get("prompt")))


async def from_form(request: Request, most_mib: int) -> Submission:
    parser = _FormInMemory(
        request.headers,
        _chunks(request, most_mib),
        max_files=MOST_FILES,
        max_fields=MOST_FILES,
        max_part_size=most_mib << 20,
    )
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InputError(f"The form can't be read. {error.message}") from None
    if not parser.is_whole:
        raise InputError("The form is cut short.")
    uploads: list[Upload] = []
    texts: dict[str, str] = {}
    for field, value in form.multi_items():
        if field in ("text", "prompt"):
            if field in texts:
                raise InputError(f'Send "{field}" only once.')
            texts[field] = value if isinstance(value, str) else _decoded(await value.read())
        elif isinstance(value, str):
            raise InputError(f'Only "text" and "prompt" may come without a file name. {_USAGE}')
        elif len(value.filename or "") > _LONGEST_NAME:
            raise InputError(f"A file's name has over {_LONGEST_NAME:,} characters.")
        elif value.filename or value.size:  # a browser sends an unused file input as a blank part
            uploads.append(Upload(value.filename or "upload", await value.read()))
    await form.close()
    prompt = parse_prompt(texts["prompt"]) if texts.get("prompt", "").strip() else None
    return _submission(texts.get("text", ""), uploads, prompt)


async def one_file(request: Request, most_mib: int) -> bytes:
    if not is_form(request):
        return await body_of(request, most_mib)
    uploads = (await from_form(request, most_mib)).uploads
    if len(uploads) != 1:
        raise InputError("Send one file.")
    return uploads[0].data


def _submission(text: str, uploads: list[Upload], prompt: Prompt | None) -> Submission:
    if not (text.strip() or uploads):
        raise InputError("There is no text and no file to check.")
    pasted = [Upload(PASTED, text.encode(errors="replace"))] if text.strip() else []
    return Submission([*pasted, *uploads], prompt)


def _decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeError:
        raise InputError('"text" and "prompt" must be UTF-8. Send other files as "file".') from None


def _stated_length(request: Request) -> int | None:
    length = (
        None if "transfer-encoding" in request.headers else request.headers.get("content-length")
    )
    return None if length is None else int(length)


async def _chunks(request: Request, most_mib: int) -> AsyncGenerator[bytes, None]:
    stream, stated, received = request.stream(), _stated_length(request) or 0, 0
    while max(stated, received) <= most_mib << 20:
        try:
            async with asyncio.timeout(UPLOAD_PAUSE_SECONDS):
                chunk = await anext(stream, None)
        except (TimeoutError, ClientDisconnect):
            raise Refusal(
                HTTPStatus.REQUEST_TIMEOUT, "The upload stopped before its end."
            ) from None
        if chunk is None:
            return
        received += len(chunk)
        yield chunk
    message = f"The request is over {most_mib} MiB. Send fewer or smaller files."
    raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
