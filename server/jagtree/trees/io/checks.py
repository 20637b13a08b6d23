"""Checks on the ids and parent links in a file, with errors that say where in the file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from jagtree.core.arrays import Indices, NDArray, first_true
from jagtree.core.errors import InvalidArgumentError, error_prefix, short_repr
from jagtree.core.tree.arrange import MAX_LAYERS
from jagtree.core.tree.columns import Column, show
from jagtree.core.tree.order import sort_ids
from jagtree.trees.columns import find

Locator = Callable[[int], str]
"""Gives the location of an entry in its file, for an error message: "line 7"."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Prefixes errors with the file's name, and turns an OSError into InvalidArgumentError."""
    try:
        with error_prefix(str(path)):
            yield
    except OSError as error:
        raise InvalidArgumentError(f"{path}: {error.strerror or error}") from None


def damaged_file_error(path: Path, cause: Exception) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"the file is cut short or damaged; it ends at byte {path.stat().st_size:,}: "
        f"{short_repr(str(cause), 200)}"
    )


def require_distinct(kind: str, ids: Column, where: Locator) -> Indices:
    """Refuses a repeated id. Returns the order that sorts `ids`."""
    order, repeat = sort_ids(ids)
    if repeat:
        locations = " and ".join(map(where, repeat))
        raise InvalidArgumentError(f"{kind} {show(ids, repeat[0])} appears twice: {locations}")
    return order


def find_parents(
    ids: Column, parent_ids: Column, is_top: NDArray, where: Locator, kind: str = "node"
) -> Indices:
    """Indices into `ids`, and -1 where `is_top`. Refuses repeats, orphans and cycles."""
    require_distinct(kind, ids, where)
    parents = np.where(is_top, -1, find(parent_ids, ids))
    if (at := first_true((parents < 0) & ~is_top)) is not None:
        raise InvalidArgumentError(
            f"{where(at)}: {kind} {show(ids, at)} is an orphan: its parent, "
            f"{show(parent_ids, at)}, is not in the file"
        )
    above = np.append(parents, -1)
    for _ in range(MAX_LAYERS.bit_length() + 1):  # pointer jumping: each round doubles the distance
        if above.max() < 0:
            return parents
        above = above[above]
    at = int(above.max())
    raise InvalidArgumentError(
        f"{where(at)}: {kind} {show(ids, at)} is not under the root: its parents form a cycle, "
        f"or more than {MAX_LAYERS} layers"
    )
