"""Between vLLM's generators and the core's admission: requests in, finished choices out."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from http import HTTPStatus
from typing import Any

from vllm.logger import init_logger
from vllm.sampling_params import RequestOutputKind

from covert_logits.pick.obstacles import BEAM_SEARCH
from covert_logits.serving.admission import Admission
from covert_logits.serving.evidence import Choice, EvidenceRecorder
from covert_logits.serving.finishing import Finisher
from covert_logits.serving.ledger import Recorded
from covert_logits.serving.policy import OfflinePolicy, RefusalError, Request
from covert_logits.serving.settings import ServerSettings

from . import metrics
from .middleware import Visit, current_visit
from .shown import Generated, Shown
from .stamp import mark_of, stamped
from .tokenizer import key_for
from .translate import as_vllm_error, request_of, response_id, token_is_unseen

logger = init_logger("vllm.covert_logits")
_in_beam_search: ContextVar[bool] = ContextVar("covert_logits_in_beam_search", default=False)
Outputs = AsyncGenerator[Any, None]


def stamp_offline(params: Any, policy: OfflinePolicy) -> Any:
    request, params = request_of(params, policy.settings.floor)
    try:
        return stamped(params, policy.payloads_for(request))
    except RefusalError as refusal:
        raise as_vllm_error(refusal) from None


class Frontend:
    def __init__(self, settings: ServerSettings, config: Any) -> None:
        self._key, self._floor = key_for(config.model_config, settings.key), settings.floor
        self._model: str = settings.model_name or config.model_config.served_model_name
        # A server that offloads its cache has the role "kv_both", and clients of its own.
        self._prefills = getattr(config.kv_transfer_config, "kv_role", None) == "kv_producer"
        self._shown = Shown(config, self._key.vocabulary)
        metrics.start(settings.key_id, self._model)
        self.admission = Admission(settings, logger, metrics.report_ledger)
        self._finisher = Finisher(settings.ledger, logger)
        report = partial(metrics.report_choice, settings.key_id)
        self._evidence = EvidenceRecorder(
            self._key, self._finisher, logger, report, lookahead=bool(settings.lookahead)
        )
        logger.info("Marking with key %s; the ledger is %s.", settings.key_id, settings.ledger)
        if settings.lookahead:
            logger.info("Looking ahead with %s.", settings.lookahead)

    def close(self) -> None:
        for part in (self._evidence, self._finisher, self.admission):
            part.close()

    async def generate(
        self, run: Callable[[Any], Outputs], prompt: Any, params: Any, request_id: str, options: Any
    ) -> Outputs:
        """`options` are the other arguments of vLLM's `generate`."""
        request, rows = None, list[Recorded]()
        if not _in_beam_search.get():  # whose single steps have the search's row
            request, params = self._request_of(prompt, params, request_id)
            request, rows = await self._admit(request, request_id, options.get("lora_request"))
        params = stamped(params, [row.payload for row in rows])
        choices: dict[int, Generated] = defaultdict(Generated)
        try:
            async with aclosing(run(params)) as outputs:
                async for output in outputs:
                    if request and not choices and output.outputs:
                        _count_served(request)
                    _gather(output, choices, is_delta=params.output_kind == RequestOutputKind.DELTA)
                    yield output
        except Exception:
            if request and not choices:  # vLLM itself turned it down
                self._finisher.withdraw([row.row for row in rows])
                metrics.REQUESTS.labels("refused").inc()
            raise
        finally:
            if request and choices:
                parsing = options.get("reasoning_parser_kwargs")
                shown = {
                    i: Choice(
                        partial(self._shown.ids_of, one, parsing), mark_of(params, self._key, i)
                    )
                    for i, one in choices.items()
                }
                self._evidence.submit(rows, shown, request.model)

    async def beam_search(self, outputs: Outputs, request_id: str) -> Outputs:
        request, _ = await self._admit(Request(obstacle=BEAM_SEARCH.cause), request_id, None)
        _count_served(request)
        metrics.RESPONSES.labels(self._key.key_id, request.model).inc()
        _in_beam_search.set(True)
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    yield output
        finally:
            _in_beam_search.set(False)

    def _request_of(self, prompt: Any, params: Any, request_id: str) -> tuple[Request, Any]:
        if isinstance(prompt, AsyncGenerator):
            return Request(obstacle="streaming input"), params
        route = current_visit.get(Visit()).route
        unseen = token_is_unseen(params, route, request_id, prefills=self._prefills)
        return request_of(params, self._floor, only_reads=unseen)

    async def _admit(
        self, request: Request, request_id: str, lora: Any
    ) -> tuple[Request, list[Recorded]]:
        visit = current_visit.get(Visit())
        request = request._replace(
            request_id=response_id(request_id, visit.route),
            model=lora.lora_name if lora else self._model,
            caller=visit.caller,
            authenticated=visit.authenticated,
            covert_id=visit.id,
        )
        try:
            rows = await self.admission.admit(request)
        except RefusalError as refusal:
            visit.refuse(error := as_vllm_error(refusal))
            ours = refusal.status == HTTPStatus.SERVICE_UNAVAILABLE
            metrics.REQUESTS.labels("failed" if ours else "refused").inc()
            raise error from None
        visit.admit(has_rows=bool(rows), floor=request.floor)
        return request, rows


def _gather(output: Any, choices: dict[int, Generated], *, is_delta: bool) -> None:
    for new in output.outputs:
        choice = choices[new.index]
        if not is_delta:
            choice.ids.clear()
            choice.texts.clear()
        choice.ids += new.token_ids
        choice.texts.append(new.text)
        choice.prompt = choice.prompt or output.prompt_token_ids or ()


def _count_served(request: Request) -> None:
    served = "unmarked" if request.obstacle else "marked"
    metrics.REQUESTS.labels("read" if request.only_reads else served).inc()
    metrics.FLOORED.inc(bool(request.floor))
