"""The arguments that several commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal, cast

import typer

from jagtree import trees
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.strings import Strings
from jagtree.trees import Tree


def column(flag: str, text: str) -> object:
    return typer.Option(flag, metavar="COLUMN", help=text, rich_help_panel="Columns")


def _text_file(*flags: str, text: str) -> object:
    return typer.Option(*flags, help=text, rich_help_panel="CSV files")


Folder = Annotated[
    Path, typer.Option("--trees", envvar="JAGTREE_TREES", metavar="DIR", help="The tree store.")
]
Name = Annotated[str, typer.Argument(metavar="NAME", help="A tree in the store.")]
NewName = Annotated[str, typer.Option("--name", help="The name to publish under.")]
Version = Annotated[str | None, typer.Option(help="By default, the current one.")]
Renumber = Annotated[
    bool, typer.Option("--renumber", help="Make it current even if it moves existing items.")
]
Stage = Annotated[
    bool, typer.Option("--stage", help="Only store it, for `jagtree tree promote` later.")
]
Seed = Annotated[int, typer.Option(help="For k-means.")]

ItemFile = Annotated[Path, typer.Argument(metavar="FILE", help="CSV or Parquet, a row per item.")]
Id = Annotated[str, column("--id", "Item ids. Add :int or :string to set their type.")]
Embedding = Annotated[
    list[str] | None, column("--embedding", "A column of lists, or several: 'e*', e1..e32.")
]
Weight = Annotated[str | None, column("--weight", "Item weights, such as clicks.")]
Header = Annotated[bool, _text_file(text="Without a header, columns are named 1, 2, 3.")]
Separator = Annotated[str | None, _text_file(text="By default, the one in the header.")]
Quotes = Annotated[
    bool | None,
    _text_file(
        "--quotes/--no-quotes",
        text="Whether double quotes enclose cells, or are text. By default, as the file shows.",
    ),
]
Decimal = Annotated[str, _text_file(text="The decimal mark: . or ,")]


def item_reader(
    header: bool, separator: str | None, quotes: bool | None, decimal: str
) -> "partial[trees.Items]":
    """`read_items` with the CSV options filled in."""
    mark = cast(Literal[".", ","], decimal)  # read_items checks it
    return partial(
        trees.read_items, header=header, separator=separator, quotes=quotes, decimal=mark
    )


def id_column(tree: Tree, name: str) -> str:
    """The column's name with the type of the tree's item ids, which decides how `007` is read."""
    from jagtree.trees.io.items import split_kind

    return f"{split_kind(name)[0]}:{'string' if isinstance(tree.item_ids, Strings) else 'int'}"


def parse_items(tree: Tree, texts: list[str]) -> list[str] | list[int]:
    return texts if isinstance(tree.item_ids, Strings) else parse_integers("--item", texts)


def parse_integers(flag: str, texts: list[str]) -> list[int]:
    try:
        return [int(text) for text in texts]
    except ValueError:
        raise InvalidArgumentError(f"{flag} is {short_repr(texts)}; expected integers") from None


def renumbering_refused(name: str, work: str) -> InvalidArgumentError:
    """Lets a command fail before a long build whose result the store would refuse."""
    return InvalidArgumentError(
        f"{work} moves the items of tree {name!r}, so models that were trained on it would be "
        "wrong. Pass --renumber to make the new version current anyway, or --stage to store it for "
        "`jagtree tree promote`. `insert` and `remove` change the items and move none"
    )
