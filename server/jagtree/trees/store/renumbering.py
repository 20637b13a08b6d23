"""Refuses a new version in which node ids would no longer mean what models have learned."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from jagtree.core.arrays import Indices
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.tree import Tree
from jagtree.core.tree.columns import show
from jagtree.trees.edit.diff import TreeMatch


def require_same_numbering(
    name: str, tree: Tree, stored: Iterator[Tree], id_floor: int, is_staged: bool
) -> None:
    """`stored` yields the current version first. Ids below `id_floor` have been used.

    A staged tree may be renumbered, but if it is only an edit, it still may not reuse an id.
    """
    if (current := next(stored, None)) is None:
        return
    common = TreeMatch(current, tree)
    moved = common.moved_items()
    if is_staged and (len(moved) or (common.old_items < 0).all()):
        return
    if len(moved):
        raise InvalidArgumentError(
            f"this version moves {len(moved):,} of the {len(current.item_ids):,} items of tree "
            f"{name!r}, such as {show(tree.item_ids, moved[0])}, so models that were trained on "
            f"{current.version} would be wrong on it. Nothing was published: pass renumber=True "
            "(--renumber) to make it current anyway, or current=False (--stage) to store it for a "
            "later promote"
        )
    # A leaf may have a used id only if some stored version gave that id to the same item.
    suspects: Indices = np.flatnonzero(tree.node_ids[tree.item_leaves] < id_floor)
    for other in chain([common], (TreeMatch(each, tree) for each in stored)):
        if not len(suspects := suspects[~other.has_same_leaf(suspects)]):
            return
    raise InvalidArgumentError(
        f"this version gives item {show(tree.item_ids, suspects[0])} the node id "
        f"{tree.node_ids[tree.item_leaves[suspects[0]]]}, but tree {name!r} has used the ids below "
        f"{id_floor} for others. Nothing was published: make the change again on what Store.load "
        "gives, or pass renumber=True (--renumber)"
    )
