"""Admitting a request: decide its payload, make its ledger row durable, and record its evidence."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from contextvars import ContextVar
from http import HTTPStatus
from queue import SimpleQueue
from typing import Any

from vllm.exceptions import GracefulHTTPError, VLLMValidationError
from vllm.logger import init_logger
from vllm.sampling_params import RequestOutputKind

from covert_logits import Detector
from covert_logits.ledger import Entry, Ledger, LedgerError, Recorded
from covert_logits.message import Mark

from . import metrics
from .middleware import Visit, current_visit
from .settings import Settings
from .stamp import given_payload, mark_of, obstacle, require_allowed, stamped

MAX_LABEL = 256
WARN_BELOW, WARN_EVERY_SECONDS = 0.2, 600

logger = init_logger("vllm.covert_logits")
_in_beam_search: ContextVar[bool] = ContextVar("covert_logits_in_beam_search", default=False)
Outputs = AsyncGenerator[Any, None]


def stamp_offline(params: Any, settings: Settings) -> Any:
    require_allowed(cause := obstacle(params), settings)
    return stamped(params, None if cause else given_payload(params, settings))


class Frontend:
    def __init__(self, settings: Settings, model: str) -> None:
        self._settings, self._model = settings, model
        self._ledger = Ledger(settings.ledger, writable=True)
        self._detector = Detector(settings.key)
        self._detector.evidence_bits("Compile this before the first request.", Mark(0, 0, b""))
        # The ledger has one thread to itself; evidence is scored on another, so as not to delay it.
        self._writer = ThreadPoolExecutor(1, "covert-ledger")
        self._scorer = ThreadPoolExecutor(1, "covert-evidence")
        self._waiting: SimpleQueue[tuple[Entry, Future[Recorded]]] = SimpleQueue()
        self._next_warning = 0.0
        logger.info("Marking with key %s; the ledger is %s.", settings.key_id, settings.ledger)

    async def generate(
        self, run: Callable[[Any], Outputs], prompt: Any, params: Any, request_id: str, lora: Any
    ) -> Outputs:
        row = None
        if _in_beam_search.get():  # one of its single steps; the search has a row already
            params = stamped(params, None)
        else:
            cause = "streaming input" if isinstance(prompt, AsyncGenerator) else obstacle(params)
            row = await self._admit(request_id, cause, params, lora)
            params = stamped(params, row.payload)
        choices: dict[int, list[int]] = defaultdict(list)
        try:
            async with aclosing(run(params)) as outputs:
                async for output in outputs:
                    for choice in output.outputs:
                        if params.output_kind != RequestOutputKind.DELTA:
                            choices[choice.index].clear()
                        choices[choice.index] += choice.token_ids
                    yield output
        finally:
            if row is not None and choices:
                self._scorer.submit(self._score, row, params, choices).add_done_callback(
                    _log_failure
                )

    async def beam_search(self, outputs: Outputs, request_id: str) -> Outputs:
        await self._admit(request_id, "beam search", None, None)
        _in_beam_search.set(True)
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    yield output
        finally:
            _in_beam_search.set(False)

    async def _admit(self, request_id: str, cause: str | None, params: Any, lora: Any) -> Recorded:
        visit = current_visit.get(Visit())
        try:
            entry = self._entry(visit, request_id, cause, params, lora)
            done: Future[Recorded] = Future()
            self._waiting.put((entry, done))
            self._writer.submit(self._write_waiting)
            row: Recorded = await asyncio.wrap_future(done)
        except (VLLMValidationError, GracefulHTTPError) as error:
            visit.refusal = error
            metrics.REQUESTS.labels("refused").inc()
            raise
        visit.admitted = True
        metrics.REQUESTS.labels("unmarked" if cause else "marked").inc()
        return row

    def _entry(
        self, visit: Visit, request_id: str, cause: str | None, params: Any, lora: Any
    ) -> Entry:
        settings, caller = self._settings, visit.caller or None
        if not visit.authenticated:
            raise GracefulHTTPError("Unauthorized", HTTPStatus.UNAUTHORIZED)
        require_allowed(cause, settings)
        per_caller = settings.payload == "caller"
        if (per_caller and not caller) or len(caller or "") > MAX_LABEL:
            raise VLLMValidationError(
                f"The {settings.caller_header} header needs 1 to {MAX_LABEL} characters."
            )
        # Clients can choose request ids, and JSON can hold text that isn't valid Unicode.
        request_id = request_id[:MAX_LABEL].encode(errors="replace").decode()
        entry = Entry(request_id, lora.lora_name if lora else self._model, caller)
        if cause:
            return entry
        payload = given_payload(params, settings)
        return entry._replace(payload=payload, numbered=payload is None, per_caller=per_caller)

    def _write_waiting(self) -> None:
        """Requests that arrived during the last write share this one."""
        queued = [self._waiting.get() for _ in range(self._waiting.qsize())]
        waiting = [(entry, done) for entry, done in queued if done.set_running_or_notify_cancel()]
        if not waiting:
            return
        settings = self._settings
        try:
            results = self._ledger.record(
                settings.key_id, settings.numbers, [e for e, _ in waiting]
            )
        except Exception as error:
            logger.error("%s", error)
            results = [LedgerError("The watermark ledger can't be written.")] * len(waiting)
        for (_, done), result in zip(waiting, results, strict=True):
            if isinstance(result, LedgerError):
                done.set_exception(GracefulHTTPError(str(result), HTTPStatus.SERVICE_UNAVAILABLE))
            else:
                done.set_result(result)
        metrics.NUMBERS_LEFT.set(left := self._ledger.share_left)
        if left < WARN_BELOW and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARN_EVERY_SECONDS
            logger.warning(
                "Only %.0f%% of the record numbers are left; make a new key.", 100 * left
            )

    def _score(self, row: Recorded, params: Any, choices: dict[int, list[int]]) -> None:
        """A row holds its weakest choice."""
        key, scored = self._settings.key, []
        for index, ids in choices.items():
            mark, bits = mark_of(params, key, index), 0.0
            if mark is not None:
                bits = self._detector.evidence_bits(key.vocabulary.decode(ids), mark)
                metrics.EVIDENCE.observe(bits)
            scored.append((bits, len(ids)))
        bits, length = min(scored)
        self._writer.submit(self._ledger.finish, row.row, length, bits).add_done_callback(
            _log_failure
        )


def _log_failure(done: Future[None]) -> None:
    if error := done.exception():
        logger.error("A response's evidence wasn't recorded: %s", error)
