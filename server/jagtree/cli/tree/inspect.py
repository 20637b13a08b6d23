"""Commands that only read the store."""

from typing import Annotated

import typer

from jagtree import trees
from jagtree.cli.tree import options
from jagtree.cli.tree.output import outline, plain, say, table
from jagtree.core.errors import JagtreeError
from jagtree.core.limits import format_bytes
from jagtree.core.tdm.sampling import columns_for
from jagtree.core.tree.columns import Column
from jagtree.trees import Store, Tree

_EXAMPLES = 5


def list_(
    folder: options.Folder,
    name: Annotated[str | None, typer.Argument(help="List this tree's versions.")] = None,
) -> None:
    """List the trees, or the versions of one. Every file listed is checked."""
    store = Store(folder)
    if name is not None:
        history = store.history(name)
        current = store.current(name) if name in store.names() else None
        marks = {"pinned": store.pinned(name), "staged": store.staged(name)}
        rows = [
            (
                "*" * (version == current),
                version,
                plain(time or ""),
                *_contents(store, name, version),
                ", ".join(mark for mark, versions in marks.items() if version in versions),
            )
            for version, time, _ in reversed(history)
        ]
        say(table(("", "version", "published", "size", "contents", ""), rows))
    elif names := store.names(staged=True):
        headings = ("name", "current", "versions", "size", "contents")
        say(table(headings, (_row(store, each) for each in names)))
    else:
        say("The store has no trees. Make one with `jagtree tree build` or `jagtree tree import`.")


def show(
    name: options.Name,
    folder: options.Folder,
    version: options.Version = None,
    negatives: Annotated[
        str | None, typer.Option(help="Show the width of a sample: 6, or 1,2,6 by layer.")
    ] = None,
    item: Annotated[str | None, typer.Option(help="Draw this item's path.")] = None,
    depth: Annotated[int, typer.Option(min=0, max=8, help="Layers of the top to draw.")] = 2,
) -> None:
    """Show a tree's layers and balance, and draw its top or an item's path."""
    from jagtree.cli.tree.picture import Picture
    from jagtree.trees.edit.lookup import find_items

    tree = Store(folder).load(name, version)
    counts = None if negatives is None else _counts(tree, negatives)
    asked = find_items(tree, "--item", options.parse_items(tree, [] if item is None else [item]))
    headings = ["layer", "nodes", "leaves", "items per node", "children per node"]
    rows: list[list[str | int]] = [
        [number, layer.nodes, layer.leaves, _span(*layer.items), _span(*layer.children)]
        for number, layer in enumerate(trees.describe_layers(tree))
    ]
    if counts is not None:
        headings, rows = [*headings, "negatives"], [[*row, n] for row, n in zip(rows, counts)]
    say(f"{name} {tree.version}: {outline(tree)}, embedding table of {tree.next_id:,} rows", "")
    say(table(headings, rows))
    if counts is not None:
        say("", f"Sample width: {sum(counts) + len(counts):,} ({sum(counts):,} without positives)")
    picture = Picture(tree)
    say("")
    say(*picture.path(int(tree.item_leaves[asked[0]])) if len(asked) else [picture.top(depth)])


def diff(
    name: options.Name,
    folder: options.Folder,
    old: Annotated[
        str | None, typer.Argument(help="By default, the one that NEW replaced.")
    ] = None,
    new: Annotated[str | None, typer.Argument(help="By default, the current version.")] = None,
) -> None:
    """Compare two versions of a tree."""
    after = (store := Store(folder)).load(name, new)
    before = store.load(name, old or store.previous(name))
    say(f"old {before.version}: {outline(before)}", f"new {after.version}: {outline(after)}", "")
    rows = [
        (field.replace("_", " "), len(ids), _examples(ids[: _EXAMPLES + 1]))
        for field, ids in trees.diff_trees(before, after)._asdict().items()
    ]
    say(table(("change", "count", "such as"), rows))


def _row(store: Store, name: str) -> tuple[str | int, ...]:
    try:
        version = store.current(name)
        return name, version, len(store.versions(name)), *_contents(store, name, version)
    except JagtreeError as error:
        return name, "", "", "", str(error)


def _contents(store: Store, name: str, version: str) -> tuple[str, str]:
    try:
        return format_bytes(store.size(name, version)), outline(store.load(name, version))
    except JagtreeError as error:
        return "", str(error)


def _counts(tree: Tree, negatives: str) -> tuple[int, ...]:
    counts = options.parse_integers("--negatives", negatives.replace(",", " ").split())
    return columns_for(tree.layer_sizes, counts[0] if len(counts) == 1 else counts).negatives


def _span(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def _examples(ids: Column | tuple[str, ...]) -> str:
    listed = ids if isinstance(ids, tuple) else ids.tolist()
    return ", ".join(map(plain, listed[:_EXAMPLES])) + ", ..." * (len(listed) > _EXAMPLES)
