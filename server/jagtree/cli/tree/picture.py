"""Draws part of a tree."""

import numpy as np
from rich.tree import Tree as Drawing

from jagtree.cli.tree.output import counted, plain
from jagtree.core.strings import Strings
from jagtree.core.tree.columns import Column
from jagtree.trees import Tree
from jagtree.trees.build.subtrees import Subtrees

_SIBLINGS = 8
_NUMBERS = 4


class Picture:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._sizes = Subtrees(tree).sizes

    def top(self, depth: int, node: int = 0) -> Drawing:
        drawing = Drawing(self._label(node))
        first, count = self._tree.child_ranges[node].tolist() if depth else (0, 0)
        for child in range(first, first + min(count, _SIBLINGS)):
            drawing.children.append(self.top(depth - 1, child))
        if count > _SIBLINGS:
            drawing.add(f"and {count - _SIBLINGS:,} more")
        return drawing

    def path(self, leaf: int) -> list[str]:
        """A line per node rather than an indent, which a deep tree has no room for."""
        nodes = [leaf]
        while nodes[-1]:
            nodes.append(int(self._tree.parents[nodes[-1]]))
        steps = ["root", *(f"layer {layer}" for layer in range(len(nodes) - 1))]
        return [f"{step:>9} | {self._label(node)}" for step, node in zip(steps, reversed(nodes))]

    def _label(self, node: int) -> str:
        tree, item = self._tree, int(self._tree.node_items[node])
        holds = counted(int(self._sizes[node]), "item")
        facts = [holds if item < 0 else f"item {_entry(tree.item_ids, item)}"]
        if tree.weights is not None:
            facts.append(f"weight {_entry(tree.weights, node)}")
        facts += [f"{plain(name)} {_entry(each, node)}" for name, each in tree.attributes.items()]
        return f"node {tree.node_ids[node]}: {', '.join(facts)}"


def _entry(column: Column, at: int) -> str:
    if isinstance(column, Strings):
        return f'"{plain(column[at])}"'
    values = np.atleast_1d(column[at]).tolist()
    shown = " ".join(map(plain, values[:_NUMBERS])) + " ..." * (len(values) > _NUMBERS)
    return shown if column.ndim == 1 else f"[{shown}]"
