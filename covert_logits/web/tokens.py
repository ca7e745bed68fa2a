"""Bearer tokens, and the file that lists them. No message quotes a line of it."""

import hashlib
import hmac
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from ..errors import InputError
from .roles import Role, User

SHORTEST, FEWEST_DISTINCT = 16, 6
_COMMENT = re.compile(r"(?:^|\s)#.*")
_SENDABLE = re.compile(r"""(?!.*["'`])[!-~]+""")
_MAKE_ONE = "`openssl rand -hex 32` makes a good one"


class Tokens:
    def __init__(self, users_by_token: Mapping[str, User]) -> None:
        self._users = [(_digest(token), user) for token, user in users_by_token.items()]

    @classmethod
    def read(cls, path: str) -> Self:
        """Lines of `NAME ROLE TOKEN`, in UTF-8, UTF-16 or UTF-32, with comments after `#`."""
        data = Path(path).read_bytes()
        lines = (
            data.decode(json.detect_encoding(data), "replace").replace("\ufeff", "").splitlines()
        )
        users: dict[str, User] = {}
        for number, line in enumerate(lines, start=1):
            if not (fields := _COMMENT.sub("", line).split()):
                continue
            try:
                token, user = _entry(fields, users)
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
            users[token] = user
        if not users:
            raise InputError(f"{path} has no tokens. Write lines of NAME ROLE TOKEN.")
        return cls(users)

    def user_of(self, token: str) -> User | None:
        given = _digest(token)
        matches = [user for digest, user in self._users if hmac.compare_digest(digest, given)]
        return matches[0] if matches else None


def _entry(fields: list[str], earlier: Mapping[str, User]) -> tuple[str, User]:
    if len(fields) < 3:
        raise InputError("Write NAME ROLE TOKEN, with spaces or tabs between them.")
    name, role, token = " ".join(fields[:-2]), fields[-2].lower(), fields[-1]
    if role not in list(Role):
        raise InputError(f"The word before the token must be {' or '.join(Role)}.")
    if "\ufffd" in name or not name.isprintable():
        raise InputError("The name can't be read. Save the file as UTF-8.")
    if not _SENDABLE.fullmatch(token):
        raise InputError(f"A token is plain ASCII, without quotes; {_MAKE_ONE}.")
    if len(token) < SHORTEST or len(set(token)) < FEWEST_DISTINCT:
        raise InputError(
            f"The token is easy to guess. It needs {SHORTEST} characters, "
            f"{FEWEST_DISTINCT} of them different; {_MAKE_ONE}."
        )
    if token in earlier:
        raise InputError("An earlier line has this token. Give each name its own.")
    if any(name.casefold() == user.name.casefold() for user in earlier.values()):
        raise InputError("An earlier line has this name. The audit log must tell tokens apart.")
    if any(one in name for one in (token, *earlier)):
        raise InputError("The name holds a token, which the audit log would show.")
    return token, User(name, Role(role))


def _digest(token: str) -> bytes:
    """Digests have one length, so a comparison's time doesn't show a token's."""
    return hashlib.sha256(token.encode()).digest()
