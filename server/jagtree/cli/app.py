"""Puts the commands together, and turns errors into one line and an exit status."""

import sys
from collections.abc import Collection
from importlib import import_module

import typer

from jagtree.core.errors import JagtreeError

_COMMANDS = ("demo", "serve", "status", "tree")


def make_app(commands: Collection[str] = _COMMANDS) -> typer.Typer:
    """Imports only the modules of these commands, which keeps start-up fast."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="TDM trees and ragged-tensor kernels over gRPC.")(lambda: None)
    for name in commands:
        module = import_module(f"jagtree.cli.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(context_settings={"auto_envvar_prefix": "JAGTREE"})(getattr(module, name))
    return app


def run() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    asked = [name for name in _COMMANDS if name in sys.argv[1:2]]
    try:
        make_app(asked or _COMMANDS)(prog_name="jagtree")
    except (JagtreeError, OSError) as error:
        sys.exit(f"jagtree: {error}")
