"""The keyed agent beside the paper's trained agents. A full run writes docs/labyrinth.md."""

import argparse
import json

from . import keyed, world


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.labyrinth", description=__doc__)
    parser.add_argument("--keyed-only", action="store_true", help="train and write nothing")
    parser.add_argument("--json", action="store_true", help="print the keyed accuracies as JSON")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--labyrinths", type=int, default=100)
    parser.add_argument("--cpu-minutes", type=float, default=60, help="for the paper's system")
    args = parser.parse_args()

    labyrinths = world.labyrinths(args.labyrinths, args.seed)
    trials = {
        (bits, noise): keyed.trials(labyrinths, bits, noise, args.seed, repeats=20)
        for bits in keyed.BITS
        for noise in (0.0, 0.4)
    }
    accuracy = {bits: {} for bits in keyed.BITS}
    for (bits, noise), rows in trials.items():
        accuracy[bits][noise] = round(rows[..., 2].mean(), 4)
        if not args.json:
            print(f"{bits} bits, {noise:.0%} random moves: {accuracy[bits][noise]:.1%} read right")
    if args.json:
        print(json.dumps({"accuracy": accuracy}))
    if not args.keyed_only:
        from .comparison import write_page

        write_page(labyrinths, trials, args.seed, args.cpu_minutes)


main()
