"""Check and time the marked step on a GPU: `python -m benchmarks.gpu`, from a clone.

It downloads nothing. If vLLM is installed, its own draws are timed beside ours.
"""

import argparse
import importlib
import sys
import time

import torch

SECTIONS = ("checks", "steps", "generation")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    sections = parser.parse_args().only
    if not torch.cuda.is_available():
        return f"This needs a GPU, and torch {torch.__version__} sees none."
    import triton

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    began = time.perf_counter()
    for section in sections:
        torch.manual_seed(0)
        module = importlib.import_module(f"benchmarks.gpu.{section}")
        for name, content in module.measure(torch.device("cuda", 0)):
            print(f"\n<!-- {name} -->\n{content}\n<!-- end -->", flush=True)
    print(f"\nAll in {time.perf_counter() - began:.0f} s")
    return None


if __name__ == "__main__":
    sys.exit(main())
