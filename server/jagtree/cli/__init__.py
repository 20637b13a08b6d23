"""The `jagtree` command."""

import sys
from importlib.util import find_spec

_SERVER_MODULES = ("typer", "rich", "numba", "pyarrow", "safetensors", "prometheus_client")


def main() -> None:
    if missing := [module for module in _SERVER_MODULES if find_spec(module) is None]:
        sys.exit(
            f"jagtree: only the client is installed (no {', '.join(missing)}).\n"
            'For the command, install the server extra: pip install ".[server]" in a checkout.'
        )
    from jagtree.cli.app import run

    run()
