"""Runs a compiled pipeline."""

from collections.abc import Callable

from jagtree.core.entry_points import compile_disabled, traceable
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ops import RUN_TAKES, Graph, Input, Value, as_inputs, device_among, select_inputs
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Features, Named
from jagtree.core.tracing import is_dynamo_compiling
from jagtree.kernels.compiler import passes
from jagtree.kernels.compiler.aliases import Aliases
from jagtree.kernels.compiler.inputs import Inputs
from jagtree.kernels.compiler.steps import Address, Selector, Slot, Step, feature_name
from jagtree.kernels.context import Context

_INPUTS = Slot(0, "")


def run(pipeline: Pipeline, inputs: Named, *, optimize: bool = True) -> Named:
    """The pipeline's outputs by name.

    It is compiled on first use, and inputs that it does not declare are ignored. With
    `optimize=False`, its nodes run as they were written.
    """
    if not isinstance(pipeline, Graph):
        raise InvalidArgumentError(RUN_TAKES)
    if is_dynamo_compiling():  # a graph can hold the revision, and not the pipeline
        return _run_revision(pipeline.revision, inputs, optimize)
    return _as_function(pipeline, optimize)(inputs)


@traceable
def _run_revision(revision: str, inputs: Named, optimize: bool) -> Named:
    return _as_function(Graph.by_revision[revision], optimize)(inputs)


@compile_disabled
def _as_function(pipeline: Graph, optimize: bool) -> Callable[[Named], Named]:
    if (key := "plan" if optimize else "plan as written") not in pipeline.cache:
        plan = Plan(pipeline, optimize)

        def run_pipeline(inputs: Named) -> Named:
            given = select_inputs(plan.inputs.names, as_inputs(inputs))
            context = Context.for_caller(device_among([given]))
            return plan.aliases.separate(plan.run(context, given))

        pipeline.cache[key] = traceable(run_pipeline)
    return pipeline.cache[key]  # type: ignore[no-any-return]


class Plan:
    def __init__(self, graph: Graph, optimize: bool = True) -> None:
        schedule = passes.optimize(passes.lower(graph)) if optimize else passes.lower(graph)
        inputs = {index: op for index, op in enumerate(graph.nodes) if isinstance(op, Input)}
        work = [nodes for nodes in schedule.steps if nodes[0].kind is not Input]
        homes = {index: (_INPUTS.step, op.name) for index, op in inputs.items()}
        for number, nodes in enumerate(work, 1):
            homes |= {node.index: (number, feature_name(node)) for node in nodes}

        def address_of(value: Value) -> Address:
            step, name = homes[value.node]
            return Address(Slot(step, value.part), name)

        wanted: dict[int, set[Slot]] = {}
        for slot, _ in map(address_of, schedule.reads()):
            wanted.setdefault(slot.step, set()).add(slot)
        self.inputs, self.aliases = Inputs(list(inputs.values())), Aliases.of(schedule)
        self._outputs = Selector({name: address_of(v) for name, v in schedule.outputs.items()})

        # Liveness analysis: each result is freed after the last step that reads it.
        self._steps: list[tuple[Step, set[Slot]]] = []
        live = set(self._outputs.slots)
        for number, nodes in reversed(list(enumerate(work, 1))):
            reads = {address_of(value).slot for node in nodes for value in node.reads()}
            self._steps.append((Step(nodes, wanted.get(number, set()), address_of), reads - live))
            live |= reads
        self._steps.reverse()
        self.python_microseconds = 20 * len(work) + 2 * (len(graph.nodes) + len(graph.outputs))
        """Roughly what a run takes, however little data it has."""

    def run(self, context: Context, inputs: Features) -> Features:
        """`inputs` has exactly the names of `self.inputs`."""
        results = {_INPUTS: self.inputs.check(inputs)}
        for step, last_reads in self._steps:
            results |= step.run(context, results)
            for slot in last_reads:
                del results[slot]
        return self._outputs.read(results)
