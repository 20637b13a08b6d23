"""Reads a catalogue of items from a CSV or Parquet file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Host, first_true
from jagtree.core.errors import InvalidArgumentError, brief
from jagtree.core.tree.columns import Column, show
from jagtree.trees.links import reading, require_distinct
from jagtree.trees.sheets.cells import KINDS
from jagtree.trees.sheets.sheet import Sheet


class Items(NamedTuple):
    ids: Column
    embeddings: Host | None
    """[items, n] float32."""
    weights: Host | None
    columns: dict[str, Column]
    """By the names that they were asked for."""


def read_items(
    path: str | os.PathLike[str],
    *,
    id: str,
    columns: Sequence[str] = (),
    embedding: str | Sequence[str] = (),
    weight: str | None = None,
    header: bool = True,
    separator: str | None = None,
    decimal: str = ".",
) -> Items:
    """`id` and each of `columns` name a column, and may end in a type, as in `zip:string`.

    `embedding` names columns of numbers or of lists, one by one, as `e*` or as `e1..e32`. Without a
    `header`, columns are named 1, 2, 3. The separator is found by itself unless it is given.
    """
    (id_name, id_kind), *others = map(split_kind, [id, *_several(columns)])
    vectors = _several(embedding)
    wanted = [id_name, *(name for name, _ in others), *vectors, *filter(None, [weight])]
    with reading(path := Path(path)):
        sheet = Sheet(path, wanted, header=header, separator=separator, decimal=decimal)
        ids = sheet.column(id_name).ids(id_kind)
        require_distinct("item", ids, sheet.place)
        return Items(
            ids,
            _embeddings(sheet, vectors, id_name, ids) if vectors else None,
            sheet.column(weight).weights() if weight else None,
            {name: sheet.column(name).values(kind) for name, kind in others},
        )


def split_kind(column: str) -> tuple[str, str | None]:
    """`"zip:string"` as `("zip", "string")`."""
    name, _, kind = column.rpartition(":")
    return (name, kind) if name and kind in KINDS else (column, None)


def _several(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _embeddings(sheet: Sheet, wanted: Sequence[str], id_name: str, ids: Column) -> Host:
    columns = [cells for name in wanted for cells in sheet.columns(name)]
    if sheet.column(id_name).name in [cells.name for cells in columns]:
        raise InvalidArgumentError(f"the embedding {brief(list(wanted))} takes in the id column")
    parts = []
    for cells in columns:
        with np.errstate(over="ignore"):
            part = cells.vectors() if len(columns) == 1 else cells.floats()[:, None]
            parts.append(part.astype(np.float32, copy=False))
        if (at := first_true(~np.isfinite(parts[-1]))) is not None:
            row = at // part.shape[1]
            raise InvalidArgumentError(
                f"{sheet.place(row)}: the embedding of item {show(ids, row)} has {part.flat[at]} "
                f"in {brief(cells.name)}; expected a finite number that fits float32"
            )
    return parts[0] if len(parts) == 1 else np.hstack(parts)
