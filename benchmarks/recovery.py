"""Tokens needed, beside the multi-bit peers."""

import numpy as np
from matplotlib.figure import Figure

from .curves import curve_of
from .grid import BITS, HEADLINE, NO_NONCE, SCHEMES, by_size, headline
from .report import quotient, share, table
from .setup import COMPARED

COLOURS = {"ours": "#0b6e4f", "chunked Gumbel": "#d1495b", "WeaveMark": "#30638e", "BiMark": "#999"}
TARGETS = (("base", 1e-3, 58), ("base", 1e-6, 68), ("chat", 1e-3, 125), ("chat", 1e-6, 150))


def measure(run):
    plot(run)
    return {
        "targets": targets(run),
        "tokens": tokens(run),
        "ratios": ratios(run),
        "sizes": sizes(run),
        "no nonce": rates_without_nonce(run),
    }


def targets(run):
    rows = []
    for setting, alpha, length in TARGETS:
        cell = headline(run, setting)
        curve = curve_of(cell)
        found = share(curve.at(length, alpha)), curve.describe(curve.tokens(0.9, alpha))
        rows.append([setting, f"{cell.entropy:.2f}", cell.count, f"{alpha:g}", length, *found])
    header = (
        "Setting",
        "Entropy",
        "Texts",
        "alpha",
        "Target, tokens",
        "Recovered there",
        "Tokens for 90%",
    )
    return table(header, rows)


def tokens(run):
    rows, wrong, reads = [], 0, 0
    for setting, cells in HEADLINE.items():
        for name in cells:
            curve = curve_of(cell := headline(run, setting, name))
            needed = [
                curve.describe(curve.tokens(level, alpha))
                if alpha is None or name not in ("WeaveMark", "BiMark")
                else "no certificate"
                for alpha in (None, 1e-6)
                for level in (0.5, 0.9)
            ]
            rows.append([setting, name, cell.count, f"{cell.entropy:.2f}", *needed])
            if cell.scheme == "ours":
                wrong += ((curve.bit_errors > 0) & (curve.p_values <= 1e-6)).sum()
                reads += curve.p_values.size
    header = (
        "Setting",
        "Scheme",
        "Texts",
        "Entropy",
        "Guess, 50%",
        "Guess, 90%",
        "1e-6, 50%",
        "1e-6, 90%",
    )
    note = f"In these {reads:,} readings of our texts, {wrong} wrong payloads were certified."
    return f"{table(header, rows)}\n\n{note}"


def fewer(peer, ours, level, alpha):
    theirs, own = peer.tokens(level, alpha, seed=1), ours.tokens(level, alpha)
    if not np.isfinite(own[0]):
        return "we don't reach it"
    if not np.isfinite(theirs[0]):
        return f"over {peer.lengths[-1] / own[0]:.2f}x"
    return quotient(theirs, own, "x")


def ratios(run):
    rows = []
    for name, alpha, goal in (
        ("WeaveMark", None, "2x"),
        ("chunked Gumbel", 1e-6, "2x"),
        ("chunked Gumbel", None, ""),
    ):
        for setting in COMPARED:
            peer = curve_of(headline(run, setting, name))
            own = [curve_of(headline(run, setting, key)) for key in ("ours", NO_NONCE)]
            found = [fewer(peer, curve, level, alpha) for level in (0.9, 0.5) for curve in own]
            target = "1.5x" if (name, setting) == ("WeaveMark", "base") else goal
            rows.append([f"{name}, {'certified' if alpha else 'guess'}", setting, target, *found])
    header = "Against", "Setting", "Target", "90%", "90%, no nonce", "50%", "50%, no nonce"
    return table(header, rows)


def rate(cell):
    """Payload bits a token at which bit errors fall below 10%."""
    curve = curve_of(cell)
    needed = curve.crossing(1 - curve.bit_errors, 0.9)
    if np.isinf(needed[0]):
        return f"under {cell.bits / cell.length:.2f}"
    return quotient(cell.bits, needed)


def rates_without_nonce(run):
    cells = headline(run, "base", NO_NONCE), by_size(run, "base", "ours", 128).but(nonce_bits=0)
    return table(["Bits", "Texts", "Rate"], [[cell.bits, cell.count, rate(cell)] for cell in cells])


def sizes(run):
    rows = []
    for setting in COMPARED:
        for bits in BITS:
            row = [setting, bits]
            for name in SCHEMES:
                cell = by_size(run, setting, name, bits)
                whole = curve_of(cell).recovered()[:, -1]
                row.append(f"{rate(cell)}; {whole.sum()}/{cell.count} at {cell.length}")
            rows.append(row)
    return table(["Setting", "Bits", *SCHEMES], rows)


def _draw(axes, curve, values, name, style="-", label=None):
    middle, error = 100 * values.mean(0), 196 * values.std(0) / np.sqrt(len(values))
    axes.plot(curve.lengths, middle, style, color=COLOURS[name], label=label)
    axes.fill_between(
        curve.lengths, middle - error, middle + error, color=COLOURS[name], alpha=0.1, lw=0
    )
    axes.grid(alpha=0.25)


def plot(run):
    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, setting in zip(figure.subplots(1, 3, sharey=True), COMPARED, strict=True):
        for name in SCHEMES:
            curve = curve_of(headline(run, setting, name))
            _draw(axes, curve, curve.recovered(), name, "--", f"{name}, guess")
            if name in SCHEMES[:2]:
                _draw(axes, curve, curve.recovered(1e-6), name, label=f"{name}, certified at 1e-6")
        title = f"{setting}: {headline(run, setting).entropy:.1f} bits of entropy a token"
        axes.set(
            title=title,
            xlabel="Tokens",
            ylim=(0, 101),
            xlim=(0, {"base": 160, "chat": 500, "low": 1500}[setting]),
        )
    figure.axes[0].set_ylabel("32-bit payloads recovered, %")
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        frameon=False,
        fontsize=9,
    )
    figure.savefig(run.figures / "recovery.png", dpi=100)

    for file, label in (("sizes", "Right guesses, %"), ("bit-errors", "Bit errors, %")):
        figure = Figure(figsize=(12, 6.5), layout="constrained")
        for row, setting in zip(figure.subplots(3, len(BITS), sharey=True), COMPARED, strict=True):
            for axes, bits in zip(row, BITS, strict=True):
                for name in SCHEMES:
                    curve = curve_of(by_size(run, setting, name, bits))
                    _draw(
                        axes,
                        curve,
                        curve.recovered() if file == "sizes" else curve.bit_errors,
                        name,
                        label=name,
                    )
                axes.set(title=f"{setting}, {bits} bits", ylim=(0, 101 if file == "sizes" else 60))
        figure.supxlabel("Tokens")
        figure.supylabel(label)
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(),
            loc="outside upper center",
            ncols=4,
            frameon=False,
        )
        figure.savefig(run.figures / f"{file}.png", dpi=80)
