"""Runs a compiled pipeline."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import itemsize, untraced
from jagtree.core.batch import RaggedBatch, pack
from jagtree.core.bundle import Bundle, Member, gathered, resolve, slots_of
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ops.base import device_among
from jagtree.core.ops.specs import Value
from jagtree.core.pipeline import Pipeline, naming
from jagtree.core.ragged import Ragged
from jagtree.core.strings import Strings
from jagtree.kernels import compiler
from jagtree.kernels.compiler import PER_FEATURE, ROW_WISE, Graph, Node
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute
from jagtree.kernels.plan_inputs import Inputs

Slots = dict[tuple[int, str], Any]
"""Results so far, by node and part. Those of a group stay packed, as Members."""

# Beyond this, stacking copies more than launches cost.
_MOST_STACKED_BYTES = 64 << 20


@untraced
def run(
    pipeline: Pipeline, inputs: Mapping[str, Any], *, optimize: bool = True
) -> Mapping[str, Any]:
    """The pipeline's outputs by name. It is compiled on first use; inputs it lacks are ignored."""
    if not isinstance(pipeline, Pipeline) or not isinstance(inputs, Mapping):
        raise InvalidArgumentError("run takes a Pipeline and a mapping of its inputs by name")
    key = "plan" if optimize else "plan as written"
    if (plan := pipeline.derived.get(key)) is None:
        plan = pipeline.derived[key] = Plan(pipeline, optimize)
    return plan.run(Context.for_caller(device_among([inputs])), inputs)


