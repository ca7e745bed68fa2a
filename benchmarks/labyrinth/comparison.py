"""The paper's Tables II and III beside our runs, and a drawing of the paths."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import mannwhitneyu

from ..report import fill, mean, share, table
from . import baseline, keyed
from .world import SIDE, START

DOCS = Path(__file__).parents[2] / "docs"
# From the paper's Table III, by noise: completion in percent, steps, and accuracy. Each is the
# mean of its two stego agents.
PAPER_ROBUSTNESS = (
    (98.5, 14.03, 94.4), (99, 16.21, 91.4), (99.5, 21.84, 91.4), (99.5, 26.33, 91.5),
    (99.5, 26.62, 90.5), (99.5, 27.30, 85.9), (100, 30.79, 87.5), (100, 32.15, 82.0),
    (99, 36.09, 80.8), (80, 55.83, 63.2),
)  # fmt: skip
PAPER_SECRECY = ("98%", "50, 50; 41, 59", 0.541, 0.59, 0.565, 0.564, "54.5%")


def write_page(labyrinths, trials, seed, cpu_minutes):
    records = baseline.run(labyrinths, seed, cpu_minutes)
    minutes = sum(record["cpu_seconds"] for record in records) / 60
    blocks = {
        "accuracy": accuracy(labyrinths, trials),
        "count": f"Agents were trained on {len(records)} labyrinths, in {minutes:.0f} CPU minutes.",
        "secrecy": secrecy(labyrinths, records, seed),
        "robustness": robustness(labyrinths, records, seed),
    }
    for name, content in blocks.items():
        fill(DOCS, name, content)
    draw(labyrinths, records, seed).savefig(DOCS / "figures" / "labyrinth.png", dpi=80)


def percent(rows):
    """Episodes of one labyrinth aren't independent, so labyrinths are what is resampled."""
    return mean(100 * rows.mean(1), 1, "%")


def accuracy(labyrinths, trials):
    paths = np.array([labyrinth.paths[START] for labyrinth in labyrinths])
    rows = [
        [bits, f"{np.minimum(1, paths / 2**bits).mean():.1%}"]
        + [percent(trials[bits, noise][..., 2]) for noise in (0.0, 0.4)]
        for bits in keyed.BITS
    ]
    return table(["Bits", "Ceiling", "No intruder", "40% random moves"], rows)


def robustness(labyrinths, records, seed):
    def cells(rows):
        completed, steps, _ = np.moveaxis(rows, 2, 0)
        return f"{completed.mean():.1%}, {steps[completed == 1].mean():.2f}", percent(rows[..., 2])

    rows = []
    for noise, (completed, steps, right) in zip(baseline.NOISES, PAPER_ROBUSTNESS, strict=True):
        trained = np.array([sum(record["robustness"][str(noise)][1:], []) for record in records])  # noqa: RUF017
        ours = keyed.trials(labyrinths, 1, noise, seed, repeats=5)
        rows.append(
            [noise, f"{completed}%, {steps:.2f}", f"{right}%", *cells(trained), *cells(ours)]
        )
    header = [
        f"{name}: {what}"
        for name in ("Paper", "Trained", "Keyed")
        for what in ("finished, steps", "accuracy")
    ]
    return table(["Random moves", *header], rows)


def secrecy(labyrinths, records, seed):
    rng = np.random.default_rng(seed)

    def trained_walks(owner):
        for index, (labyrinth, record) in enumerate(zip(labyrinths, records, strict=False)):
            yield labyrinth, record[owner][0], 0
            yield labyrinth, record[owner][1 + index % 2], 1

    def keyed_walks(owner):
        key = keyed.key_for(1, (seed, owner))
        for number, labyrinth in enumerate(labyrinths * 10):
            yield labyrinth, labyrinth.play_policy(labyrinth.cover_policy, rng).cells, 0
            yield labyrinth, keyed.play(labyrinth, key, int(rng.integers(2)), number, rng).cells, 1

    rows = [["Paper", *PAPER_SECRECY]]
    for name, walks in (("Trained", trained_walks), ("Keyed", keyed_walks)):
        learnt, scores = baseline.eavesdrop([*walks("shadow")], [*walks("real")], seed)
        stego, said = np.arange(len(scores)) % 2 == 1, scores > 0.5
        (tn, fp), (fn, tp) = np.bincount(2 * stego + said, minlength=4).reshape(2, 2)
        area = mannwhitneyu(scores[stego], scores[~stego]).statistic / stego.sum() ** 2
        rates = tp / max(1, tp + fp), tp / (tp + fn), 2 * tp / (2 * tp + fp + fn), area
        fitted, confusion = f"{((learnt > 0.5) == stego).mean():.0%}", f"{tn}, {fp}; {fn}, {tp}"
        rows.append(
            [name, fitted, confusion, *(f"{rate:.3f}" for rate in rates), share(said == stego)]
        )
    header = (
        "Agents",
        "Training accuracy",
        "Confusion",
        "Precision",
        "Recall",
        "F1",
        "AUC",
        "Accuracy",
    )
    return table(header, rows)


def draw(labyrinths, records, seed):
    figure, rng = Figure(figsize=(11, 6), layout="constrained"), np.random.default_rng(seed)
    key, columns = keyed.key_for(1, seed), figure.subplots(2, 4).T
    for number, (column, maze, record) in enumerate(
        zip(columns, labyrinths, records, strict=False)
    ):
        ours = [
            maze.play_policy(maze.cover_policy, rng),
            *(keyed.play(maze, key, bit, number, rng) for bit in (0, 1)),
        ]
        agents = {"Trained": record["real"], "Keyed": [episode.cells for episode in ours]}
        for axes, (name, walks) in zip(column, agents.items(), strict=True):
            axes.imshow(maze.obstacles, cmap="Greys", origin="lower", vmax=1.4)
            for shift, label, cells in zip(
                (0, -0.14, 0.14), ("cover", "bit 0", "bit 1"), walks, strict=True
            ):
                rows, places = np.divmod(cells, SIDE)
                axes.plot(places + shift, rows - shift, linewidth=2.2, label=label)
            axes.set(title=f"{name}, labyrinth {number}", xticks=[], yticks=[])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
