"""Times jagtree beside its peers and prints the ratios.

make bench                        every suite that has targets
make bench ARGS="sampling"        some suites
make bench ARGS="--write-docs"    and rewrite the table in docs/performance.md
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import report
from benchmarks.measure import Row

WITH_TARGETS = [
    "sampling",
    "features",
    "sequences",
    "training",
    "gpu_host",
    "transport",
    "trees",
    "resources",
]
OTHERS = ["load", "large_trees", "sweep"]
ROOT = Path(__file__).resolve().parent.parent


def run_here(suite, results):
    with open(results, "w") as out:  # noqa: PTH123
        for row in importlib.import_module(f"benchmarks.suites.{suite}").rows():
            print(report.line(row), flush=True)
            print(json.dumps(asdict(row)), file=out)


def run_apart(suite):
    """In a process of its own, since the peers' thread pools and allocators disturb each other."""
    quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "GLOG_minloglevel": "3", "PYTHONWARNINGS": "ignore"}
    with tempfile.NamedTemporaryFile("r") as results:
        command = [sys.executable, "-m", "benchmarks.run", suite, "--results", results.name]
        subprocess.run(command, cwd=ROOT, env=os.environ | quiet, check=True)
        return [Row(**json.loads(line)) for line in results]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", help=" ".join(WITH_TARGETS + OTHERS))
    parser.add_argument("--write-docs", action="store_true")
    parser.add_argument("--results", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.suites) - {*WITH_TARGETS, *OTHERS}:
        parser.error(f"there is no suite {unknown.pop()!r}")
    if options.write_docs and options.suites:
        parser.error("--write-docs needs every suite that has targets, so name none")
    if options.results:
        return run_here(*options.suites, options.results)

    print(f"{report.machine()}\n\n{report.HEADER}", flush=True)
    results = {suite: run_apart(suite) for suite in options.suites or WITH_TARGETS}
    targeted = [row for suite in WITH_TARGETS for row in results.get(suite, [])]
    margins = [row.margin for row in targeted if row.margin is not None]
    print(f"\n{sum(margin >= 1 for margin in margins)} of {len(margins)} targets met")
    if options.write_docs:
        report.write_page(ROOT / "docs/performance.md", targeted)
    return None


if __name__ == "__main__":
    main()
