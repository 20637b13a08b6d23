"""Gives each output of a pipeline memory of its own. A server need not: encoding copies them."""

from typing import NamedTuple

from jagtree.core.arrays import copied
from jagtree.core.ops import Operand
from jagtree.core.ragged import Features, Named, Ragged, RaggedBatch
from jagtree.kernels.compiler.passes import Schedule


class Aliases(NamedTuple):
    """The outputs that may share memory with an input, a constant or another output."""

    whole: list[str]
    weights: list[str]
    """These have values of their own."""

    @classmethod
    def of(cls, graph: Schedule) -> "Aliases":
        shares = {node.index: node.kind.shares for node in graph.nodes}
        aliases, taken = cls([], []), dict[int, set[str]]()
        for name, value in graph.outputs.items():
            parts = taken.setdefault(value.node, set())
            # The part "" is the whole result, which holds every other part.
            is_taken = not parts.isdisjoint(("", value.part)) if value.part else bool(parts)
            if is_taken or shares[value.node] == "everything":
                aliases.whole.append(name)
            elif shares[value.node] == "weights":
                aliases.weights.append(name)
            parts.add(value.part)
        return aliases

    def separate(self, outputs: Features) -> Named:
        """The outputs as a caller gets them, with a copy of whatever is shared."""
        copies = {name: _copy_of(outputs[name]) for name in self.whole}
        ragged = [batch.example for batch in outputs.batches if isinstance(batch, RaggedBatch)]
        for name in self.weights if any(x.columns[1] is not None for x in ragged) else ():
            if type(x := outputs[name]) is Ragged:
                copies[name] = x.copy(values=False)
        named = outputs.to_mapping()
        return dict(named.items()) | copies if copies else named


def _copy_of(output: Operand) -> Operand:
    if hasattr(output, "_fields"):  # an op's `record`
        return type(output)(*map(_copy_of, output))
    return output if isinstance(output, tuple | None) else copied(output)
