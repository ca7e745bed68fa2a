"""What wraps vLLM's methods outside its workers. For an unmarked engine, each does nothing."""

import asyncio
import functools
import inspect
from collections.abc import Callable
from typing import Any

from .flags import CONFIG_NAME, add_flags, apply_flags


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a method by the decorated function, which gets the original as its first argument."""

    def install(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        setattr(owner, name, staticmethod(wrapped) if static else wrapped)

    return install


@functools.cache
def install_engine_hooks() -> None:
    from vllm.config import VllmConfig
    from vllm.engine.arg_utils import EngineArgs

    @wrap(VllmConfig, "compile_factors")
    def compile_factors(original: Any, *args: Any, **kwargs: Any) -> Any:
        """Our settings change no compiled graph, so all replicas can share one cache."""
        factors = original(*args, **kwargs)
        if isinstance(extra := factors.get("additional"), dict) and CONFIG_NAME in extra:
            factors["additional"] = {name: v for name, v in extra.items() if name != CONFIG_NAME}
            if not factors["additional"]:
                del factors["additional"]
        return factors

    @wrap(EngineArgs, "add_cli_args")
    def add_cli_args(original: Any, parser: Any) -> Any:
        add_flags(parser := original(parser))

        @wrap(parser, "parse_known_args")
        def parse_known_args(parse: Any, *args: Any, **kwargs: Any) -> Any:
            parsed = parse(*args, **kwargs)
            try:
                apply_flags(parsed[0])
            except ValueError as error:
                parser.exit(2, f"covert-logits: {error}\n")
            return parsed

        return parser

    @wrap(EngineArgs, "create_engine_config")
    def create_engine_config(original: Any, *args: Any, **kwargs: Any) -> Any:
        config = original(*args, **kwargs)
        if isinstance(config.additional_config, dict) and CONFIG_NAME in config.additional_config:
            from .startup import prepare

            prepare(config)
            _install_frontend_hooks()
        return config


@functools.cache
def _install_frontend_hooks() -> None:
    from vllm.entrypoints.generate.beam_search.online import BeamSearchOnlineMixin
    from vllm.entrypoints.openai.completion.protocol import CompletionRequest
    from vllm.entrypoints.openai.responses.serving import OpenAIServingResponses
    from vllm.v1.engine.async_llm import AsyncLLM
    from vllm.v1.engine.exceptions import EngineDeadError
    from vllm.v1.engine.llm_engine import LLMEngine

    from covert_logits.serving.policy import OfflinePolicy

    from .config import settings_of
    from .frontend import Frontend, stamp_offline
    from .middleware import current_visit

    @wrap(AsyncLLM, "__init__")
    def start_server(
        original: Any, engine: Any, vllm_config: Any, *args: Any, **kwargs: Any
    ) -> None:
        settings = settings_of(vllm_config)
        engine.covert = settings and Frontend(settings, vllm_config)
        original(engine, vllm_config, *args, **kwargs)

    @wrap(AsyncLLM, "shutdown")
    def shutdown(original: Any, engine: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(engine, *args, **kwargs)
        finally:
            if frontend := getattr(engine, "covert", None):
                frontend.close()

    @wrap(AsyncLLM, "check_health")
    async def check_health(original: Any, engine: Any) -> None:
        """It is the one error that /health and /ping answer with 503."""
        await original(engine)
        if (frontend := getattr(engine, "covert", None)) and not frontend.admission.state().works:
            raise EngineDeadError(suppress_context=True)

    @wrap(CompletionRequest, "to_sampling_params")
    def to_sampling_params(original: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        """To score a prompt alone, vLLM draws a token and drops it. This leaves it no choice."""
        params = original(request, *args, **kwargs)
        if request.echo and request.max_tokens == 0 and current_visit.get(None):
            params.allowed_token_ids = [0]
        return params

    @wrap(OpenAIServingResponses, "create_responses")
    async def create_responses(
        original: Any, server: Any, request: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """A background response is answered once it is admitted, or it would stay queued."""
        result = await original(server, request, *args, **kwargs)
        task, visit = server.background_tasks.get(request.request_id), current_visit.get(None)
        if task and visit:
            task.add_done_callback(lambda done: visit.decided.set())
            await visit.decided.wait()
            if visit.refusal:
                await asyncio.gather(task, return_exceptions=True)
                for store in (server.response_store, server.msg_store, server.event_store):
                    store.pop(request.request_id, None)
                raise visit.refusal
        return result

    @wrap(AsyncLLM, "generate")
    def generate(
        original: Any,
        engine: Any,
        prompt: Any,
        sampling_params: Any,
        request_id: str,
        **options: Any,
    ) -> Any:
        run = functools.partial(original, engine, prompt, request_id=request_id, **options)
        if not getattr(engine, "covert", None):
            return run(sampling_params)
        return engine.covert.generate(run, prompt, sampling_params, request_id, options)

    @wrap(BeamSearchOnlineMixin, "beam_search")
    def beam_search(
        original: Any, server: Any, prompt: Any, request_id: str, *args: Any, **kwargs: Any
    ) -> Any:
        outputs = original(server, prompt, request_id, *args, **kwargs)
        frontend = getattr(server.engine_client, "covert", None)
        return frontend.beam_search(outputs, request_id) if frontend else outputs

    @wrap(LLMEngine, "add_request")
    def add_request(
        original: Any,
        engine: Any,
        request_id: str,
        prompt: Any,
        params: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if not hasattr(engine, "covert"):
            settings = settings_of(engine.vllm_config)
            engine.covert = settings and OfflinePolicy(settings)
        params = stamp_offline(params, engine.covert) if engine.covert else params
        return original(engine, request_id, prompt, params, *args, **kwargs)
