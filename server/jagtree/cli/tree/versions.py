"""Commands that move between a tree's versions, and delete old ones."""

from typing import Annotated

import typer

from jagtree.cli.tree import options
from jagtree.cli.tree.output import counted, say
from jagtree.trees import Store


def rollback(
    name: options.Name,
    folder: options.Folder,
    to: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="By default, the one that the current one replaced."),
    ] = None,
) -> None:
    """Make an earlier version current again."""
    say(f"{name} is now at {Store(folder).rollback(name, to)}")


def prune(
    name: options.Name,
    folder: options.Folder,
    keep: Annotated[int, typer.Option(min=1, help="Versions to keep, the current one too.")] = 3,
) -> None:
    """Delete old versions. Clients that are pinned to one can no longer load it."""
    deleted = Store(folder).prune(name, keep=keep)
    say(f"Deleted {counted(len(deleted), 'version')} of {name}", *deleted)
