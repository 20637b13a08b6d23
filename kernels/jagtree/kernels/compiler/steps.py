"""One step of a plan: a node, or several that are fused into one call on many features."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jagtree.core.errors import InvalidArgumentError, JagtreeError, error_prefix
from jagtree.core.limits import MIB
from jagtree.core.ops import Operand, Value
from jagtree.core.ops.window import entry, is_per_row
from jagtree.core.ragged import Features, RaggedBatch
from jagtree.core.ragged.features import stacking_cost, zip_batches
from jagtree.kernels.compiler.passes import Node, interchangeable
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute

_MAX_STACKED_BYTES = 64 * MIB  # beyond this, stacking copies more than the launches would cost
_NAMES_A_NODE = re.compile(r"(\w*)\['(%\d+)'\](?:: )?(.*)", re.DOTALL)


class Slot(NamedTuple):
    """A step, and a part of its result such as "kept", or "" for the whole."""

    step: int
    part: str


class Address(NamedTuple):
    """Where a node's Value is at run time."""

    slot: Slot
    name: str


Results = Mapping[Slot, Features]


def feature_name(node: Node) -> str:
    """The node's name among the features of its step."""
    return f"%{node.index}"


class Selector:
    """Picks values out of the results, under new names."""

    def __init__(self, addresses: Mapping[str, Address]) -> None:
        self._names = tuple(addresses)
        self._slots = [address.slot for address in addresses.values()]
        self._sources = tuple(address.name for address in addresses.values())
        self.slots = set(self._slots)

    def read(self, results: Results) -> Features:
        if len(self.slots) == 1:
            return results[self._slots[0]].select(self._sources, self._names)
        homes = map(results.__getitem__, self._slots)
        return Features.gather(zip(self._names, homes, self._sources))


class Step:
    def __init__(self, nodes: list[Node], slots: set[Slot], address_of: Callable[[Value], Address]):
        """`slots` are the parts of its result that something reads."""
        self._nodes = {feature_name(node): node for node in nodes}
        self._kind, self._slots = nodes[0].kind, slots
        self._addresses = {id(value): address_of(value) for node in nodes for value in node.reads()}
        self._operands = self._kind.row_wise or self._kind.per_feature[:1]
        self._shared = dict(nodes[0].arguments)
        self._varying: dict[str, tuple[dict[str, Operand], Selector]] = {}
        """For each argument that differs between the nodes: their constants, and their Values."""
        for argument in (self._kind.row_wise or self._kind.per_feature) if len(nodes) > 1 else ():
            given = {name: node.arguments[argument] for name, node in self._nodes.items()}
            addresses = {k: address_of(v) for k, v in given.items() if isinstance(v, Value)}
            # A list would be ambiguous for many features, unless it has an entry per level.
            is_one_value = argument == "widths" or not is_per_row(self._shared[argument])
            is_constant = not addresses and is_one_value and interchangeable(list(given.values()))
            if argument in self._operands or not is_constant:
                constants = {k: v for k, v in given.items() if k not in addresses}
                self._varying[argument] = constants, Selector(addresses)
                del self._shared[argument]

    def run(self, context: Context, results: Results) -> Results:
        if len(self._nodes) > 1:
            varying = {argument: self._read(argument, results) for argument in self._varying}
            rows, size = stacking_cost(
                [varying[name] for name in self._operands], self._kind.joins_values
            )
            if size <= _MAX_STACKED_BYTES:
                context.budget.check_cancelled()
                context.budget.reserve_bytes(size)
                context.budget.reserve_rows(rows)
                result = self._run_fused(
                    context, self._bind(context, self._shared, results) | varying
                )
                return {slot: self._part(result, slot) for slot in self._slots}
        made = {}
        for name, node in self._nodes.items():
            context.budget.check_cancelled()
            with error_prefix(node.label):
                made[name] = execute(
                    self._kind(**self._bind(context, node.arguments, results)), context
                )
        return {
            slot: Features.of({name: self._part(result, slot) for name, result in made.items()})
            for slot in self._slots
        }

    def _run_fused(self, context: Context, arguments: dict[str, Operand]) -> object:
        try:
            if self._kind.row_wise:
                return self._run_stacked(context, arguments)
            return execute(self._kind(**arguments), context)
        except JagtreeError as error:
            # `keep['%5'] is -1` becomes `node %5 (cutoff): keep is -1`, as if it had run alone.
            found = _NAMES_A_NODE.match(str(error))
            node = self._nodes[found[2]] if found else next(iter(self._nodes.values()))
            raise type(error)(f"{node.label}: {found[1] + found[3] if found else error}") from None

    def _run_stacked(self, context: Context, arguments: dict[str, Operand]) -> Features:
        """A row-wise op on the rows of many features at once, for each combination of batches."""
        operands, made = [arguments[name] for name in self._operands], []
        for batches in zip_batches(operands):
            first, by_argument = batches[0], dict(zip(self._operands, batches))
            for other in batches[1:]:
                if other.counts != first.counts:
                    at = int((other.rows != first.rows).argmax())
                    with error_prefix(entry("", name := first.names[at])):
                        self._kind(**arguments | {k: b[name] for k, b in by_argument.items()})
                        raise InvalidArgumentError("its operands differ in their rows")
            with error_prefix(entry("", first.names[0])):
                op = self._kind(**arguments | {k: b.packed for k, b in by_argument.items()})
                out: Operand = execute(op, context)
            max_lens = first.max_lens if self._kind.shares == "weights" else None  # same rows
            made.append(RaggedBatch.unchecked(first.names, out, first.counts, max_lens))
        return Features(operands[0].names, made)

    def _read(self, argument: str, results: Results) -> Operand:
        """An operand as Features, or an option as a mapping by name."""
        constants, selector = self._varying[argument]
        if argument in self._operands and not constants:
            return selector.read(results)
        if selector.slots:
            constants = constants | dict(selector.read(results).to_mapping().items())
        return Features.of(constants) if argument in self._operands else constants

    def _bind(
        self, context: Context, arguments: dict[str, Operand], results: Results
    ) -> dict[str, Operand]:
        bound = {name: self._data_for(each, results) for name, each in arguments.items()}
        if self._kind.copies:
            context.budget.reserve_rows(self._kind.copied_rows(bound))
        return bound

    def _data_for(self, argument: Operand, results: Results) -> Operand:
        if isinstance(argument, Value):
            slot, name = self._addresses[id(argument)]
            return results[slot][name]
        if type(argument) is tuple:
            return tuple([self._data_for(each, results) for each in argument])
        return argument

    def _part(self, result: object, slot: Slot) -> Operand:
        return self._kind.part_of(result, slot.part) if slot.part else result
