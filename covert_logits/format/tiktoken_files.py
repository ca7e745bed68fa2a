"""tiktoken tokenizers, from a file or loaded.

A file holds only ranked tokens. Its split pattern and special tokens come from its folder, unless
it is a published file that we know. They are never guessed: a wrong pattern gives other ids for
some texts, and so loses evidence without an error.
"""

import ast
import base64
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

from ..errors import CovertLogitsError
from .published_patterns import PATTERN_BY_SHA256
from .ranked_tokens import AddedToken, ranked_tokens_json

CONFIG = "tokenizer_config.json"
TOKEN_LINE = re.compile(rb"([A-Za-z0-9+/=]+) (\d+)\r?$", re.MULTILINE)
_OTHER_FIX = "or pass a loaded tiktoken Encoding to Key.generate"


@runtime_checkable
class Encoding(Protocol):
    """The attributes from which tiktoken's documentation builds one encoding out of another."""

    _pat_str: str
    _mergeable_ranks: dict[bytes, int]
    _special_tokens: dict[str, int]


def encoding_json(encoding: Encoding) -> str:
    special = [AddedToken(i, content) for content, i in encoding._special_tokens.items()]
    return ranked_tokens_json(encoding._mergeable_ranks, encoding._pat_str, special)


def tiktoken_file_json(content: bytes, folder: Path) -> str:
    ranks, config = _ranks(content), _config(folder)
    published = PATTERN_BY_SHA256.get(hashlib.sha256(content).hexdigest())
    pattern = config.get("pat_str") or _pattern_in_code(config, folder) or published
    if not isinstance(pattern, str):
        raise CovertLogitsError(
            f'a tiktoken file doesn\'t say how to split text; put the pattern in "pat_str" of a '
            f"{CONFIG} beside it, {_OTHER_FIX}"
        )
    # The published files' special tokens are at ids that the file leaves out, so they are silent.
    listed = config.get("added_tokens_decoder", {} if published else None)
    if not isinstance(listed, dict):
        raise CovertLogitsError(
            f'a tiktoken file lacks its special tokens; list them in "added_tokens_decoder" of '
            f"{CONFIG} ({{}} for none), {_OTHER_FIX}"
        )
    added = [AddedToken(int(i), t["content"], t.get("special", True)) for i, t in listed.items()]
    return ranked_tokens_json(ranks, pattern, added)


def _ranks(content: bytes) -> dict[bytes, int]:
    ranks = {}
    for number, line in enumerate(content.splitlines(), 1):
        if match := TOKEN_LINE.fullmatch(line):
            token = base64.b64decode(match[1])
            if token not in ranks:
                ranks[token] = int(match[2])
                continue
        if line:
            raise CovertLogitsError(
                f"line {number} isn't a new token and a rank; download it again"
            )
    return ranks


def _config(folder: Path) -> Mapping[str, object]:
    if not (folder / CONFIG).is_file():
        return {}
    try:
        return dict(json.loads((folder / CONFIG).read_bytes()))
    except (ValueError, TypeError) as error:
        raise CovertLogitsError(f"its {CONFIG} isn't a JSON object; correct it") from error


def _pattern_in_code(config: Mapping[str, object], folder: Path) -> str | None:
    """The one literal `pat_str` in the module that the configuration names, which is never run."""
    match config.get("auto_map"):
        case {"AutoTokenizer": [str(name), *_]} if re.fullmatch(r"\w+\.\w+", name):
            module = folder / f"{name.partition('.')[0]}.py"
        case _:
            return None
    if not module.is_file():
        return None
    patterns = set()
    for node in ast.walk(ast.parse(module.read_bytes())):
        match node:
            case ast.Attribute(attr="normalize") | ast.Name(id="normalize"):
                return None  # the code changes a text first, so the pattern isn't the whole rule
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) if _is_pat_str(target):
                patterns.add(_literal(node.value))
            case ast.AugAssign(target=target) if _is_pat_str(target):
                return None
    return patterns.pop() if len(patterns) == 1 else None


def _is_pat_str(target: ast.expr) -> bool:
    return ast.unparse(target).lower() in ("pat_str", "self.pat_str")


def _literal(node: ast.expr | None) -> str | None:
    """Of a string, or of `"|".join([...])` over strings."""
    match node:
        case ast.Constant(str(whole)):
            return whole
        case ast.Call(ast.Attribute(ast.Constant(str(bar)), "join"), [ast.List(parts)]):
            texts = [text for part in parts if (text := _literal(part)) is not None]
            return bar.join(texts) if len(texts) == len(parts) else None
    return None
