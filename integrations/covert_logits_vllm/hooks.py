"""All that wraps vLLM's own methods. For an unmarked engine, each wrapper does nothing."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .flags import add_flags, apply_flags


def _wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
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
    from vllm.engine.arg_utils import EngineArgs

    @_wrap(EngineArgs, "add_cli_args")
    def add_cli_args(original: Any, parser: Any) -> Any:
        add_flags(parser := original(parser))

        @_wrap(parser, "parse_known_args")
        def parse_known_args(parse: Any, *args: Any, **kwargs: Any) -> Any:
            parsed = parse(*args, **kwargs)
            try:
                apply_flags(parsed[0])
            except ValueError as error:
                parser.exit(2, f"covert-logits: {error}\n")
            return parsed

        return parser

    @_wrap(EngineArgs, "create_engine_config")
    def create_engine_config(original: Any, *args: Any, **kwargs: Any) -> Any:
        config = original(*args, **kwargs)
        if (
            isinstance(config.additional_config, dict)
            and "covert_logits" in config.additional_config
        ):
            from .config import settings_of
            from .startup import check

            if settings := settings_of(config):
                check(config, settings)
            _install_frontend_hooks()
        return config


@functools.cache
def _install_frontend_hooks() -> None:
    from vllm.entrypoints.generate.beam_search.online import BeamSearchOnlineMixin
    from vllm.v1.engine.async_llm import AsyncLLM
    from vllm.v1.engine.llm_engine import LLMEngine

    from covert_logits.serving.policy import OfflinePolicy

    from .config import settings_of
    from .frontend import Frontend, stamp_offline

    @_wrap(AsyncLLM, "__init__")
    def start_server(
        original: Any, engine: Any, vllm_config: Any, *args: Any, **kwargs: Any
    ) -> None:
        settings = settings_of(vllm_config)
        engine.covert = settings and Frontend(settings, vllm_config.model_config.served_model_name)
        original(engine, vllm_config, *args, **kwargs)

    @_wrap(AsyncLLM, "generate")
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
        return engine.covert.generate(
            run, prompt, sampling_params, request_id, options.get("lora_request")
        )

    @_wrap(BeamSearchOnlineMixin, "beam_search")
    def beam_search(
        original: Any, server: Any, prompt: Any, request_id: str, *args: Any, **kwargs: Any
    ) -> Any:
        outputs = original(server, prompt, request_id, *args, **kwargs)
        frontend = getattr(server.engine_client, "covert", None)
        return frontend.beam_search(outputs, request_id) if frontend else outputs

    @_wrap(LLMEngine, "add_request")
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


@functools.cache
def install_runner_hooks() -> None:
    """Lookahead needs what a logits processor isn't given: hidden states, and preemptions."""
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner

    def lookahead_of(runner: Any) -> Any:
        processors = getattr(runner.sampler, "logits_processors", [None])
        return getattr(processors[-1], "lookahead", None)

    @_wrap(GPUModelRunner, "sample")
    def sample(original: Any, runner: Any, hidden_states: Any, input_batch: Any, *rest: Any) -> Any:
        if lookahead_of(runner):
            states = hidden_states[input_batch.logits_indices]
            runner.sampler.logits_processors[-1].observe(runner.model, states)
        return original(runner, hidden_states, input_batch, *rest)

    @_wrap(GPUModelRunner, "finish_requests")
    def finish_requests(original: Any, runner: Any, schedule: Any) -> None:
        if lookahead := lookahead_of(runner):
            slots = runner.req_states.req_id_to_index
            for request_id in slots.keys() & (schedule.preempted_req_ids or ()):
                lookahead.suspend(request_id, slots[request_id])
            for request_id in schedule.finished_req_ids:
                lookahead.forget(request_id)
        original(runner, schedule)

    @_wrap(GPUModelRunner, "add_requests")
    def add_requests(original: Any, runner: Any, schedule: Any) -> None:
        original(runner, schedule)
        if lookahead := lookahead_of(runner):
            for request in schedule.scheduled_new_reqs:
                lookahead.resume(request.req_id, runner.req_states.req_id_to_index[request.req_id])
