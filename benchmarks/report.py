"""Rows as a Markdown table, and as a chart."""

import os
import platform
import re
from pathlib import Path

HEADER = "| Work | jagtree | Against | Its figure | Ratio | Target |\n|---|--:|---|--:|--:|--:|"


def machine():
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    model = found[1] if found else platform.machine()
    return f"{model}, {cores} cores, Python {platform.python_version()}"


def amount(value, unit):
    if value is None:
        return ""
    scales = {
        "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
        "bytes": [(2**30, "GiB"), (2**20, "MiB")],
    }
    choices = scales.get(unit, [(1, unit)])
    scale, name = next((choice for choice in choices if value >= choice[0]), choices[-1])
    return f"{_digits(value / scale)} {name}".strip()


def _digits(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.{1 if number >= 10 else 2}f}"


def line(row):
    ours = amount(row.ours, row.unit) + ("" if row.spread is None else f" ±{row.spread:.0%}")
    ratio = target = ""
    if row.ratio is not None:
        ratio = f"{_digits(row.ratio)}x"
        if row.unit == "s" and not row.at_most:
            ratio = f"{ratio} faster" if row.ratio >= 1 else f"{_digits(1 / row.ratio)}x slower"
    if row.margin is not None:
        target = f"≤ {row.at_most:g}x" if row.at_most else f"≥ {row.at_least:g}x"
        target = target if row.margin >= 1 else f"{target} **missed**"
    cells = row.work, ours, row.peer, amount(row.theirs, row.unit), ratio, target
    return f"| {' | '.join(cells)} |"


def write_tables(page, tables):
    """Replaces what lies between `<!-- name -->` and `<!-- end -->`."""
    text = page.read_text()
    for name, table in tables.items():
        pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        text, found = pattern.subn(lambda _, table=table: table + "\n", text, count=1)
        assert found == 1, f"{page} has no place for {name}"
    page.write_text(text)


def draw_chart(path, rows):
    """Each timed row with a target, as how many times faster than its peer it is."""
    from matplotlib import pyplot

    rows = [row for row in rows if row.margin is not None and row.unit == "s"][::-1]
    places, speedups = range(len(rows)), [row.theirs / row.ours for row in rows]
    figure, axes = pyplot.subplots(figsize=(12, 0.22 * len(rows) + 1), layout="constrained")
    colours = ["tab:blue" if row.margin >= 1 else "tab:orange" for row in rows]
    axes.barh(places, [speedup - 1 for speedup in speedups], left=1, color=colours)
    axes.scatter(
        [row.at_least or 1 / row.at_most for row in rows], places, c="black", marker="|", zorder=3
    )
    axes.set_yticks(places, [f"{row.work}  vs  {row.peer}" for row in rows], fontsize=7)
    axes.set(xscale="log", ylim=(-1, len(rows)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Times faster than the peer. Ticks are targets; orange misses its target.")
    axes.axvline(1, color="grey", linewidth=0.8)
    figure.savefig(path, dpi=90)
