"""Runs a compiled pipeline."""

from jagtree.core.entry_points import compile_disabled
from jagtree.core.ops import Graph, Input, Value, device_among, run_inputs
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Features, Named
from jagtree.kernels.compiler import passes
from jagtree.kernels.compiler.aliases import Aliases
from jagtree.kernels.compiler.inputs import Inputs
from jagtree.kernels.compiler.steps import Address, Selector, Slot, Step, feature_name
from jagtree.kernels.context import Context

_INPUTS = Slot(0, "")


@compile_disabled
def run(pipeline: Pipeline, inputs: Named, *, optimize: bool = True) -> Named:
    """The pipeline's outputs by name.

    It is compiled on first use, and inputs that it does not declare are ignored. With
    `optimize=False`, its nodes run as they were written.
    """
    given = run_inputs(pipeline, inputs)
    key = "plan" if optimize else "plan as written"
    if key not in pipeline.cache:
        pipeline.cache[key] = Plan(pipeline, optimize)
    plan: Plan = pipeline.cache[key]
    return plan.aliases.separate(plan.run(Context.for_caller(device_among([given])), given))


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

    def run(self, context: Context, inputs: Features) -> Features:
        """`inputs` has exactly the names of `self.inputs`."""
        results = {_INPUTS: self.inputs.check(inputs)}
        for step, last_reads in self._steps:
            results |= step.run(context, results)
            for slot in last_reads:
                del results[slot]
        return self._outputs.read(results)
