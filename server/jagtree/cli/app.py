"""Puts the commands together, and turns errors into one line and an exit status."""

import sys

import typer

from jagtree.cli import demo, serve, tree
from jagtree.core.errors import JagtreeError

app = typer.Typer(
    help="TDM trees and ragged-tensor kernels over gRPC.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command(context_settings={"auto_envvar_prefix": "JAGTREE"})(serve.serve)
app.add_typer(tree.app, name="tree")


def run() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="jagtree")
    except (JagtreeError, OSError) as error:
        sys.exit(f"jagtree: {error}")
