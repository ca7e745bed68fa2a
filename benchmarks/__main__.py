"""Run the benchmarks, and write their tables and plots into the pages under docs/."""

import argparse
import importlib
import os
import shutil
from pathlib import Path

from filelock import FileLock

from .cache import FOLDER

SECTIONS = (
    "answers", "floors", "contexts", "ledgers", "admission", "assistants", "recovery", "robustness",
    "presence", "quality", "lookahead", "extra_time", "drafts", "assisted", "documents", "steps",
    "serving", "reading", "release", "features",
)  # fmt: skip
DOCS = Path(__file__).parent.parent / "docs"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--quick", action="store_true", help="few short texts; writes to the cache")
    parser.add_argument("--prompts", metavar="FILE", help="chat prompts (default: a built-in set)")
    parser.add_argument("--human", metavar="FILE", help="human texts (default: Python's reference)")
    parser.add_argument("--heads", metavar="FILE", nargs="+", default=(), help="from train-heads")
    args = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", VLLM_TARGET_DEVICE="cpu")
    os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")  # all of it runs on the CPU

    from .report import fill
    from .setup import Run

    folder = FOLDER / "quick" if args.quick else DOCS
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    if args.quick:
        for page in DOCS.glob("*.md"):
            shutil.copy(page, folder)
    run = Run(args.quick, args.prompts, args.human, tuple(args.heads), folder / "figures")
    for section in args.only:
        for name, content in importlib.import_module(f"benchmarks.{section}").measure(run).items():
            print(f"\n{name}\n{content}", flush=True)
            with FileLock(FOLDER / "page.lock"):
                fill(folder, name, content)


if __name__ == "__main__":  # a benchmark's worker processes import this
    main()
