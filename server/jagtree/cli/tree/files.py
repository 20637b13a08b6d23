"""Commands that make a tree from files, or files from a tree."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, cast

import typer

from jagtree import trees
from jagtree.cli.tree import options
from jagtree.cli.tree.output import outline, publish, say
from jagtree.core.errors import CorruptTreeError, InvalidArgumentError, NotFoundError
from jagtree.core.tree.columns import Column
from jagtree.trees import Store
from jagtree.trees.store.store import require_name


def build(
    file: options.ItemFile,
    id: options.Id,
    name: options.NewName,
    folder: options.Folder,
    category: Annotated[
        list[str] | None, options.column("--category", "Repeat it for levels, broadest first.")
    ] = None,
    embedding: options.Embedding = None,
    weight: options.Weight = None,
    attribute: Annotated[
        list[str] | None,
        options.column("--attribute", "A column to keep. May end in :int, :float or :string."),
    ] = None,
    branching: Annotated[int, typer.Option(min=2, help="Children per node.")] = 2,
    seed: options.Seed = 0,
    renumber: options.Renumber = False,
    stage: options.Stage = False,
    header: options.Header = True,
    separator: options.Separator = None,
    quotes: options.Quotes = None,
    decimal: options.Decimal = ".",
) -> None:
    """Build a balanced tree, by category or by k-means over embeddings."""
    require_name(name)
    if bool(category) == bool(embedding):
        raise InvalidArgumentError("give either --category or --embedding")
    store = Store(folder)
    must_keep_ids = name in store.names() and not (renumber or stage)
    if must_keep_ids and embedding:
        raise options.renumbering_refused(name, "a new build")
    columns = [*(category or ()), *(attribute or ())]
    read = options.item_reader(header, separator, quotes, decimal)
    items = read(file, id=id, columns=columns, embedding=embedding or (), weight=weight)
    if must_keep_ids and _has_other_items(store, name, items.ids):
        raise options.renumbering_refused(name, "a new build")
    if items.embeddings is None:
        levels = dict(list(items.columns.items())[: len(set(category or ()))])
        make = partial(trees.build_by_category, items.ids, levels, progress=True)
    else:
        make = partial(trees.build_by_kmeans, items.ids, items.embeddings, seed=seed, progress=True)
    tree = make(branching=branching, weights=items.weights, attributes=items.columns)
    publish(store, name, tree, renumber=renumber, stage=stage)


def _has_other_items(store: Store, name: str, ids: Column) -> bool:
    """Whether the item ids differ from the stored ones, so that a build is sure to move items."""
    from jagtree.trees.columns import find

    with suppress(CorruptTreeError, NotFoundError):  # publishing again repairs such a tree
        known = store.load(name).item_ids
        return len(ids) != len(known) or bool((find(ids, known) < 0).any())
    return False


def import_(
    path: Annotated[Path, typer.Argument(help="A file, or the folder of a tree's tables.")],
    name: options.NewName,
    folder: options.Folder,
    renumber: options.Renumber = False,
    stage: options.Stage = False,
) -> None:
    """Import a tree from Paddle, XDL, TorchEasyRec or an export."""
    require_name(name)
    publish(Store(folder), name, trees.import_tree(path), renumber=renumber, stage=stage)


def export(
    name: options.Name,
    path: Annotated[Path, typer.Argument(help="The Parquet file, or the folder for the tables.")],
    folder: options.Folder,
    format: Annotated[str, typer.Option(help="parquet or paddle.")] = "parquet",
    version: options.Version = None,
) -> None:
    """Write a tree as Parquet, or as Paddle's tables."""
    tree = Store(folder).load(name, version)
    trees.export_tree(tree, path, format=cast(Literal["parquet", "paddle"], format))
    say(f"Exported {name} {tree.version}: {outline(tree)}")
    if format == "paddle" and (tree.weights is not None or tree.attributes):
        say("Paddle's tables have no place for its weights and attributes; Parquet keeps them.")
