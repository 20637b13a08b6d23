"""What the commands print. Text from a user's files is never taken as markup or escapes."""

from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.table import Table

from jagtree.core.errors import printable
from jagtree.trees import Store, Tree

_UNWRAPPED = 10_000


def say(*parts: RenderableType) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    console.print(*parts, sep="\n")


def plain(value: object, limit: int = 40) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return printable(text[:limit]) + "..." * (len(text) > limit)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str | int]]) -> Table:
    grid = Table(box=None, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        for column, cell in zip(grid.columns, row):
            column.justify = "right" if isinstance(cell, int) else column.justify
        grid.add_row(*(f"{cell:,}" if isinstance(cell, int) else cell for cell in row))
    return grid


def publish(
    store: Store,
    name: str,
    tree: Tree,
    replaces: str | None = None,
    *,
    renumber: bool = False,
    stage: bool = False,
) -> None:
    version = store.publish(name, tree, replaces=replaces, renumber=renumber, current=not stage)
    say(f"{'Staged' if stage else 'Published'} {name} {version}: {outline(tree)}")


def outline(tree: Tree) -> str:
    info = tree.info()
    items = counted(info.items, "item") + " with string ids" * info.string_items
    return f"{items}, {counted(len(info.layer_sizes), 'layer')}"
