"""Lets vLLM's official wheel run on a CPU: `--worker-cls tests.server.cpu_worker.Worker`.

That wheel has no compiled CPU kernels, so torch stands in for them. The scheduler, the runner and
the sampler stay vLLM's own.
"""

import torch
from vllm.model_executor.layers import utils as layer_utils
from vllm.v1.attention.backends import cpu_attn
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker.cpu_worker import CPUWorker
from vllm.v1.worker.gpu.sample import logprob, sampler, states
from vllm.v1.worker.gpu.spec_decode import speculator


class Worker(CPUWorker):
    """Importing this module does the work."""


def store(keys, values, key_pages, value_pages, slots, *_, **__):
    real = slots >= 0
    page, place = slots[real] // key_pages.shape[2], slots[real] % key_pages.shape[2]
    key_pages[page, :, place], value_pages[page, :, place] = keys[real], values[real]


def paged_attention(**given):
    """Plain causal attention, one request at a time."""
    assert given["sliding_window"] == -1
    bounds, page_size = given["query_start_loc"].tolist(), given["key_cache"].shape[2]
    for request, length in enumerate(given["seq_lens"].tolist()):
        rows = slice(bounds[request], bounds[request + 1])
        queries = given["query"][rows].movedim(1, 0)
        pages = given["block_table"][request, : (length + page_size - 1) // page_size]
        keys, values = (
            given[name].movedim(1, 0)[:, pages].flatten(1, 2)[:, :length]
            for name in ("key_cache", "value_cache")
        )
        visible = torch.arange(length) <= torch.arange(length - queries.shape[1], length)[:, None]
        attended = torch.nn.functional.scaled_dot_product_attention(
            queries[None], keys[None], values[None], visible, scale=given["scale"], enable_gqa=True
        )
        given["output"][rows] = attended[0].movedim(0, 1)


# Triton's interpreter would take seconds for each of these passes over the vocabulary.
def divide_by_temperature(logits, slots, temperatures):
    chosen = temperatures[slots, None]
    logits.div_(chosen + (chosen == 0))


def cut_below_min_p(logits, slots, min_ps):
    floor = logits.max(1, keepdim=True).values + min_ps[slots, None].log()
    logits[logits < floor] = -torch.inf


def log_probabilities(logits, tokens):
    return logits.float().log_softmax(1).gather(1, tokens.long())


def draw(logits, slots, temperatures, seeds, positions, **_):
    tokens = []
    for row, slot, position in zip(logits.float(), slots, positions, strict=True):
        generator = torch.Generator().manual_seed(
            (int(seeds[slot]) * 1_000_003 + int(position)) % 2**63
        )
        ends = row.softmax(0).cumsum(0)
        drawn = torch.searchsorted(ends, ends[-1] * (1 - torch.rand((), generator=generator)))
        tokens.append(drawn.clamp(max=len(row) - 1) if temperatures[slot] else row.argmax())
    return torch.stack(tokens)


def use_torch_kernels():
    cpu_attn.ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    cpu_attn.ops.cpu_attn_reshape_and_cache = store
    cpu_attn.ops.cpu_attention_with_kv_cache = paged_attention
    torch.ops._C.init_cpu_memory_env = lambda *_: None
    layer_utils.check_cpu_sgl_kernel = lambda *_: False
    topk_topp_sampler.HAS_TRITON = False  # vLLM 0.35's kernel fails in the interpreter
    topk_topp_sampler.apply_top_k_top_p_cpu = topk_topp_sampler.apply_top_k_top_p_pytorch
    states.apply_temperature, states.apply_min_p = divide_by_temperature, cut_below_min_p
    sampler.gumbel_sample, logprob.compute_token_logprobs = draw, log_probabilities
    speculator.greedy_argmax = lambda logits: logits.argmax(-1)


use_torch_kernels()
