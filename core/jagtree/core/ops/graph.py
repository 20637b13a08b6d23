"""The nodes, inputs and outputs of a pipeline: what is compiled, saved and sent."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from jagtree.core.arrays import is_tensor, to_host
from jagtree.core.errors import InvalidArgumentError, error_prefix, short_repr
from jagtree.core.ops.base import Op, OpType
from jagtree.core.ops.specs import Operand, Spec, Value
from jagtree.core.ops.structure import Input
from jagtree.core.ragged import Features, Layout, Named, Ragged
from jagtree.core.ragged.features import AnyBatch
from jagtree.core.strings import Strings

_revisions = count()


class Graph:
    """Ops in topological order. A node's arguments are constants, or Values of earlier nodes."""

    by_revision: ClassVar["WeakValueDictionary[str, Graph]"] = WeakValueDictionary()
    cache: dict[str, Any]
    """What was derived from the graph, such as its plan. Any change empties it."""
    revision = ""
    """Names this graph as it is now, within the process."""

    def __init__(self) -> None:
        self.nodes: list[Op[object]] = []
        self.results: list[Value] = []
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self._changed()

    def output(self, name: str, value: Value) -> None:
        """Makes `value` an entry of the result."""
        with error_prefix(f"output {short_repr(name)}"):
            if not isinstance(name, str) or name in self.outputs:
                raise InvalidArgumentError("expected a name that no other output has")
            if not isinstance(value, Value) or value.graph is not self:
                raise InvalidArgumentError(f"{short_repr(value)} is not a Value of this pipeline")
            if not isinstance(value.spec, Spec) and not (op := self.nodes[value.node]).record:
                *parts, last = [f".{part}" for part in value.spec]
                raise InvalidArgumentError(f"of a {op.op_name}, pick {', '.join(parts)} or {last}")
        self.outputs[name] = value
        self._changed()

    def add(self, op: Op[object]) -> Value:
        """Adds an op as it is."""
        op = replace(op, **{name: self._own(name, each) for name, each in op.arguments().items()})
        value = Value(self, len(self.nodes), "", op.result_spec())
        if isinstance(op, Input) and self.inputs.setdefault(op.name, value) is not value:
            raise InvalidArgumentError(f"there is already an input named {short_repr(op.name)}")
        self.nodes.append(op)
        self.results.append(value)
        self._changed()
        return value

    def clear(self) -> None:
        """Forgets every node. Values refer to their graph, so only a collection would free both."""
        self.nodes, self.results, self.inputs, self.outputs = [], [], {}, {}
        self._changed()

    def _changed(self) -> None:
        Graph.by_revision.pop(self.revision, None)
        self.cache, self.revision = {}, str(next(_revisions))
        Graph.by_revision[self.revision] = self

    def _own(self, name: str, argument: Operand) -> Operand:
        """The argument as the graph keeps it: constants are copied, so that none can change."""
        if isinstance(argument, Value) and argument.graph is not self:
            raise InvalidArgumentError(f"{name} is a Value of another pipeline")
        if isinstance(argument, Mapping | Features):
            raise InvalidArgumentError(f"{name} is a mapping; a node takes one feature")
        if isinstance(argument, list | tuple):
            return tuple(self._own(name, each) for each in argument)
        if isinstance(argument, Ragged):
            values, weights = self._own(name, (argument.values, argument.weights))
            return argument.with_values(values, weights)
        if isinstance(argument, Strings):
            return argument.copy()
        if isinstance(argument, Layout):
            return argument.host
        if is_tensor(argument) and argument.requires_grad:
            raise InvalidArgumentError(f"{name} needs a gradient; make it a dense input")
        if is_tensor(argument) or isinstance(argument, np.ndarray):
            return np.array(to_host(argument))
        return argument.item() if isinstance(argument, np.generic) else argument


def node_label(index: int, op: "Op[object] | OpType") -> str:
    """How an error names a node."""
    if isinstance(op, Input):
        return f"input {short_repr(op.name)}"
    return f"node %{index} ({op.op_name})"


RUN_TAKES = "run takes a Pipeline and a mapping of its inputs by name"


def as_inputs(inputs: Named) -> Named:
    if not isinstance(inputs, Mapping):
        raise InvalidArgumentError(RUN_TAKES)
    return inputs


def run_inputs(graph: Graph, inputs: Named) -> Features:
    """The edge of `run`: the caller's values for the graph's inputs."""
    if not isinstance(graph, Graph):
        raise InvalidArgumentError(RUN_TAKES)
    return select_inputs(tuple(graph.inputs), as_inputs(inputs))


def select_inputs(names: tuple[str, ...], given: Named | Features) -> Features:
    """The values called `names`. Any others are never read, so they may be anything."""
    offered = given.names if isinstance(given, Features | AnyBatch) else tuple(given)
    if offered == names:
        return Features.of(given)
    if missing := set(names).difference(offered):
        first = next(filter(missing.__contains__, names))
        raise InvalidArgumentError(
            f"input {short_repr(first)} is missing; got {short_repr(list(offered))}"
        )
    if isinstance(given, Features | AnyBatch):
        return Features.of(given).select(names, names)
    return Features.of({name: given[name] for name in names})
