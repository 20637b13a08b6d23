"""Runs a compiled pipeline."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import itemsize
from jagtree.core.errors import InvalidArgumentError, error_prefix
from jagtree.core.ops.base import device_among
from jagtree.core.ops.specs import Value
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.batch import RaggedBatch
from jagtree.core.ragged.bundle import Bundle, Member, Packed, gathered, merge, resolve, slots_of
from jagtree.core.ragged.features import pack
from jagtree.core.strings import Strings
from jagtree.core.tracing import compile_disabled
from jagtree.kernels.compiler import passes as compiler
from jagtree.kernels.compiler.aliases import Aliases
from jagtree.kernels.compiler.inputs import Inputs
from jagtree.kernels.compiler.passes import PER_FEATURE, ROW_WISE, Node
from jagtree.kernels.compiler.routes import Group, Place, Results, Route
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute

# Beyond this, stacking copies more than launches cost.
_MOST_STACKED_BYTES = 64 << 20


@compile_disabled
def run(
    pipeline: Pipeline, inputs: Mapping[str, Any], *, optimize: bool = True
) -> Mapping[str, Any]:
    """The pipeline's outputs by name. It is compiled on first use; inputs it lacks are ignored."""
    if not isinstance(pipeline, Pipeline) or not isinstance(inputs, Mapping):
        raise InvalidArgumentError("run takes a Pipeline and a mapping of its inputs by name")
    key = "plan" if optimize else "plan as written"
    if (plan := pipeline.derived.get(key)) is None:
        plan = pipeline.derived[key] = Plan(pipeline, optimize)
    return plan.aliases.copy_in(plan.run(Context.for_caller(device_among([inputs])), inputs))


