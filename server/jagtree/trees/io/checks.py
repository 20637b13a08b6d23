"""Turns a file's nodes and parent links into a Tree, with errors that point into the file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from jagtree.core.arrays import Indices, NDArray, first_true
from jagtree.core.errors import InvalidArgumentError, JagtreeError, short_repr
from jagtree.core.tree.arrange import MAX_LAYERS
from jagtree.core.tree.columns import Column, show
from jagtree.core.tree.order import sort_ids
from jagtree.trees.columns import find

SOURCE_ID = "original_node_id"
"""The attribute that keeps the text ids of an imported tree's nodes."""

Place = Callable[[int], str]
"""Says where in a file an entry is: "line 7"."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Puts the file's name in front of every error."""
    try:
        yield
    except JagtreeError as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise InvalidArgumentError(f"{path}: {error.strerror or error}") from None


def damaged(path: Path, cause: Exception) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"the file is cut short or damaged; it ends at byte {path.stat().st_size:,}: "
        f"{short_repr(str(cause), 200)}"
    )


def require_distinct(kind: str, ids: Column, place: Place) -> Indices:
    """The order that sorts `ids`."""
    order, repeat = sort_ids(ids)
    if repeat:
        places = " and ".join(map(place, repeat))
        raise InvalidArgumentError(f"{kind} {show(ids, repeat[0])} appears twice: {places}")
    return order


def find_parents(
    ids: Column, parent_ids: Column, is_top: NDArray, place: Place, kind: str = "node"
) -> Indices:
    """Indices into `ids`, and -1 where `is_top`. Refuses repeats, orphans and cycles."""
    require_distinct(kind, ids, place)
    parents = np.where(is_top, -1, find(parent_ids, ids))
    if (at := first_true((parents < 0) & ~is_top)) is not None:
        raise InvalidArgumentError(
            f"{place(at)}: {kind} {show(ids, at)} is an orphan: its parent, "
            f"{show(parent_ids, at)}, is not in the file"
        )
    above = np.append(parents, -1)
    for _ in range(MAX_LAYERS.bit_length() + 1):  # each round doubles the climb
        if above.max() < 0:
            return parents
        above = above[above]
    at = int(above.max())
    raise InvalidArgumentError(
        f"{place(at)}: {kind} {show(ids, at)} is not under the root: its parents form a cycle, "
        f"or more than {MAX_LAYERS} layers"
    )


def childless(parents: Indices) -> NDArray:
    flags: NDArray = np.bincount(parents + 1, minlength=len(parents) + 1)[1:] == 0
    return flags
