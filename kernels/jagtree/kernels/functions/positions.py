"""Functions whose results are positions."""

from jagtree.core.arrays import Array
from jagtree.kernels.context import Context
from jagtree.kernels.functions.dispatch import function


@function("(Tensor offsets, SymInt size) -> Tensor")
def number_items(context: Context, offsets: Array, size: int) -> Array:
    """[2, size] The row of each item, and its place in that row."""
    out = context.empty((2, size), "int64")
    if context.must_fill(out):
        context.backend.number_items(out, context.to_backend(offsets), context.budget)
    return context.to_caller(out)


@function(
    "(Tensor topk, Tensor? row_indices, Tensor offsets, Tensor dropped, Tensor padded, "
    "bool drop_left, bool pad_left) -> (Tensor, Tensor)",
    sizes=lambda topk, rows, offsets, dropped, padded, *_: [
        [(len(offsets) - 1,), dropped.shape, padded.shape],
        [len(topk), len(offsets) - 1 if rows is None else len(rows)],
    ],
)
def kept_positions(
    context: Context,
    topk: Array,
    rows: Array | None,
    offsets: Array,
    dropped: Array,
    padded: Array,
    drop_left: bool,
    pad_left: bool,
) -> tuple[Array, Array]:
    """The offsets of `topk_index`, and its values followed by zeros, up to the size of `topk`."""
    count, width = topk.shape
    bounds, found = context.empty((count + 1,), "int64"), context.empty((count * width,), "int64")
    if context.must_fill(bounds):
        rows = context.arange(count) if rows is None else rows
        arrays = topk, rows, offsets, dropped, padded
        topk, rows, offsets, dropped, padded = (context.to_backend(a, "int64") for a in arrays)
        cut = offsets, dropped, padded, drop_left, pad_left
        context.backend.kept_positions(bounds, found, topk, rows, *cut)
    return context.to_caller(bounds), context.to_caller(found)