class Plan:
    def __init__(self, pipeline: Pipeline, optimize: bool = True) -> None:
        graph = compiler.lower(pipeline)
        graph = compiler.optimize(graph) if optimize else graph
        homes: dict[int, tuple[int, str]] = {}  # each node's step, and its name there
        alike: dict[Any, dict[int, ops.Input]] = {}
        for index, op in enumerate(pipeline.nodes):
            if isinstance(op, ops.Input):
                alike.setdefault(op.result_spec()[:4], {})[index] = op
        self._inputs = [Inputs(list(each.values())) for each in alike.values()]
        for number, each in enumerate(alike.values()):
            homes |= {index: (number, op.name) for index, op in each.items()}
        work = [nodes for nodes in graph.steps if nodes[0].kind is not ops.Input]
        for number, nodes in enumerate(work, len(alike)):
            homes |= {node.index: (number, _name_of(node)) for node in nodes}

        def place_of(value: Value) -> Place:
            step, name = homes[value.node]
            return Place((step, value.part), name)

        wanted: dict[int, set[Place]] = {}
        for value in graph.reads():
            wanted.setdefault(value.node, set()).add(place_of(value))
        self._steps = [_Step(nodes, wanted, place_of) for nodes in work]
        self._outputs = Route({name: place_of(value) for name, value in graph.outputs.items()})
        self.aliases = Aliases.of(graph)
        read_later = set(self._outputs.groups)
        for step in reversed(self._steps):
            step.last_reads = step.reads.groups - read_later
            read_later |= step.reads.groups

    def run(self, context: Context, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        given, results = inputs if len(self._inputs) == 1 else Bundle(slots_of(inputs)), Results()
        for number, each in enumerate(self._inputs):
            results[number, ""] = each.accept(given)
        for step in self._steps:
            step.run(context, results)
            for finished in step.last_reads:
                del results[finished]
        return self._outputs.follow(results)


class _Step:
    last_reads: set[Group]

    def __init__(
        self, nodes: list[Node], wanted: dict[int, set[Place]], place_of: Callable[[Value], Place]
    ) -> None:
        self._nodes, self._kind, self._place_of = nodes, nodes[0].kind, place_of
        self._wanted = [wanted.get(node.index, set()) for node in nodes]
        self._groups = {place.group for places in self._wanted for place in places}
        self._read_counts = Counter(place_of(value) for node in nodes for value in node.reads())
        self._reads_each_once = self._read_counts.total() == len(self._read_counts)
        self.reads = Route({place: place for place in self._read_counts})

    def run(self, context: Context, results: Results) -> None:
        if len(self._nodes) > 1 and (size := self._stacked_bytes(results)) <= _MOST_STACKED_BYTES:
            context.budget.checkpoint()
            context.budget.reserve_bytes(size)
            try:
                return self._run_together(context, results)
            except InvalidArgumentError:
                pass  # one at a time, the error names its node, and that node's rows
        made: dict[Group, dict[str, Any]] = {group: {} for group in self._groups}
        for node, places in zip(self._nodes, self._wanted):
            context.budget.checkpoint()
            with error_prefix(node.label):
                result = execute(self._kind(**self._bind(node.arguments, results)), context)
            for group, name in places:
                made[group][name] = _part(result, group)
        return results.update(made)

    def _stacked_bytes(self, results: Results) -> int:
        """What stacking the operands would copy. A batch that is read once stays as it is."""
        if self._reads_each_once and (
            all(isinstance(results[group], Packed) for group in self.reads.groups)
            or Ragged not in map(type, self.reads.slots(results))
        ):
            return 0
        total, joins_values = 0, self._kind in ROW_WISE or self._kind is ops.Tile
        for slot, count in zip(self.reads.slots(results), self._read_counts.values()):
            if type(x := slot if count == 1 else resolve(slot)) is Ragged:
                values = x.columns[0]
                total += count * x.layout.nbytes
                if type(values) is Strings:
                    total += count * values.nbytes
                elif joins_values:
                    total += count * math.prod(values.shape) * itemsize(values)
        return total

    def _run_together(self, context: Context, results: Results) -> None:
        arguments = self._bind(self._shared, results)
        for name, (constants, route) in self._varying.items():
            if constants and route.groups:
                arguments[name] = gathered({**constants, **slots_of(route.follow(results))})
            else:
                arguments[name] = constants or route.follow(results)
        if self._kind in ROW_WISE:
            result: Any = _run_stacked(context, self._kind, arguments)
        else:
            result = execute(self._kind(**arguments), context)
        for group in self._groups:
            results[group] = _part(result, group)

    def _bind(self, arguments: dict[str, Any], results: Results) -> dict[str, Any]:
        return {name: self._data_for(each, results) for name, each in arguments.items()}

    def _data_for(self, argument: Any, results: Results) -> Any:
        if type(argument) is Value:
            group, name = self._place_of(argument)
            return results[group][name]
        if type(argument) is tuple:
            return tuple([self._data_for(each, results) for each in argument])
        return argument

    @cached_property
    def _varying(self) -> dict[str, tuple[dict[str, Any], Route]]:
        """Per argument that differs between the nodes: their constants, and the way to the rest."""
        names = PER_FEATURE.get(self._kind) or ROW_WISE[self._kind]
        varying = {}
        for name in names:
            each = {_name_of(node): node.arguments[name] for node in self._nodes}
            is_operand = name == names[0] or self._kind in ROW_WISE
            values = list(each.values())
            is_plain = isinstance(values[0], int | str | None) or name == "widths"
            if is_operand or not (is_plain and compiler.interchangeable(values)):
                places = {k: self._place_of(v) for k, v in each.items() if type(v) is Value}
                varying[name] = {k: v for k, v in each.items() if k not in places}, Route(places)
        return varying

    @cached_property
    def _shared(self) -> dict[str, Any]:
        return {k: v for k, v in self._nodes[0].arguments.items() if k not in self._varying}


def _name_of(node: Node) -> str:
    return f"%{node.index}"


def _part(result: Any, group: Group) -> Any:
    return getattr(result, group[1]) if group[1] else result


def _run_stacked(
    context: Context, kind: compiler.Kind, arguments: dict[str, Any]
) -> Mapping[str, Any]:
    """A row-wise op on the rows of many features at once, per combination of batches and types."""
    results = []
    for batches in _batches_of({name: arguments[name] for name in ROW_WISE[kind]}):
        x = batches["x"]
        if not all(np.array_equal(x.row_starts, batch.row_starts) for batch in batches.values()):
            raise InvalidArgumentError("the sides differ in their rows")
        op = kind(**arguments | {name: batch.packed for name, batch in batches.items()})
        max_lens = None if kind is ops.Cross else x.max_lens
        results.append(RaggedBatch.unchecked(x.names, execute(op, context), x.row_starts, max_lens))
    return merge(tuple(arguments["x"]), results)


def _batches_of(operands: dict[str, Any]) -> Iterator[dict[str, RaggedBatch]]:
    """For each set of features that can run together, a batch of each operand."""
    if set(map(type, operands.values())) == {RaggedBatch}:
        yield operands
        return
    operands = {name: slots_of(named) for name, named in operands.items()}
    alike: dict[Any, list[str]] = {}
    for feature in operands["x"]:
        slots = [operand[feature] for operand in operands.values()]
        key = tuple([id(x.batch) if type(x) is Member else x.stacking_key() for x in slots])
        alike.setdefault(key, []).append(feature)
    for features in alike.values():
        yield {name: _one_batch(features, operand) for name, operand in operands.items()}


def _one_batch(features: Sequence[str], slots: Mapping[str, Any]) -> RaggedBatch:
    batch = pack(Bundle({feature: slots[feature] for feature in features}))[0][0]
    if isinstance(batch, RaggedBatch) and list(batch.names) == features:
        return batch
    return RaggedBatch.stack(features, [resolve(slots[feature]) for feature in features])
