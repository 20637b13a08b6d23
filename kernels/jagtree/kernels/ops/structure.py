"""Nodes that put a Ragged together or apart, and those that only the compiler makes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jagtree.core import ops
from jagtree.core.ops import specs
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.layout import Layout
from jagtree.kernels.context import Context
from jagtree.kernels.ops.dense import to_dense
from jagtree.kernels.ops.moves import cut_in_place


@dataclass
class CheckOffsets(ops.Op[Layout], public=False):
    """The one check of offsets that several `make_ragged` nodes share."""

    offsets: Any
    min_len: int | None
    max_len: int | None


@dataclass
class CutToDense(ops.Op[Any], public=False):
    """`to_dense` of what a cutoff keeps, as one copy."""

    x: Any
    keep: Any
    cut_drop: Any = "right"
    cut_pad: Any = "right"
    widths: Any = None
    fill: Any = 0
    drop: Any = "right"
    pad: Any = "right"


def check_offsets(context: Context, op: CheckOffsets) -> Layout:
    layout: Layout = specs.offsets("offsets", op.offsets)[0]
    context.budget.reserve_bytes(layout.nbytes)
    layout.require_lengths(op.min_len, op.max_len)
    return layout


def make_ragged(context: Context, op: ops.MakeRagged) -> Any:
    def attach(values: Any) -> Ragged:
        return Ragged(values, op.offsets, op.weights, min_len=op.min_len, max_len=op.max_len)

    if isinstance(op.values, Mapping):
        return {name: attach(values) for name, values in op.values.items()}
    return attach(op.values)


def weights_of(context: Context, op: ops.WeightsOf) -> Ragged:
    x, weights = op.x, context.give(context.weights_of(op.x))
    return Ragged.unchecked(weights, x.layout, None, x.max_len, x.min_len)


def cut_to_dense(context: Context, op: CutToDense) -> Any:
    cutoff = ops.Cutoff(op.x, op.keep, op.cut_drop, op.cut_pad)
    kept = [cut_in_place(context, x, window) for x, window, _ in cutoff.stacks]
    x = cutoff.result(kept, NotImplemented).kept
    return to_dense(context, ops.ToDense(x, op.widths, op.fill, op.drop, op.pad))
