"""Turns a pipeline into steps, and improves them with a few small passes."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jagtree.core import ops
from jagtree.core.ops.specs import Spec, Value
from jagtree.core.pipeline import Pipeline, node_label
from jagtree.kernels.ops.structure import CheckOffsets, CutToDense

Kind = type[ops.Op[Any]]

PER_FEATURE: dict[Kind, tuple[str, ...]] = {
    ops.Cutoff: ("x", "keep", "drop", "pad"),
    ops.ToDense: ("x", "widths", "drop", "pad"),
    CutToDense: ("x", "keep", "cut_drop", "cut_pad", "widths", "drop", "pad"),
    ops.Tile: ("x", "width", "pad"),
    ops.MakeRagged: ("values",),
}
"""Ops that take many features, and the arguments that may differ between them."""

ROW_WISE: dict[Kind, tuple[str, ...]] = {
    ops.Cross: ("x", "y"),
    ops.Modulo: ("x",),
    ops.Bucketize: ("x",),
    ops.HashStrings: ("x",),
}
"""Ops that give the same rows when these arguments of several nodes are stacked."""


@dataclass(frozen=True)
class Node:
    index: int
    kind: Kind
    arguments: dict[str, Any]
    label: str

    def reads(self) -> Iterator[Value]:
        for argument in self.arguments.values():
            for each in argument if type(argument) is tuple else (argument,):
                if type(each) is Value:
                    yield each


@dataclass(frozen=True)
class Graph:
    """The nodes of a step run together, in one launch per value type."""

    steps: list[list[Node]]
    outputs: dict[str, Value]

    @property
    def nodes(self) -> list[Node]:
        return [node for step in self.steps for node in step]

    def with_nodes(self, nodes: list[Node]) -> "Graph":
        return replace(self, steps=[[node] for node in nodes])

    def reads(self) -> Iterator[Value]:
        yield from self.outputs.values()
        for node in self.nodes:
            yield from node.reads()


def lower(pipeline: Pipeline) -> Graph:
    """One step per node, as written."""
    steps = [
        [Node(index, type(op), op.arguments(), node_label(index, op))]
        for index, op in enumerate(pipeline.nodes)
    ]
    return Graph(steps, dict(pipeline.outputs))


def share_checks(graph: Graph) -> Graph:
    """One check per offsets, with the strictest bounds, before anything else if they are inputs."""
    inputs = [node for node in graph.nodes if node.kind is ops.Input]
    given = {node.index for node in inputs}
    sharers: dict[Hashable, list[Node]] = {}
    for node in graph.nodes:
        if node.kind is ops.MakeRagged:
            sharers.setdefault(_key(node.arguments["offsets"]), []).append(node)
    checks = {
        key: _check_for(nodes, len(graph.steps) + number)
        for number, (key, nodes) in enumerate(sharers.items())
    }
    hoisted = [check for check in checks.values() if {v.node for v in check.reads()} <= given]
    placed, rest = {check.index for check in hoisted}, []
    for node in graph.nodes:
        if node.kind is ops.MakeRagged:
            check = checks[_key(node.arguments["offsets"])]
            if check.index not in placed:
                placed.add(check.index)
                rest.append(check)
            node = replace(node, arguments=node.arguments | {"offsets": Value(None, check.index)})
        if node.kind is not ops.Input:
            rest.append(node)
    return graph.with_nodes(inputs + hoisted + rest)


def _check_for(sharers: list[Node], index: int) -> Node:
    lows = [low for node in sharers if (low := node.arguments["min_len"]) is not None]
    highs = [high for node in sharers if (high := node.arguments["max_len"]) is not None]
    arguments = {
        "offsets": sharers[0].arguments["offsets"],
        "min_len": max(lows, default=None),
        "max_len": min(highs, default=None),
    }
    others = f" and {len(sharers) - 1} more on the same offsets" if len(sharers) > 1 else ""
    return Node(index, CheckOffsets, arguments, sharers[0].label + others)


def merge_repeats(graph: Graph) -> Graph:
    """A node that repeats an earlier one gives way to it."""
    first: dict[Any, int] = {}
    survivor: dict[int, int] = {}

    def redirect(argument: Any) -> Any:
        if type(argument) is Value:
            return Value(argument.graph, survivor[argument.node], argument.part)
        return tuple(map(redirect, argument)) if type(argument) is tuple else argument

    nodes = []
    for node in graph.nodes:
        arguments = {name: redirect(each) for name, each in node.arguments.items()}
        survivor[node.index] = first.setdefault((node.kind, _key(arguments)), node.index)
        if survivor[node.index] == node.index:
            nodes.append(replace(node, arguments=arguments))
    outputs = {name: redirect(value) for name, value in graph.outputs.items()}
    return Graph([[node] for node in nodes], outputs)


def drop_unused(graph: Graph) -> Graph:
    """Inputs and `make_ragged` stay even so: each declares a check."""
    needed, nodes = {value.node for value in graph.outputs.values()}, []
    for node in reversed(graph.nodes):
        if node.index in needed or node.kind in (ops.Input, ops.MakeRagged):
            needed.update(value.node for value in node.reads())
            nodes.append(node)
    return graph.with_nodes(nodes[::-1])


def fuse_cutoffs(graph: Graph) -> Graph:
    """A cutoff that only feeds one `to_dense` becomes part of that copy."""
    uses = Counter(value.node for value in graph.reads())
    nodes = {node.index: node for node in graph.nodes}
    for node in graph.nodes:
        x = node.arguments["x"] if node.kind is ops.ToDense else None
        if type(x) is Value and nodes[x.node].kind is ops.Cutoff and uses[x.node] == 1:
            cutoff = nodes.pop(x.node)
            x, keep, drop, pad = cutoff.arguments.values()
            arguments = node.arguments | {"x": x, "keep": keep, "cut_drop": drop, "cut_pad": pad}
            label = f"{cutoff.label} into {node.label}"
            nodes[node.index] = Node(node.index, CutToDense, arguments, label)
    return graph.with_nodes(list(nodes.values()))


def group_features(graph: Graph) -> Graph:
    """Like nodes at the same depth, which cannot depend on each other, become one step."""
    depths: dict[int, int] = {}
    groups: dict[tuple[int, Hashable], list[Node]] = {}
    # Work starts below the checks of the inputs' offsets, so that those come before any use.
    for node in graph.nodes:
        floor = 0 if node.kind is ops.Input else 1 if node.kind is CheckOffsets else 2
        depth = depths[node.index] = max([floor, *(depths[v.node] + 1 for v in node.reads())])
        groups.setdefault((depth, _likeness(node)), []).append(node)
    return replace(graph, steps=[groups[key] for key in sorted(groups, key=lambda key: key[0])])


def _likeness(node: Node) -> Hashable:
    if node.kind is ops.Input:
        return node.kind
    varying = PER_FEATURE.get(node.kind) or ROW_WISE.get(node.kind)
    if varying is None or (node.kind in ROW_WISE and not _stacks(node)):
        return node.index
    return node.kind.op_name, _key({k: v for k, v in node.arguments.items() if k not in varying})


def _stacks(node: Node) -> bool:
    operands = [node.arguments[name] for name in ROW_WISE[node.kind]]
    ragged = all(type(x) is Value and isinstance(x.spec, Spec) and x.spec.ragged for x in operands)
    return ragged and _key(node.arguments.get("rows", "equal")) == _key("equal")


def _key(argument: Any) -> Hashable:
    """Equal for arguments that are interchangeable. 1, 1.0 and True are not, nor 0.0 and -0.0."""
    if type(argument) is Value:
        return argument.node, argument.part
    if isinstance(argument, dict):
        return tuple((name, _key(each)) for name, each in argument.items())
    if isinstance(argument, tuple):
        return "tuple", *map(_key, argument)
    if isinstance(argument, int | float | str | None):
        return repr(argument)
    if isinstance(argument, np.ndarray):
        return argument.dtype.str, argument.shape, argument.tobytes()
    return id(argument)


def interchangeable(arguments: list[Any]) -> bool:
    return len(set(map(_key, arguments))) == 1


PASSES: tuple[Callable[[Graph], Graph], ...] = (
    share_checks,
    merge_repeats,
    drop_unused,
    fuse_cutoffs,
    group_features,
)


def optimize(graph: Graph) -> Graph:
    for improve in PASSES:
        graph = improve(graph)
    return graph
