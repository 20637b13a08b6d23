"""Commands that publish a changed version of a tree."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from jagtree import trees
from jagtree.cli.tree import options
from jagtree.cli.tree.output import counted, publish, say
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.strings import Strings
from jagtree.core.tree.columns import Column
from jagtree.trees import Store


def insert(
    name: options.Name,
    file: options.ItemFile,
    id: options.Id,
    folder: options.Folder,
    category: Annotated[
        str | None, options.column("--category", "Put items among equals in this attribute.")
    ] = None,
    near: Annotated[
        str | None, options.column("--near", "Put each item beside the one named here.")
    ] = None,
    embedding: options.Embedding = None,
    known: Annotated[
        Path | None, typer.Option(help="For --embedding: a file like FILE, of the tree's items.")
    ] = None,
    weight: options.Weight = None,
    max_children: Annotated[int | None, typer.Option(help="The most a parent may get.")] = None,
    stage: options.Stage = False,
    header: options.Header = True,
    separator: options.Separator = None,
    quotes: options.Quotes = None,
    decimal: options.Decimal = ".",
) -> None:
    """Add items. No node changes its id or its place.

    FILE needs a column for each of the tree's attributes.
    """
    from jagtree.trees.edit.changes import item_attributes

    if sum(map(bool, (category, near, embedding))) > 1 or bool(embedding) != bool(known):
        raise InvalidArgumentError("give one of --category, --near, or --embedding with --known")
    tree = (store := Store(folder)).load(name)
    read = options.item_reader(header, separator, quotes, decimal)
    read = partial(read, id=options.id_column(tree, id), embedding=embedding or ())
    columns = [key + _type_suffix(column) for key, column in item_attributes(tree).items()]
    items = read(file, columns=columns, weight=weight)
    neighbours = None
    if near:
        [neighbours] = read(file, columns=options.id_column(tree, near)).columns.values()
    elif known:
        old = read(known)
        assert old.embeddings is not None
        assert items.embeddings is not None
        neighbours = trees.nearest_items(tree, old.embeddings, items.embeddings, item_ids=old.ids)
    grown = trees.insert_items(
        tree,
        items.ids,
        near=neighbours,
        by=category,
        weights=items.weights,
        attributes=items.columns,
        max_children=max_children,
    )
    publish(store, name, grown, tree.version, stage=stage)
    say(f"Added {counted(len(items.ids), 'item')}. Embedding table: {grown.next_id:,} rows.")


def remove(
    name: options.Name,
    folder: options.Folder,
    file: Annotated[Path | None, typer.Argument(help="CSV or Parquet, a row per item.")] = None,
    id: Annotated[str | None, options.column("--id", "The item ids in FILE.")] = None,
    item: Annotated[list[str] | None, typer.Option(help="An item, instead of a file.")] = None,
    stage: options.Stage = False,
    header: options.Header = True,
    separator: options.Separator = None,
    quotes: options.Quotes = None,
) -> None:
    """Remove items, and the nodes that they leave empty. Those ids are never used again."""
    if bool(file) == bool(item) or bool(file) != bool(id):
        raise InvalidArgumentError("give either FILE with --id, or --item")
    tree = (store := Store(folder)).load(name)
    if file and id:
        read = options.item_reader(header, separator, quotes, ".")
        shrunk = trees.remove_items(tree, read(file, id=options.id_column(tree, id)).ids)
    else:
        shrunk = trees.remove_items(tree, options.parse_items(tree, item or []))
    publish(store, name, shrunk, tree.version, stage=stage)
    say(f"Removed {counted(len(tree.item_ids) - len(shrunk.item_ids), 'item')}.")


def recluster(
    name: options.Name,
    file: options.ItemFile,
    id: options.Id,
    embedding: options.Embedding,
    reset: Annotated[
        Path, typer.Option(help="A Parquet file to write: node ids to reset, and their embeddings.")
    ],
    folder: options.Folder,
    branching: Annotated[int | None, typer.Option(min=2, help="By default, the tree's.")] = None,
    seed: options.Seed = 0,
    renumber: options.Renumber = False,
    stage: options.Stage = False,
    header: options.Header = True,
    separator: options.Separator = None,
    quotes: options.Quotes = None,
    decimal: options.Decimal = ".",
) -> None:
    """Build a tree again from learned embeddings. Leaves keep their ids."""
    from jagtree.trees.io.formats.parquet import write_columns

    if not (renumber or stage):
        raise options.renumbering_refused(name, "re-clustering")
    if not reset.parent.is_dir():
        raise InvalidArgumentError(f"--reset is in {reset.parent}, which is not a folder")
    tree = (store := Store(folder)).load(name)
    read = options.item_reader(header, separator, quotes, decimal)
    items = read(file, id=options.id_column(tree, id), embedding=embedding or ())
    assert items.embeddings is not None
    new = trees.recluster(
        tree, items.embeddings, item_ids=items.ids, branching=branching, seed=seed, progress=True
    )
    # Written first, so that the tree is never current without its reset file.
    write_columns(reset, {"node_id": new.reset_ids, "embedding": new.embeddings})
    publish(store, name, new.tree, tree.version, renumber=renumber, stage=stage)
    say(f"Before training on it, reset {counted(len(new.reset_ids), 'node embedding')}.")


def _type_suffix(column: Column) -> str:
    """The suffix that reads a column in the type of this attribute."""
    if isinstance(column, Strings):
        return ":string"
    if column.ndim == 2:
        return ":vector"
    return {"f": ":float", "b": ""}.get(column.dtype.kind, ":int")