class Plan:
    def __init__(self, pipeline: Pipeline, optimize: bool = True) -> None:
        graph = compiler.lower(pipeline)
        graph = compiler.optimize(graph) if optimize else graph
        self._outputs = {name: (v.node, v.part) for name, v in graph.outputs.items()}
        alike: dict[Any, dict[int, ops.Input]] = {}
        for index, op in enumerate(pipeline.nodes):
            if isinstance(op, ops.Input):
                alike.setdefault(op.result_spec()[:4], {})[index] = op
        self._inputs = list(map(Inputs, alike.values()))
        self._steps = _steps(graph)

    def run(self, context: Context, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        given, slots = slots_of(inputs), Slots()
        for each in self._inputs:
            slots.update(zip(each.slots, each.accept(given)))
        for step in self._steps:
            step.run(context, slots)
            for finished in step.last_reads:
                del slots[finished]
        return gathered(_picked(slots, self._outputs))


class _Step:
    def __init__(self, nodes: list[Node], parts: dict[int, set[str]]) -> None:
        self._nodes, self._kind = nodes, nodes[0].kind
        self._parts = {node.index: parts.get(node.index, set()) for node in nodes}
        self._by_name = {f"%{node.index}": node for node in nodes}
        self._reads = Counter((v.node, v.part) for node in nodes for v in node.reads())
        self._reads_each_once = self._reads.total() == len(self._reads)
        self.last_reads: list[tuple[int, str]] = []

    def run(self, context: Context, slots: Slots) -> None:
        if len(self._nodes) > 1 and (stacked := self._stacked_bytes(slots)) <= _MOST_STACKED_BYTES:
            context.budget.checkpoint()
            context.budget.spend(stacked)
            try:
                return self._run_together(context, slots)
            except InvalidArgumentError:
                pass  # one at a time, the error names its node, and that node's rows
        for node in self._nodes:
            context.budget.checkpoint()
            with naming(node.label):
                arguments = {name: _bind(each, slots) for name, each in node.arguments.items()}
                result = execute(self._kind(**arguments), context)
            for part in self._parts[node.index]:
                slots[node.index, part] = getattr(result, part) if part else result
        return None

    def _stacked_bytes(self, slots: Slots) -> int:
        """What stacking the operands would copy. A batch that is read once stays as it is."""
        joins_values = self._kind in ROW_WISE or self._kind is ops.Tile
        total = 0
        if self._reads_each_once and Ragged not in map(type, map(slots.__getitem__, self._reads)):
            return total
        for slot, count in self._reads.items():
            x = slots[slot] if count == 1 else resolve(slots[slot])
            if type(x) is Ragged:
                values = x.columns[0]
                total += count * x.layout.nbytes
                if type(values) is Strings:
                    total += count * values.nbytes
                elif joins_values:
                    total += count * math.prod(values.shape) * itemsize(values)
        return total

    def _run_together(self, context: Context, slots: Slots) -> None:
        arguments = {name: _bind(each, slots) for name, each in self._shared.items()}
        for name, (constants, references) in self._varying.items():
            each = _picked(slots, references)
            arguments[name] = gathered(constants | each) if references else constants
        if self._kind in ROW_WISE:
            result: Any = _run_stacked(context, self._kind, arguments)
        else:
            result = execute(self._kind(**arguments), context)
        for part, wanted in self._wanted.items():
            entries = slots_of(getattr(result, part) if part else result)
            slots.update(_picked(entries, wanted))

    @cached_property
    def _varying(self) -> dict[str, tuple[dict[str, Any], dict[str, tuple[int, str]]]]:
        """Per argument that differs between the nodes: their constants, and their slots."""
        names = PER_FEATURE.get(self._kind) or ROW_WISE[self._kind]
        varying = {}
        for name in names:
            each = {feature: node.arguments[name] for feature, node in self._by_name.items()}
            is_operand = name == names[0] or self._kind in ROW_WISE
            values = list(each.values())
            is_plain = isinstance(values[0], int | str | None) or name == "widths"
            if is_operand or not (is_plain and compiler.interchangeable(values)):
                references = {k: (v.node, v.part) for k, v in each.items() if type(v) is Value}
                varying[name] = {k: v for k, v in each.items() if k not in references}, references
        return varying

    @cached_property
    def _shared(self) -> dict[str, Any]:
        return {k: v for k, v in self._nodes[0].arguments.items() if k not in self._varying}

    @cached_property
    def _wanted(self) -> dict[str, dict[tuple[int, str], str]]:
        wanted: dict[str, dict[tuple[int, str], str]] = {}
        for name, node in self._by_name.items():
            for part in self._parts[node.index]:
                wanted.setdefault(part, {})[node.index, part] = name
        return wanted


def _steps(graph: Graph) -> list[_Step]:
    parts: dict[int, set[str]] = {}
    for value in graph.reads():
        parts.setdefault(value.node, set()).add(value.part)
    groups = [nodes for nodes in graph.steps if nodes[0].kind is not ops.Input]
    steps = [_Step(nodes, parts) for nodes in groups]
    read_later = {(value.node, value.part) for value in graph.outputs.values()}
    for step, nodes in zip(steps[::-1], groups[::-1]):
        reads = {(value.node, value.part) for node in nodes for value in node.reads()}
        step.last_reads = list(reads - read_later)
        read_later |= reads
    return steps


def _picked(source: Mapping[Any, Any], keys: Mapping[Any, Any]) -> dict[Any, Any]:
    """`keys`, with each value looked up in `source`. No Python runs for each."""
    return dict(zip(keys, map(source.__getitem__, keys.values())))


def _bind(argument: Any, slots: Slots) -> Any:
    if type(argument) is Value:
        return resolve(slots[argument.node, argument.part])
    return tuple(_bind(each, slots) for each in argument) if type(argument) is tuple else argument


def _run_stacked(context: Context, kind: compiler.Kind, arguments: dict[str, Any]) -> Bundle:
    """A row-wise op on the rows of many features at once, per combination of batches and types."""
    operands = {name: slots_of(arguments[name]) for name in ROW_WISE[kind]}
    alike: dict[Any, list[str]] = {}
    for feature in operands["x"]:
        slots = [operand[feature] for operand in operands.values()]
        key = tuple([id(x.batch) if type(x) is Member else x.stacking_key() for x in slots])
        alike.setdefault(key, []).append(feature)
    results: dict[str, Any] = {}
    for features in alike.values():
        batches = {name: _one_batch(features, operand) for name, operand in operands.items()}
        x = batches["x"]
        if not all(np.array_equal(x.row_starts, batch.row_starts) for batch in batches.values()):
            raise InvalidArgumentError("the sides differ in their rows")
        op = kind(**arguments | {name: batch.packed for name, batch in batches.items()})
        max_lens = None if kind is ops.Cross else x.max_lens
        results |= slots_of(
            RaggedBatch.unchecked(x.names, execute(op, context), x.row_starts, max_lens)
        )
    return Bundle(results)


def _one_batch(features: Sequence[str], slots: Mapping[str, Any]) -> RaggedBatch:
    batch = pack(Bundle({feature: slots[feature] for feature in features}))[0][0]
    if isinstance(batch, RaggedBatch) and list(batch.names) == features:
        return batch
    return RaggedBatch.stack(features, [resolve(slots[feature]) for feature in features])
