"""Rows as a Markdown table."""

import os
import platform
import re
from pathlib import Path

HEADER = "| Work | jagtree | Against | Its figure | Ratio | Target |\n|---|--:|---|--:|--:|--:|"
ON_THE_PAGE = [
    "sample, deep, 1,024 items",
    "sample, deep, 1,024 items, through gRPC",
    "sample, three-way, 1,024 items, shuffled node ids",
    "sample, three-way, 1,024 items, shuffled node ids, through gRPC",
    "sample, light, 1,024 items",
    "sample, deep, 32 items, through gRPC",
    "sample by weight, deep, 1,024 items",
    "cross, 4,096 rows of 8 x 30",
    "cross, 4,096 rows of 1 x 50",
    "cutoff, 100 features, 32 rows of 60 to 50, packed",
    "cutoff, 100 features, 4,096 rows of 60 to 50, mapping",
    "pipeline, 100 features, 32 rows, 64-bit ids, through gRPC",
    "to_dense, 1,024 x 512 x 64 floats",
    "to_dense, 4,096 x 200 ids",
    "split, 1,024 x 512 x 64 floats a side",
    "bmm_add, 1,024 x 512 x 64 floats, with gradients",
    "to_dense, 32 x 50 x 32 floats",
    "Ragged and to_dense, 32 x 50 x 32 floats",
    "Ragged and to_dense, 512 x 50 x 32 floats",
    "Ragged and to_dense, 128 x 50 x 32 floats, with gradients",
    "concat, 32 x 50 x 32 floats, with gradients",
    "concat, 512 x 50 x 32 floats, with gradients",
    "split, 512 x 50 x 32 floats, with gradients",
    "bmm_add, 512 x 50 x 32 floats, with gradients",
    "host time of a GPU concat",
    "host time of a GPU tile",
    "host time of a GPU cutoff, 100 x 4,096 rows",
    "small RPC: cutoff, 32 rows of 60 to 50",
    "large RPC: cutoff, 8,192 rows of 240 to 200",
    "build and publish a category tree, 4M items",
]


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


def write_page(page, rows):
    """Replaces the page's table with `ON_THE_PAGE`. Of several peers, each gets the fastest."""
    compared = [row for row in rows if row.peer != "a plain copy"]
    fastest = {row.work: row for row in sorted(compared, key=lambda row: -(row.theirs or 0))}
    table = "\n".join([HEADER, *(line(fastest[work]) for work in ON_THE_PAGE)])
    before, _, after = re.split(r"<!-- (?:table|end) -->", page.read_text())
    page.write_text(f"{before}<!-- table -->\n{table}\n<!-- end -->{after}")
