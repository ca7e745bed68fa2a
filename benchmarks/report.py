"""Intervals, Markdown tables, and the generated blocks of a page."""

import re

import numpy as np
from scipy.stats import binomtest

RESAMPLES = 400


def share(successes):
    """With Wilson's 95% interval."""
    successes = np.ravel(successes)
    low, high = binomtest(int(successes.sum()), len(successes)).proportion_ci(method="wilson")
    return f"{successes.mean():.1%} ({100 * low:.0f} to {100 * high:.0f})"


def resample(statistic, rows, seed=0):
    """The statistic of `rows`, followed by its bootstrap replicates."""
    rows, rng = np.asarray(rows), np.random.default_rng(seed)
    draws = (rows[rng.integers(len(rows), size=len(rows))] for _ in range(RESAMPLES))
    return np.array([statistic(rows), *map(statistic, draws)])


def interval(estimates, digits=2, unit=""):
    """`resample`'s result with its 95% interval. Infinity stands for "past what was measured"."""
    bounds = np.percentile(estimates[1:], [2.5, 97.5], method="nearest")
    value, low, high = (
        f"{x:,.{digits}f}" if np.isfinite(x) else "?" for x in (estimates[0], *bounds)
    )
    return f"{value}{unit} ({low} to {high})"


def quotient(top, bottom, unit=""):
    """Of `resample` results. An infinity leaves that side of the interval open."""
    with np.errstate(invalid="ignore"):
        return interval(np.where(np.isinf(bottom), -np.inf, top / bottom), unit=unit)


def mean(rows, digits=2, unit=""):
    return interval(resample(np.mean, rows), digits, unit)


def ratio_of_means(top, bottom, digits=2, unit="x"):
    """Rows of `top` and `bottom` belong together."""
    pairs = np.column_stack([top, bottom])
    return interval(resample(lambda rows: rows[:, 0].sum() / rows[:, 1].sum(), pairs), digits, unit)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def fill(folder, name, content):
    """Replace what stands between `<!-- name -->` and `<!-- end -->`, on the page that has it."""
    pattern = re.compile(rf"(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL)
    pages = [page for page in folder.glob("*.md") for _ in pattern.finditer(page.read_text())]
    assert len(pages) == 1, f"{folder} has {len(pages)} blocks named {name}"
    text = pattern.sub(lambda match: f"{match[1]}{content}\n{match[2]}", pages[0].read_text())
    pages[0].write_text(text)
