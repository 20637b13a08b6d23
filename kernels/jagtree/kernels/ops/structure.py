"""Nodes that put a Ragged together or apart, and those that only the compiler makes."""

from dataclasses import dataclass

from jagtree.core.arrays import Array
from jagtree.core.errors import error_prefix
from jagtree.core.hints import Scalar
from jagtree.core.ops import Cutoff, MakeRagged, Op, Operand, ToDense, WeightsOf, specs
from jagtree.core.ops.window import entry
from jagtree.core.ragged import Features, Layout, Ragged
from jagtree.kernels.context import Context
from jagtree.kernels.executor import call, execute, runs
from jagtree.kernels.ops.moves import cut_in_place


@dataclass
class CheckOffsets(Op[Layout], name="check_offsets", internal=True):
    """The one check of offsets that several `make_ragged` nodes share."""

    copies = ("offsets",)

    offsets: Operand
    min_len: int | None
    max_len: int | None


@dataclass
class CutToDense(Op[Array], name="cut_to_dense", internal=True):
    """`to_dense` of what a cutoff keeps, as one copy."""

    per_feature = ("x", "keep", "cut_drop", "cut_pad", "widths", "drop", "pad")
    joins_values = False

    x: Operand
    keep: Operand
    cut_drop: Operand = "right"
    cut_pad: Operand = "right"
    widths: Operand = None
    fill: Scalar = 0
    drop: Operand = "right"
    pad: Operand = "right"


@runs(CheckOffsets)
def _check_offsets(context: Context, op: CheckOffsets) -> Layout:
    layout: Layout = specs.offsets("offsets", op.offsets)[0]
    context.budget.reserve_bytes(layout.nbytes)
    layout.require_lengths(op.min_len, op.max_len)
    return layout


@runs(MakeRagged)
def _make_ragged(context: Context, op: MakeRagged) -> Ragged | Features:
    def attach(values: Array) -> Ragged:
        return Ragged(values, op.offsets, op.weights, min_len=op.min_len, max_len=op.max_len)

    if not isinstance(op.values, Features):
        return attach(op.values)
    made = {}
    for name, values in op.values.to_mapping().items():
        with error_prefix(entry("", name)):
            made[name] = attach(values)
    return Features.of(made)


@runs(WeightsOf)
def _weights_of(context: Context, op: WeightsOf) -> Ragged:
    x, weights = op.x, context.to_caller(context.weights_of(op.x))
    context.budget.reserve_scratch(x.layout.nbytes)  # as in `Context.rows_like`
    return Ragged.unchecked(weights, x.layout, None, x.max_len, x.min_len)


@runs(CutToDense)
def _cut_to_dense(context: Context, op: CutToDense) -> Array:
    cutoff = Cutoff(op.x, op.keep, op.cut_drop, op.cut_pad)
    cut = cutoff.result([cut_in_place(context, x, window) for x, window, _ in cutoff.stacks], call)
    kept = Cutoff.part_of(cut, "kept")
    return execute(ToDense(kept, op.widths, op.fill, op.drop, op.pad), context)
