"""What wraps vLLM's methods in a worker: the draw itself, after all of vLLM's own warpers."""

import functools
from typing import Any

from covert_logits import CannotMarkError
from covert_logits.pick.state import Picks

from .hooks import wrap


def _processor_of(sampler: Any) -> Any:
    """Ours, or None in an unmarked engine."""
    processors = getattr(sampler, "logits_processors", ())
    return next((one for one in reversed(processors) if hasattr(one, "picks_made")), None)


@functools.cache
def install_runner_hooks() -> None:
    _hook_draws()
    _hook_runner()


def _hook_draws() -> None:
    from vllm.v1.worker.gpu.sample import sampler as sampling
    from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

    @wrap(sampling.Sampler, "add_request")
    def add_request(original: Any, sampler: Any, req_idx: int, sampling_params: Any) -> None:
        """A model's own sampler may draw inside its output layer, unless a request needs more."""
        original(sampler, req_idx, sampling_params)
        if type(sampler) is not sampling.Sampler and _processor_of(sampler):
            sampler.needs_logits_processing[req_idx] = True

    @wrap(sampling.Sampler, "sample")
    def sample(original: Any, sampler: Any, logits: Any, *batch: Any, **options: Any) -> Any:
        ours, (row_slots, slots, slots_on_host, positions, *_) = _processor_of(sampler), batch
        marked = ours and ours.marked(slots_on_host)
        if not (ours and (marked.any() or ours.is_warming_up)):
            return original(sampler, logits, *batch, **options)
        states, drawn = sampler.sampling_states, None
        if not marked.any():
            drawn, final = original(sampler, logits, *batch, **options)
        else:
            final = sampler.apply_sampling_params(logits, *batch)
            if not marked.all():
                drawn = sampling.gumbel_sample(
                    final, row_slots, states.temperature.gpu, states.seeds.gpu, positions,
                    apply_temperature=False, is_drafting=False, use_fp64=sampler.use_fp64_gumbel,
                )  # fmt: skip
        return ours.draw(final, slots, positions, states.temperature.gpu, drawn), final

    @wrap(RejectionSampler, "_verify")
    def verify(original: Any, verifier: Any, *arguments: Any) -> Any:
        logits, _, drafts, positions, starts, slots, slots_on_host, row_slots, *rest = arguments
        ours = _processor_of(verifier.sampler)
        marked = ours and ours.marked(slots_on_host)
        if not (ours and (marked.any() or ours.is_warming_up)):
            return original(verifier, *arguments)
        if marked.all():
            batch = row_slots, slots, slots_on_host, positions, drafts, *rest
            final, verified = verifier.sampler.apply_sampling_params(logits, *batch), None
        else:
            final, tokens, counts = original(verifier, *arguments)
            verified = Picks(tokens, counts)
        return final, *ours.verify(final, slots, starts, drafts, verified)


def _hook_runner() -> None:
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner

    def lookahead_of(runner: Any) -> Any:
        return getattr(_processor_of(runner.sampler), "lookahead", None)

    @wrap(GPUModelRunner, "sample")
    def sample(original: Any, runner: Any, hidden_states: Any, batch: Any, *rest: Any) -> Any:
        if not (ours := _processor_of(runner.sampler)):
            return original(runner, hidden_states, batch, *rest)
        ours.observe(runner.model, hidden_states, batch.logits_indices)
        before, output = ours.picks_made, original(runner, hidden_states, batch, *rest)
        # With sharded sampling, a rank may own none of a step's requests.
        is_due = runner.batch_sharder is None and ours.marked(batch.idx_mapping_np).any()
        if is_due and ours.picks_made == before:
            raise CannotMarkError("This model's own sampler draws without the mark.")
        return output

    @wrap(GPUModelRunner, "finish_requests")
    def finish_requests(original: Any, runner: Any, schedule: Any) -> None:
        if lookahead := lookahead_of(runner):
            slots = runner.req_states.req_id_to_index
            for request_id in slots.keys() & (schedule.preempted_req_ids or ()):
                lookahead.suspend(request_id, slots[request_id])
            for request_id in schedule.finished_req_ids:
                lookahead.forget(request_id)
        original(runner, schedule)

    @wrap(GPUModelRunner, "add_requests")
    def add_requests(original: Any, runner: Any, schedule: Any) -> None:
        original(runner, schedule)
        if lookahead := lookahead_of(runner):
            for request in schedule.scheduled_new_reqs:
                lookahead.resume(request.req_id, runner.req_states.req_id_to_index[request.req_id])
