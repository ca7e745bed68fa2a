"""The operator's running vLLM server as an assistant. It needs no torch and no weights."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from http import HTTPStatus
from typing import TypedDict, cast

import numpy as np
import urllib3

from ...errors import AssistError
from ...format.vocabulary import Vocabulary
from .protocol import STAND_IN, ChatMessages, Passage, Predictions, as_plain_text
from .sampling import StatedSettings

API_KEY_VARIABLE = "VLLM_API_KEY"
_TOP, _CONNECTIONS = 20, 8
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, *range(HTTPStatus.BAD_GATEWAY, 505))
_LOGPROB_LIMIT = re.compile(r"greater than max allowed: (\d+)")
_PROBE = "The 12 quick foxes' naïve owner said: “hello”,\n\tthen left. 今天 😀"


class _Served(TypedDict):
    id: str
    parent: str | None


class _Tokenized(TypedDict):
    tokens: list[int]
    max_model_len: int


class _Logprob(TypedDict):
    logprob: float


class _Completion(TypedDict):
    prompt_logprobs: list[dict[str, _Logprob] | None]


class ServerAssist:
    """For `Detector(key, assist=...)`: the vLLM server that generated the text.

    The texts are sent to it, and the key never is. Reading takes no record number. If the server
    needs an API key, set VLLM_API_KEY.

    Args:
        url: Such as "http://localhost:8000", with or without "/v1".
        model: Which of the server's models or adapters to read with; by default its base model.
        temperature: The sampler's, if you know it.
        top_p: Likewise.
    """

    holds_a_model = False

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
    ) -> None:
        self.settings = StatedSettings(temperature, top_p)
        self._root, self._asked_model, self._top = _checked_root(url), model, _TOP
        self._api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise AssistError(f"{API_KEY_VARIABLE} holds characters that no API key has.")

    @property
    def name(self) -> str:
        return f"{self._model} at {self._root}"

    @property
    def max_length(self) -> int:
        return self._probe["max_model_len"] - 1  # vLLM must generate one token

    def vocabulary(self, of_keys: Sequence[Vocabulary]) -> Vocabulary:
        for vocabulary in of_keys:
            if vocabulary.encode(_PROBE).tolist() == self._probe["tokens"]:
                return vocabulary
        raise AssistError(
            f"{self.name} uses another tokenizer than the key. Give the server that wrote the "
            "text, or any model's name in place of the URL."
        )

    def opening(self, messages: ChatMessages | None) -> list[int]:
        try:
            return self._tokenize(messages=messages or STAND_IN)["tokens"]
        except AssistError as error:
            if "chat template" not in str(error).lower():
                raise
        return self._tokenize(prompt=as_plain_text(messages) if messages else "\n")["tokens"]

    def predict(self, passages: Sequence[Passage]) -> list[Predictions]:
        first = [self._predict(passage) for passage in passages[:1]]  # it learns the limits
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            return [*first, *pool.map(self._predict, passages[1:])]

    def _predict(self, passage: Passage) -> Predictions:
        # One allowed token leaves the model no choice, so a marking server needs no number for it.
        request = {"model": self._model, "prompt": passage.context + passage.ids, "max_tokens": 1}
        request |= {"prompt_logprobs": self._top, "allowed_token_ids": passage.ids[:1]}
        try:
            reply = self._request("/v1/completions", request)
        except AssistError as error:
            limit = _LOGPROB_LIMIT.search(str(error))
            if not limit or int(limit[1]) >= self._top:
                raise
            self._top = int(limit[1])
            return self._predict(passage)
        with self._understood():
            rows = cast(list[_Completion], reply["choices"])[0]["prompt_logprobs"]
            return _predictions(rows[len(passage.context) :], passage.ids, self._top)

    @cached_property
    def _model(self) -> str:
        with self._understood():
            served = cast(list[_Served], self._request("/v1/models")["data"])
            return self._asked_model or min(served, key=lambda one: bool(one.get("parent")))["id"]

    @cached_property
    def _probe(self) -> _Tokenized:
        return self._tokenize(prompt=_PROBE, add_special_tokens=False)

    def _tokenize(self, **fields: object) -> _Tokenized:
        reply = cast(_Tokenized, self._request("/tokenize", {"model": self._model, **fields}))
        with self._understood():
            return {"tokens": reply["tokens"], "max_model_len": int(reply["max_model_len"])}

    def _request(self, path: str, body: Mapping[str, object] | None = None) -> dict[str, object]:
        headers = {"Authorization": f"Bearer {self._api_key}"} if self._api_key else {}
        method, url = "GET" if body is None else "POST", self._root + path
        try:
            response = _connections().request(
                method, url, json=body, headers=headers, redirect=False
            )
        except urllib3.exceptions.HTTPError as error:
            raise AssistError(f"Can't reach {url}: {getattr(error, 'reason', error)}") from None
        if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise AssistError(f"{url} refuses the request; set {API_KEY_VARIABLE} to its API key.")
        if response.status != HTTPStatus.OK:
            said = " ".join(response.data.decode(errors="replace").split())
            said = said.replace(self._api_key, "...") if self._api_key else said
            raise AssistError(f"{url} answered HTTP {response.status}: {said[:300]}")
        with self._understood():
            return dict(response.json())

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        except AssistError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError):
            raise AssistError(f"{self._root} doesn't answer as a vLLM server does.") from None


def _checked_root(url: str) -> str:
    with suppress(ValueError):
        parts = urllib3.util.parse_url(url)
        if parts.scheme in ("http", "https") and parts.host and not (parts.auth or parts.query):
            return re.sub(r"/v1(/(chat/)?completions)?$", "", parts.url.rstrip("/"))
    raise AssistError(
        f"Give the server as http(s)://HOST:PORT, with any API key in {API_KEY_VARIABLE}."
    )


@cache
def _connections() -> urllib3.PoolManager:
    retries = urllib3.Retry(
        4, connect=1, read=1, allowed_methods=None, status_forcelist=_BUSY, backoff_factor=0.5,
        raise_on_status=False, respect_retry_after_header=False,
    )  # fmt: skip
    timeout = urllib3.Timeout(connect=10, read=300)
    return urllib3.PoolManager(maxsize=_CONNECTIONS, retries=retries, timeout=timeout)


def _predictions(
    rows: Sequence[dict[str, _Logprob] | None], ids: list[int], count: int
) -> Predictions:
    """A row lists the likeliest `count` tokens, and the text's own."""
    own, best = [], []
    for row, token in zip(rows, ids, strict=True):
        values = {int(name): float(entry["logprob"]) for name, entry in (row or {}).items()}
        own.append(values[token])
        ranked = sorted(values.items(), key=lambda item: -item[1])
        best.append(ranked[:count] or [(token, values[token])])
    table = np.array(best)
    return Predictions(np.array(own), table[..., 0].astype(np.int64), table[..., 1])
