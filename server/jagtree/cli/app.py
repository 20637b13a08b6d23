"""Puts the commands together, and turns errors into one line and an exit status."""

import sys

import typer

from jagtree.cli import tree
from jagtree.core.errors import JagtreeError

app = typer.Typer(
    help="TDM trees and ragged-tensor kernels over gRPC.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(tree.app, name="tree")


def run() -> None:
    try:
        app(prog_name="jagtree")
    except (JagtreeError, OSError) as error:
        sys.exit(f"jagtree: {error}")
