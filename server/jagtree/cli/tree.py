"""`jagtree tree`: the commands that make, inspect and change stored trees."""

import typer

app = typer.Typer(help="Make, inspect and change stored trees.", no_args_is_help=True)
