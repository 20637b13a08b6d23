"""Checks the GPU path against the CPU, then times it against its targets.

    python benchmarks/gpu_check.py [--only WORD] [--no-timing] [--interpret]

Needs a checkout, torch, Triton, Numba and NumPy. Exits with 1 if anything is wrong or raises; a
missed speed target is marked, and is no failure.
"""

import argparse
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = [str(ROOT / folder) for folder in ("proto", "core", "kernels", "server", "client")]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", metavar="WORD", help="cases with this in their name")
    parser.add_argument("--no-timing", action="store_true", help="check results, and stop")
    parser.add_argument(
        "--interpret", action="store_true", help="tiny sizes on Triton's interpreter, with no GPU"
    )
    options = parser.parse_args()

    # Triton reads this as it is imported, and the server that is timed inherits both.
    os.environ["TRITON_INTERPRET"] = str(int(options.interpret))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*SOURCES, os.getenv("PYTHONPATH")]))
    sys.path[:0] = [*SOURCES, str(ROOT)]
    from benchmarks.gpu.run import run

    return run(options.only, timing=not options.no_timing)


if __name__ == "__main__":
    sys.exit(main())
