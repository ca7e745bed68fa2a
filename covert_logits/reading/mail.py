"""E-mail, mailboxes, and web pages that are saved as MIME."""

import binascii
import email
import email.policy
import re
from collections.abc import Generator, Iterator
from email import errors
from email.message import Message
from itertools import count
from typing import cast

from ..errors import InputError
from .embedded import member_or_picture
from .encodings import decoded
from .markup import parts_of_page
from .parts import File, Member, Part, Unread, is_prose
from .plain import parts_of_plain

_NEXT_MESSAGE = re.compile(rb"(?m)^From [^\n]*\n(?=[\w-]+:)")
_ESCAPED_FROM = re.compile(rb"(?m)^>(>*From )")
_WITHOUT_TEXT = re.compile(
    r"text/css|font/.*|application/(?:font-.*|(?:x-)?(?:pkcs7|pgp)-signature)"
)
_ROUTING = re.compile(r"(?i)x-|received|arc-|dkim-|authentication-|to$|cc$")
_LONGEST_HEADER = 10_000
_LOSSES = (
    errors.InvalidBase64LengthDefect,
    errors.InvalidBase64CharactersDefect,
    errors.StartBoundaryNotFoundDefect,
    errors.NoBoundaryInMultipartDefect,
    errors.CloseBoundaryNotFoundDefect,
    errors.MissingHeaderBodySeparatorDefect,
)
_BYTE_ORDER_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")


class _Policy(email.policy.EmailPolicy):
    def header_fetch_parse(self, name: str, value: str) -> str:
        if len(value) > _LONGEST_HEADER:  # parsing one takes quadratic time
            raise InputError(f"A header is longer than {_LONGEST_HEADER:,} characters.")
        return cast(str, super().header_fetch_parse(name, value))


_POLICY = _Policy(refold_source="none")


def read_mailbox(file: File) -> Iterator[Part]:
    data = yield from _as_sent(file.data)
    for number, message in enumerate(filter(None, _NEXT_MESSAGE.split(data)), start=1):
        yield Member(f"message {number}.eml", _ESCAPED_FROM.sub(rb"\1", message))


def read(file: File) -> Iterator[Part]:
    message = email.message_from_bytes((yield from _as_sent(file.data)), policy=_POLICY)
    yield from _parts(message, count(1))
    for name, value in message.raw_items():
        if name.lower() == "subject" or (is_prose(value) and not _ROUTING.match(name)):
            yield str(message.policy.header_fetch_parse(name, value))


def _as_sent(data: bytes) -> Generator[Unread, None, bytes]:
    """An editor may have saved it again."""
    if data.startswith(_BYTE_ORDER_MARKS):
        data = (yield from decoded(data)).encode()
    return (data if b"\n" in data else data.replace(b"\r", b"\n")).lstrip()


def _parts(message: Message, numbers: Iterator[int]) -> Iterator[Part]:
    kind, name = message.get_content_type(), message.get_filename()
    if kind == "message/rfc822" and message.is_multipart():
        inner = cast(Message, message.get_payload(0))
        data = inner.as_bytes()
        if message.get("Content-Transfer-Encoding", "").lower() == "base64":
            data = binascii.a2b_base64(data + b"==")
        yield Member(name or f"message {next(numbers)}.eml", data)
    elif message.is_multipart():
        for inner in cast(list[Message], message.get_payload()):
            yield from _parts(inner, numbers)
        yield from filter(is_prose, (message.preamble or "", message.epilogue or ""))
    elif not _WITHOUT_TEXT.fullmatch(kind):
        data = cast(bytes, message.get_payload(decode=True))
        if not name and kind.startswith(("text/plain", "text/html", "multipart/")):
            yield from _body(message, data)
        elif name and message.get_content_disposition() == "attachment":
            yield Member(name, data)
        else:
            yield member_or_picture(name or f"part {next(numbers)}", data)
    if any(isinstance(defect, _LOSSES) for defect in message.defects):
        yield Unread("The message is damaged or cut off, so some of it may be missed.")


def _body(message: Message, data: bytes) -> Iterator[Part]:
    try:
        text = yield from decoded(data, message.get_content_charset())
    except InputError as error:
        yield Unread(f"A part of the message was not read. {error}")
        return
    if message.get_content_subtype() == "html":
        yield from parts_of_page(text)
        return
    if str(message.get_param("format")).lower() == "flowed":
        deletes_space = str(message.get_param("delsp")).lower() == "yes"
        text = re.sub(r" \r?\n(?:>* )?", "" if deletes_space else " ", text)
    yield from parts_of_plain(text)
