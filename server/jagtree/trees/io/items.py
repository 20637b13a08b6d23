"""Reads a catalogue of items from a CSV or Parquet file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc

from jagtree.core.arrays import NDArray, first_true
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.tree.columns import Column, show
from jagtree.trees.io.checks import reading, require_distinct
from jagtree.trees.io.tables.cells import KINDS, Cells
from jagtree.trees.io.tables.header import Dialect
from jagtree.trees.io.tables.table import Table

_INNER_SEPARATORS = ":|;,\t ="


class Items(NamedTuple):
    """The result of `read_items`: an entry per row of the file, or None if not asked for."""

    ids: Column
    embeddings: NDArray | None
    """[items, n] float32."""
    weights: NDArray | None
    columns: dict[str, Column]
    """Keyed by the names that were asked for, without any type suffix."""


def read_items(
    path: str | os.PathLike[str],
    *,
    id: str,
    columns: Sequence[str] = (),
    embedding: str | Sequence[str] = (),
    weight: str | None = None,
    header: bool = True,
    separator: str | None = None,
    quotes: bool | None = None,
    decimal: Literal[".", ","] = ".",
) -> Items:
    """Reads a row per item from a CSV or Parquet file. An error names the line and the value.

    `id` and each of `columns` name a column, and may end in a type, as in `zip:string`.
    `embedding` names columns of numbers or of lists, one by one, as `e*` or as `e1..e32`. Without a
    `header`, columns are named 1, 2, 3. The separator, and whether double `quotes` enclose cells,
    are found from the file unless they are given.
    """
    (id_name, id_kind), *others = map(split_kind, [id, *_as_list(columns)])
    vectors = _as_list(embedding)
    wanted = [id_name, *(name for name, _ in others), *vectors, *filter(None, [weight])]
    with reading(path := Path(path)):
        table = Table(path, wanted, Dialect(header, separator, quotes, decimal))
        cells = table.column(id_name)
        if table.separator and not header and not separator:
            _require_whole_ids(cells, table.separator, bool(vectors))
        elif table.separator and header and id_kind != "string" and not cells.name.isdecimal():
            is_name = pc.equal(pc.utf8_lower(cells.text()), cells.name.lower())
            cells.require(pc.invert(is_name), f"an id, and not a second header{cells.advice()}")
        ids = cells.ids(id_kind)
        require_distinct("item", ids, table.where)
        return Items(
            ids,
            _embeddings(table, vectors, id_name, ids) if vectors else None,
            table.column(weight).weights() if weight else None,
            {name: table.column(name).values(kind) for name, kind in others},
        )


def split_kind(column: str) -> tuple[str, str | None]:
    """`"zip:string"` as `("zip", "string")`."""
    name, _, kind = column.rpartition(":")
    return (name, kind) if name and kind in KINDS else (column, None)


def _as_list(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _require_whole_ids(ids: Cells, guessed: str, has_embedding: bool) -> None:
    """Catches a wrongly guessed separator, as when `7:0.5 1.5` is split into the id `7:0.5`."""
    text = ids.text()
    ends = r"[\[(]?([-+]?\d[\d.eE+-]*)?" if has_embedding else r"[\[(]?[-+]?\d*\.\d[\deE+-]*"
    for mark in _INNER_SEPARATORS.replace(guessed, ""):
        joined = rf"^\d+[{mark}]|[{mark}] *{ends}$"
        if re.search(joined, text[0].as_py()) and pc.all(pc.match_substring(text, mark)).as_py():
            raise InvalidArgumentError(
                f"{ids.where(0)}: the id would be {short_repr(text[0].as_py())}, and every "
                f"other has {mark!r} too, so the separator may be that and not {guessed!r}. Say "
                "which with separator= (--separator)"
            )


def _embeddings(table: Table, wanted: Sequence[str], id_name: str, ids: Column) -> NDArray:
    columns = [cells for name in wanted for cells in table.columns(name)]
    if table.column(id_name).name in [cells.name for cells in columns]:
        raise InvalidArgumentError(
            f"the embedding {short_repr(list(wanted))} takes in the id column"
        )
    parts = []
    for cells in columns:
        with np.errstate(over="ignore"):
            part = cells.vectors() if len(columns) == 1 else cells.floats()[:, None]
            parts.append(part.astype(np.float32, copy=False))
        if (at := first_true(~np.isfinite(parts[-1]))) is not None:
            row = at // part.shape[1]
            raise InvalidArgumentError(
                f"{table.where(row)}: the embedding of item {show(ids, row)} has {part.flat[at]} "
                f"in {short_repr(cells.name)}; expected a finite number that fits float32"
            )
    return parts[0] if len(parts) == 1 else np.hstack(parts)
