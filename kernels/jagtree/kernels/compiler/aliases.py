"""Gives each output of a pipeline memory of its own. A server need not: it sends each apart."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jagtree.core import ops
from jagtree.core.arrays import copied
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.bundle import Bundle, Member, resolve, slots_of
from jagtree.kernels.compiler.passes import Graph

_VIEWS = (ops.Input, ops.MakeRagged, ops.WeightsOf)


class Aliases(NamedTuple):
    """The outputs that may share memory with an input, a constant or another output."""

    whole: list[str]
    weights: list[str]
    """These have values of their own."""

    @classmethod
    def of(cls, graph: Graph) -> "Aliases":
        kinds = {node.index: node.kind for node in graph.nodes}
        aliases, taken = cls([], []), dict[int, set[str]]()
        for name, value in graph.outputs.items():
            parts = taken.setdefault(value.node, set())
            # The part "" is the whole result, which holds every other part.
            is_taken = not parts.isdisjoint(("", value.part)) if value.part else bool(parts)
            if is_taken or kinds[value.node] in _VIEWS:
                aliases.whole.append(name)
            elif kinds[value.node].passes_weights:
                aliases.weights.append(name)
            parts.add(value.part)
        return aliases

    def copy_in(self, outputs: Mapping[str, Any]) -> Mapping[str, Any]:
        if not self.whole and not self.weights:
            return outputs
        slots = slots_of(outputs)
        copies = {name: _copy_of(resolve(slots[name])) for name in self.whole}
        for name in self.weights:
            if _is_weighted(slots[name]):
                copies[name] = resolve(slots[name]).copy(values=False)
        return Bundle({**slots, **copies}) if copies else outputs


def _copy_of(output: Any) -> Any:
    if isinstance(output, ops.Halves | ops.Sparse):
        return type(output)(*map(_copy_of, output))
    return output if isinstance(output, tuple | None) else copied(output)


def _is_weighted(slot: Any) -> bool:
    x = slot.batch.packed if type(slot) is Member else slot
    return type(x) is Ragged and x.columns[1] is not None
