"""Gradients of the primitives. Each backward is primitives too, and so has a gradient itself.

Imported only by a call that needs a gradient.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from jagtree.core.arrays import Array, Chunks, Indices, NDArray, cast, dtype_name, split
from jagtree.kernels.context import Context
from jagtree.kernels.primitives import products
from jagtree.kernels.primitives.segments import Segments


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(
        saved: Any, context: Context, segments: Segments, fill: NDArray | None, *parts: Tensor
    ) -> Array:
        source = Chunks(parts)
        saved.context, saved.segments, saved.bounds = context, segments, source.starts
        return context.copy(source, segments, fill)

    @staticmethod
    def backward(saved: Any, gradient: Tensor) -> tuple[Array, ...]:
        whole = saved.context.copy(gradient, saved.segments.inverse(saved.bounds[-1]))
        return None, None, None, *split(whole, saved.bounds)


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, context: Context, table: Tensor, indices: Array) -> Array:
        saved.context, saved.indices, saved.entries = context, indices, len(table)
        return context.gather(table, indices)

    @staticmethod
    def backward(saved: Any, gradient: Tensor) -> tuple[Array, ...]:
        return None, ScatterAdd.apply(saved.context, gradient, saved.indices, saved.entries), None


class ScatterAdd(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, context: Context, rows: Tensor, indices: Array, entries: int) -> Array:
        saved.context, saved.indices = context, indices
        dtype = "float64" if rows.dtype == torch.float64 else "float32"
        width = rows.shape[1:].numel()
        sums = context.empty((entries, *rows.shape[1:]), dtype)
        if entries and width:
            flat = context.take(cast(rows, dtype)).reshape(len(rows), width)
            target = sums.reshape(entries, width)
            context.primitives.scatter_add_rows(target, flat, context.take(indices))
        return cast(context.give(sums), dtype_name(rows.dtype))

    @staticmethod
    def backward(saved: Any, gradient: Tensor) -> tuple[Array, ...]:
        return None, saved.context.gather(gradient, saved.indices), None, None


class RowProducts(torch.autograd.Function):
    """`x[row's items] @ dense[row] + bias[row]`."""

    @staticmethod
    def forward(
        saved: Any, context: Context, offsets: Indices, x: Tensor, dense: Tensor, bias: Array = None
    ) -> Array:
        saved.context, saved.offsets = context, offsets
        saved.save_for_backward(x, dense)
        return products.row_products(context, offsets, x, dense, bias)

    @staticmethod
    def backward(saved: Any, gradient: Tensor) -> tuple[Array, ...]:
        x, dense = saved.saved_tensors
        rows, wanted = (saved.context, saved.offsets), saved.needs_input_grad
        gradient = gradient.contiguous()  # once, for up to three products
        return (
            None,
            None,
            RowProducts.apply(*rows, gradient, dense.mT, None) if wanted[2] else None,
            OuterSums.apply(*rows, x, gradient) if wanted[3] else None,
            OuterSums.apply(*rows, x.new_ones(len(x), 1), gradient)[:, 0] if wanted[4] else None,
        )


class OuterSums(torch.autograd.Function):
    """`x[row's items].T @ y[row's items]`."""

    @staticmethod
    def forward(saved: Any, context: Context, offsets: Indices, x: Tensor, y: Tensor) -> Array:
        saved.context, saved.offsets = context, offsets
        saved.save_for_backward(x, y)
        return products.outer_sums(context, offsets, x, y)

    @staticmethod
    def backward(saved: Any, gradient: Tensor) -> tuple[Array, ...]:
        x, y = saved.saved_tensors
        rows = saved.context, saved.offsets
        x_gradient = RowProducts.apply(*rows, y, gradient.mT, None)
        return None, None, x_gradient, RowProducts.apply(*rows, x, gradient, None)


def merged_weights(context: Context, weights: Tensor, slots: Array, add: bool) -> Array:
    """The weights of the distinct ids, as `distinct` gives them, but with a gradient."""
    slots = context.host.take(slots)
    if not add:  # slots are handed out in ascending order, so a new highest is a first appearance
        is_first = np.diff(np.maximum.accumulate(slots), prepend=-1) > 0
        slots = np.where(is_first, slots, -1)
    return ScatterAdd.apply(context, context.give(weights), slots, len(slots))
