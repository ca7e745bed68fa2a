"""Between vLLM's generators and the core's admission: requests in, finished choices out."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from vllm.logger import init_logger
from vllm.sampling_params import RequestOutputKind

from covert_logits.pick.obstacles import BEAM_SEARCH
from covert_logits.serving.admission import Admission
from covert_logits.serving.evidence import Choice, EvidenceRecorder
from covert_logits.serving.ledger import Recorded
from covert_logits.serving.policy import OfflinePolicy, RefusalError, Request
from covert_logits.serving.settings import ServerSettings
from covert_logits.serving.sqlite_ledger import SqliteLedger

from . import metrics
from .middleware import Visit, current_visit
from .stamp import mark_of, stamped
from .translate import as_vllm_error, request_of

logger = init_logger("vllm.covert_logits")
_in_beam_search: ContextVar[bool] = ContextVar("covert_logits_in_beam_search", default=False)
Outputs = AsyncGenerator[Any, None]


def stamp_offline(params: Any, policy: OfflinePolicy) -> Any:
    try:
        return stamped(params, policy.payloads_for(request_of(params)))
    except RefusalError as refusal:
        raise as_vllm_error(refusal) from None


class Frontend:
    def __init__(self, settings: ServerSettings, model: str) -> None:
        self._key, self._model = settings.key, model
        ledger = SqliteLedger(settings.ledger, writable=True)
        self._admission = Admission(settings, ledger, logger, metrics.NUMBERS_LEFT.set)
        self._evidence = EvidenceRecorder(
            settings, self._admission, logger, metrics.EVIDENCE.observe
        )
        logger.info("Marking with key %s; the ledger is %s.", settings.key_id, settings.ledger)

    async def generate(
        self, run: Callable[[Any], Outputs], prompt: Any, params: Any, request_id: str, lora: Any
    ) -> Outputs:
        rows: list[Recorded] = []
        if _in_beam_search.get():  # one of its single steps; the search has a row already
            params = stamped(params, [])
        else:
            request = request_of(params)
            if isinstance(prompt, AsyncGenerator):
                request = request._replace(obstacle="streaming input", only_reads=False)
            rows = await self._admit(request, request_id, lora)
            params = stamped(params, [row.payload for row in rows])
        ids: dict[int, list[int]] = defaultdict(list)
        try:
            async with aclosing(run(params)) as outputs:
                async for output in outputs:
                    for choice in output.outputs:
                        if params.output_kind != RequestOutputKind.DELTA:
                            ids[choice.index].clear()
                        ids[choice.index] += choice.token_ids
                    yield output
        finally:
            if ids:
                choices = {i: Choice(ids[i], mark_of(params, self._key, i)) for i in ids}
                self._evidence.submit(rows, choices)

    async def beam_search(self, outputs: Outputs, request_id: str) -> Outputs:
        await self._admit(Request(obstacle=BEAM_SEARCH.cause), request_id, None)
        _in_beam_search.set(True)
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    yield output
        finally:
            _in_beam_search.set(False)

    async def _admit(self, request: Request, request_id: str, lora: Any) -> list[Recorded]:
        visit = current_visit.get(Visit())
        request = request._replace(
            request_id=request_id,
            model=lora.lora_name if lora else self._model,
            caller=visit.caller,
            authenticated=visit.authenticated,
        )
        try:
            rows = await self._admission.admit(request)
        except RefusalError as refusal:
            visit.refusal = error = as_vllm_error(refusal)
            metrics.REQUESTS.labels("refused").inc()
            raise error from None
        visit.admitted = True
        served = "unmarked" if request.obstacle else "marked"
        metrics.REQUESTS.labels("read" if request.only_reads else served).inc()
        return rows
