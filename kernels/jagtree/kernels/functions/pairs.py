"""The cross of two sides: find each row's distinct ids, count the pairs, then hash them."""

from typing import NamedTuple

from jagtree.core.arrays import Array
from jagtree.core.offsets import check_level
from jagtree.core.tracing import new_dynamic_size, smaller
from jagtree.kernels.context import Context
from jagtree.kernels.functions.dispatch import function
from jagtree.kernels.primitives.cross import Distinct, Side


class Pairs(NamedTuple):
    """A cross that is counted, and not yet hashed."""

    found: Distinct
    x_spans: Array
    """[rows, 2] For each output row, its span of `found` on either side."""
    y_spans: Array
    offsets: Array
    size: int
    repeats: int


def count_pairs(
    context: Context, x: Side, y: Side, rows: Array | str, dtype: str, add: bool, with_slots: bool
) -> Pairs:
    """`rows` is as in `cross`, and `dtype` is that of the weights."""
    found = context.backend.distinct(x, y, dtype, add, with_slots, context.budget)
    x_spans, y_spans = _paired_spans(found.spans, len(x.offsets) - 1, rows)
    context.budget.reserve_bytes(8 * len(x_spans))
    return Pairs(found, x_spans, y_spans, *context.backend.count_pairs(found, x_spans, y_spans))


def hash_pairs(context: Context, pairs: Pairs, weights: Array | None, buckets: int | None) -> Array:
    """The ids. It also fills `weights`, if given."""
    ids = context.empty((pairs.size,), "int64")
    if pairs.size:
        context.backend.cross(ids, weights, *pairs[:4], context.budget)
        if buckets is not None:
            context.backend.modulo(ids, ids, buckets, context.budget)
    return ids


@function(
    "(Tensor x, Tensor x_offsets, Tensor y, Tensor y_offsets, Tensor? row_indices, str pairing, "
    "bool add, int? last_bucket, bool with_slots) -> (Tensor, Tensor, Tensor, Tensor)",
    sizes=lambda x, x_offsets, y, y_offsets, rows, *_: [
        [x.ndim, y.ndim, 1],
        [len(y_offsets) - 1, None if rows is None else len(rows)],
    ],
)
def cross_ids(
    context: Context,
    x: Array,
    x_offsets: Array,
    y: Array,
    y_offsets: Array,
    rows: Array | None,
    pairing: str,
    add: bool,
    last_bucket: int | None,
    with_slots: bool,
) -> tuple[Array, Array, Array, Array]:
    """The ids and offsets of a cross, and two arrays from which its weights can be made.

    Those are `Distinct.slots`, and [2, pairs] the slots of each pair. Without `with_slots` they
    are empty, and the pairs' weights, for sides with none, take the place of the first.
    """
    if context.is_traced:  # the shapes alone
        size, counts = new_dynamic_size(), (x_offsets.shape[0], y_offsets.shape[0])
        one_row = pairing == "broadcast" and counts[0] == 2
        bounds = counts[1] if rows is not None or one_row else counts[0]
        offsets = context.empty((smaller(*counts) if pairing == "shortest" else bounds,), "int64")
        ids, picks = (
            context.empty((size,), "int64"),
            context.empty((2, size if with_slots else 0), "int64"),
        )
        slots = (x.shape[0] + y.shape[0],), "int64"
        return ids, offsets, context.empty(*(slots if with_slots else ((size,), "float32"))), picks
    if (
        context.triton is None
    ):  # the CPU's kernels trust offsets, which a graph may not have checked
        for name, ids, own in (("x_offsets", x, x_offsets), ("y_offsets", y, y_offsets)):
            check_level(name, own, len(ids), "values")
    sides = [
        Side(context.to_backend(ids, "int64"), None, context.to_backend(own))
        for ids, own in ((x, x_offsets), (y, y_offsets))
    ]
    chosen = pairing if rows is None else context.to_backend(rows)
    pairs = count_pairs(context, sides[0], sides[1], chosen, "float32", add, with_slots)
    weights = None if with_slots else context.empty((pairs.size,), "float32")
    ids = hash_pairs(context, pairs, weights, None if last_bucket is None else last_bucket + 1)
    picks = context.empty((2, pairs.size if with_slots else 0), "int64")
    if context.must_fill(picks):
        context.backend.pair_slots(picks, *pairs[1:4])
    results = ids, pairs.offsets, pairs.found.slots if with_slots else weights, picks
    return tuple(map(context.to_caller, results))


def _paired_spans(spans: Array, x_rows: int, pairing: Array | str) -> tuple[Array, Array]:
    x, y = spans[:x_rows], spans[x_rows:]
    if not isinstance(pairing, str):
        return x[pairing], y
    if len(x) == len(y):
        return x, y
    if pairing == "broadcast" and 1 in (len(x), len(y)):
        return (x + 0 * y, y) if len(x) == 1 else (x, y + 0 * x)
    return x[: len(y)], y[: len(x)]
