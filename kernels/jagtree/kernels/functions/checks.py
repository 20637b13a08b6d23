"""Checks that a GPU makes with no wait, as torch checks indices: a failure is a device assertion.

Each gives an int64 copy of what it checked. Use that, or a compiler will drop the check.
"""

from jagtree.core.arrays import Array
from jagtree.core.dtypes import INT64_MAX
from jagtree.kernels.context import Context
from jagtree.kernels.functions.dispatch import function


@function("(Tensor given, SymInt size, SymInt min_len, SymInt max_len, str rule) -> Tensor")
def checked_offsets(
    context: Context, given: Array, size: int, min_len: int, max_len: int, rule: str
) -> Array:
    """They start at 0, step by `min_len` to `max_len`, and end at `size` unless that is -1."""
    out = context.empty((given.shape[0],), "int64")
    if context.must_fill(out):
        context.backend.check_offsets(out, context.to_backend(given), size, min_len, max_len, rule)
    return context.to_caller(out)


@function("(Tensor given, SymInt entries, str rule) -> Tensor")
def checked_indices(context: Context, given: Array, entries: int, rule: str) -> Array:
    """Flat integers, each from 0 up to `entries`."""
    out = context.empty((given.shape[0],), "int64")
    if context.must_fill(out):
        context.backend.check_indices(out, context.to_backend(given), entries, rule)
    return context.to_caller(out)


def check_in_place(
    given: Array, size: int | None, min_len: int | None, max_len: int | None
) -> Array:
    """The check of a new Ragged."""
    rule = "offsets must start at 0, never decrease, and end at the number of values"
    if min_len is not None or max_len is not None:
        rule += ", with every row within min_len and max_len"
    bounds = min_len or 0, INT64_MAX if max_len is None else max_len
    size = -1 if size is None else size
    return checked_offsets(Context.for_caller(given.device), given, size, *bounds, rule)
