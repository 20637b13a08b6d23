"""Commands that move between a tree's versions, and delete old ones."""

from typing import Annotated

import typer

from jagtree.cli.tree import options
from jagtree.cli.tree.output import counted, say
from jagtree.trees import Store

_Version = Annotated[str | None, typer.Argument(help="By default, the current one.")]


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


def promote(
    name: options.Name,
    folder: options.Folder,
    version: Annotated[
        str | None, typer.Argument(help="By default, the one that is staged.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it undoes a change made since it was staged.")
    ] = False,
) -> None:
    """Make a staged version current."""
    say(f"{name} is now at {Store(folder).promote(name, version, force=force)}")


def pin(name: options.Name, folder: options.Folder, version: _Version = None) -> None:
    """Keep a version from being pruned, as for a model that was trained on it."""
    say(f"Pinned {name} {Store(folder).pin(name, version)}")


def unpin(name: options.Name, folder: options.Folder, version: _Version = None) -> None:
    """Let a pinned or staged version be pruned."""
    say(f"Unpinned {name} {Store(folder).unpin(name, version)}")


def prune(
    name: options.Name,
    folder: options.Folder,
    keep: Annotated[int, typer.Option(min=1, help="Versions to keep, the current one too.")] = 3,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
) -> None:
    """Delete old versions. Those to roll back to go last; pinned and staged ones stay."""
    deleted = Store(folder).prune(name, keep=keep, dry_run=dry_run)
    verb = "Would delete" if dry_run else "Deleted"
    say(f"{verb} {counted(len(deleted), 'version')} of {name}", *deleted)
