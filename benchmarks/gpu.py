"""Check and time the fused step on a GPU: `python -m benchmarks.gpu`, from a clone.

It needs only torch (with numpy) and Triton, and downloads nothing. If vLLM is installed, its
native watermark kernel is timed beside ours.
"""

import sys
from importlib.util import find_spec

import torch
from triton.testing import do_bench

from covert_logits.pick import fused, portable
from covert_logits.pick.agreement import agreement, random_state
from covert_logits.pick.state import Overrides

VOCAB_SIZE, HISTORY = 151_936, 256


def make_step(backend, rows, vocab_size, device):
    """All that a decoding step does: take in one token, pick, and write the one-hot rows."""
    state, slots = random_state(rows, vocab_size, device), torch.arange(rows, device=device)
    tokens = torch.randint(vocab_size, (rows, HISTORY), device=device)
    logits = 3 * torch.randn((rows, vocab_size), device=device)
    out, nothing, zero = torch.empty_like(logits), slots.new_empty((rows, 0)), slots * 0
    overrides, one = Overrides(nothing, nothing.float()), zero + 1

    def step():
        state.seen.zero_()
        backend.commit(state, slots, tokens, zero, one, 1)
        contexts = backend.choose_contexts(state, slots, nothing)
        picked = backend.choose_tokens(state, logits, slots, contexts, state.seen, overrides)
        backend.force(logits, picked, -torch.inf, out)

    return step, state


def native_milliseconds(rows, device):
    from vllm.v1.worker.gpu.sample.watermark import philox_gumbel_sample

    logits = 3 * torch.randn((rows, VOCAB_SIZE), device=device)
    contexts = torch.randint(VOCAB_SIZE, (rows, 4), device=device)
    return do_bench(lambda: philox_gumbel_sample(logits, contexts, 1234), return_mode="median")


def main():
    if not torch.cuda.is_available():
        return "This needs a GPU."
    device = torch.device("cuda")
    share = agreement(fused, portable, device, rows=256, vocab_size=VOCAB_SIZE)
    print(f"{torch.cuda.get_device_name()}: {share:.1%} of 256 picks equal the torch version's")
    for rows in (1, 8, 32, 256):
        step, _ = make_step(fused, rows, VOCAB_SIZE, device)
        step()
        torch.cuda.set_sync_debug_mode("error")
        step()
        torch.cuda.set_sync_debug_mode("default")
        median, low, high = do_bench(step, quantiles=[0.5, 0.1, 0.9])
        line = f"batch {rows:3}: {median:.3f} ms ({low:.3f} to {high:.3f}), no host synchronisation"
        if find_spec("vllm"):
            line += f"; vLLM's kernel {native_milliseconds(rows, device):.3f} ms"
        print(line)
    return None if share >= 0.95 else "The kernels disagree with the torch version."


if __name__ == "__main__":
    sys.exit(main())
