"""Chooses the reader for a file by its first bytes, and the writer by name."""

import os
import re
from pathlib import Path
from typing import Literal

from jagtree.core.coerce import as_choice
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.tree import Tree
from jagtree.trees.io.checks import reading
from jagtree.trees.io.formats import paddle_tables, parquet, tree_pb, tzrec
from jagtree.trees.io.tables.table import PARQUET_MAGIC
from jagtree.trees.io.tree_file import read_tree

_WRITERS = {"parquet": parquet.write, "paddle": paddle_tables.write}
_IN_A_FOLDER = ("tree.pb", tzrec.EDGES, paddle_tables.LAYERS)
_TYPED_HEADER = re.compile(rb"id\s*:\s*(int|string)", re.IGNORECASE)
_NUMBERS = re.compile(rb"(\xef\xbb\xbf)?[\s,;|\"\[]*-?\d")


def import_tree(path: str | os.PathLike[str]) -> Tree:
    """Reads Paddle's tables or `tree.pb`, XDL's `tree.pb`, TorchEasyRec's tables, or our own files.

    For a tree in several files, `path` is their folder or any one of them. Ids, weights and
    attributes are kept.
    """
    with reading(path := Path(path)):
        if path.is_dir():
            path = _main_file(path)
    with reading(path):
        with path.open("rb") as file:
            head = file.read(4096)
        if not head:
            raise InvalidArgumentError("the file is empty")
        if head.startswith(PARQUET_MAGIC):
            return parquet.read(path)
        if head[4:10] == b'\0\0\0\0{"':
            return read_tree(path)
        if head[4:5] in (b"\x0a", b"\x12") and head[3] == 0:
            return tree_pb.read(path)
        is_text = b"\0" not in head
        if is_text and _TYPED_HEADER.search(head):
            read = tzrec.read
        elif head.startswith(paddle_tables.NPY_MAGIC) or (is_text and _NUMBERS.match(head)):
            read = paddle_tables.read
        else:
            raise InvalidArgumentError(
                f"the file starts with {head[:16]!r}; expected a tree.pb, an exported Parquet "
                "file, or one of Paddle's or TorchEasyRec's tables, as .npy or UTF-8 text. "
                "A list of items is for `jagtree tree build`"
            )
    return read(path)  # these read several files, and name the one at fault


def export_tree(
    tree: Tree, path: str | os.PathLike[str], *, format: Literal["parquet", "paddle"] = "parquet"
) -> None:
    """Writes a Parquet file, which keeps everything, or a folder of Paddle's tables."""
    _WRITERS[as_choice("format", format, _WRITERS)](tree, Path(path))


def _main_file(folder: Path) -> Path:
    found = [file for file in sorted(folder.iterdir()) if file.name.lower() in _IN_A_FOLDER]
    if len(found) != 1:
        held = " and ".join(file.name for file in found) or f"none of {', '.join(_IN_A_FOLDER)}"
        raise InvalidArgumentError(f"the folder holds {held}; name the file to import")
    return found[0]
