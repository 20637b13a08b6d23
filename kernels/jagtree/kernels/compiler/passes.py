"""Turns a pipeline into steps, and improves them with a few small passes."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from jagtree.core import ops
from jagtree.core.ops import Graph, Operand, OpType, Value, node_label
from jagtree.kernels.ops.structure import CheckOffsets, CutToDense


@dataclass(frozen=True)
class Node:
    index: int
    kind: OpType
    arguments: dict[str, Operand]
    label: str

    def reads(self) -> Iterator[Value]:
        for argument in self.arguments.values():
            for each in argument if type(argument) is tuple else (argument,):
                if isinstance(each, Value):
                    yield each


@dataclass(frozen=True)
class Schedule:
    """The nodes of a step run together, in one launch per value type."""

    steps: list[list[Node]]
    outputs: dict[str, Value]

    @property
    def nodes(self) -> list[Node]:
        return [node for step in self.steps for node in step]

    def with_nodes(self, nodes: list[Node]) -> "Schedule":
        return replace(self, steps=[[node] for node in nodes])

    def reads(self) -> Iterator[Value]:
        yield from self.outputs.values()
        for node in self.nodes:
            yield from node.reads()


def lower(pipeline: Graph) -> Schedule:
    """One step per node, as written."""
    steps = [
        [Node(index, type(op), op.arguments(), node_label(index, op))]
        for index, op in enumerate(pipeline.nodes)
    ]
    return Schedule(steps, dict(pipeline.outputs))


def share_checks(graph: Schedule) -> Schedule:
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


def merge_repeats(graph: Schedule) -> Schedule:
    """Common subexpression elimination."""
    first: dict[Hashable, int] = {}
    survivor: dict[int, int] = {}
    nodes = []
    for node in graph.nodes:
        arguments = {name: _redirect(each, survivor) for name, each in node.arguments.items()}
        survivor[node.index] = first.setdefault((node.kind.op_name, _key(arguments)), node.index)
        if survivor[node.index] == node.index:
            nodes.append(replace(node, arguments=arguments))
    outputs = {name: _redirect(value, survivor) for name, value in graph.outputs.items()}
    return Schedule([[node] for node in nodes], outputs)


def _redirect(argument: Operand, nodes: dict[int, int]) -> Operand:
    if type(argument) is tuple:
        return tuple([_redirect(each, nodes) for each in argument])
    return replace(argument, node=nodes[argument.node]) if isinstance(argument, Value) else argument


def drop_unused(graph: Schedule) -> Schedule:
    """Dead code elimination. A node that declares a check stays."""
    needed, nodes = {value.node for value in graph.outputs.values()}, []
    for node in reversed(graph.nodes):
        if node.index in needed or node.kind.is_check:
            needed.update(value.node for value in node.reads())
            nodes.append(node)
    return graph.with_nodes(nodes[::-1])


def fuse_cutoffs(graph: Schedule) -> Schedule:
    """A cutoff that only feeds one `to_dense` becomes part of that copy."""
    uses = Counter(value.node for value in graph.reads())
    nodes = {node.index: node for node in graph.nodes}
    for node in graph.nodes:
        x = node.arguments["x"] if node.kind is ops.ToDense else None
        if isinstance(x, Value) and nodes[x.node].kind is ops.Cutoff and uses[x.node] == 1:
            cutoff = nodes.pop(x.node)
            x, keep, drop, pad = cutoff.arguments.values()
            arguments = node.arguments | {"x": x, "keep": keep, "cut_drop": drop, "cut_pad": pad}
            label = f"{cutoff.label} into {node.label}"
            nodes[node.index] = Node(node.index, CutToDense, arguments, label)
    return graph.with_nodes(list(nodes.values()))


def group_features(graph: Schedule) -> Schedule:
    """Horizontal fusion: like nodes at one depth, which are independent, become one step."""
    depths: dict[int, int] = {}
    groups: dict[tuple[int, Hashable], list[Node]] = {}
    # Work starts below the checks of the inputs' offsets, so that those come before any use.
    for node in graph.nodes:
        floor = 0 if node.kind is ops.Input else 1 if node.kind is CheckOffsets else 2
        depth = depths[node.index] = max([floor, *(depths[v.node] + 1 for v in node.reads())])
        groups.setdefault((depth, _fusion_key(node)), []).append(node)
    return replace(graph, steps=[groups[key] for key in sorted(groups, key=lambda key: key[0])])


def _fusion_key(node: Node) -> Hashable:
    if node.kind is ops.Input:
        return ops.Input.op_name
    kind = node.kind
    if not kind.per_feature and not (kind.row_wise and kind.can_stack(node.arguments)):
        return node.index
    varying = kind.per_feature or kind.row_wise
    return kind.op_name, _key({k: v for k, v in node.arguments.items() if k not in varying})


def _key(argument: object) -> Hashable:
    """Equal for arguments that are interchangeable. 1, 1.0 and True are not, nor 0.0 and -0.0."""
    if isinstance(argument, Value):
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


def interchangeable(arguments: list[object]) -> bool:
    return len(set(map(_key, arguments))) == 1


def optimize(graph: Schedule) -> Schedule:
    for improve in (share_checks, merge_repeats, drop_unused, fuse_cutoffs, group_features):
        graph = improve(graph)
    return graph
