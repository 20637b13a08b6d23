"""Gradients of the primitives. It is imported only by a call that needs one.

`forward` runs with gradients off, so there the Context's method does the work itself. `backward`
calls the Context again, and so has a gradient too.
"""

from typing import Any, Protocol

from torch import Tensor
from torch.autograd import Function

from jagtree.core.arrays import Array, Chunks, Indices, NDArray, split
from jagtree.kernels.primitives.segments import Segments

Gradients = tuple[Tensor | None, ...]


class Primitives(Protocol):
    """The part of `Context` that has gradients."""

    def copy(self, source: Array, segments: Segments, fill: NDArray | None = None) -> Tensor: ...
    def gather(self, table: Array, indices: Array) -> Tensor: ...
    def scatter_add(self, rows: Array, indices: Array, entries: int) -> Tensor: ...
    def row_products(self, offsets: Indices, x: Array, dense: Array, bias: Array) -> Tensor: ...
    def outer_sums(self, offsets: Indices, x: Array, y: Array) -> Tensor: ...


class Copy(Function):
    @staticmethod
    def forward(
        ctx: Any, on: Primitives, segments: Segments, fill: NDArray | None, *parts: Tensor
    ) -> Tensor:
        source = Chunks(parts)
        ctx.on, ctx.segments, ctx.bounds = on, segments, source.starts
        return on.copy(source, segments, fill)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        whole = ctx.on.copy(gradient, ctx.segments.inverse(ctx.bounds[-1]))
        return None, None, None, *split(whole, ctx.bounds)


class Gather(Function):
    @staticmethod
    def forward(ctx: Any, on: Primitives, table: Tensor, indices: Array) -> Tensor:
        ctx.on, ctx.indices, ctx.entries = on, indices, len(table)
        return on.gather(table, indices)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        return None, ctx.on.scatter_add(gradient, ctx.indices, ctx.entries), None


class ScatterAdd(Function):
    @staticmethod
    def forward(ctx: Any, on: Primitives, rows: Tensor, indices: Array, entries: int) -> Tensor:
        ctx.on, ctx.indices = on, indices
        return on.scatter_add(rows, indices, entries)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        return None, ctx.on.gather(gradient, ctx.indices), None, None


class RowProducts(Function):
    @staticmethod
    def forward(
        ctx: Any, on: Primitives, offsets: Indices, x: Tensor, dense: Tensor, bias: Array
    ) -> Tensor:
        ctx.on, ctx.offsets = on, offsets
        ctx.save_for_backward(x, dense)
        return on.row_products(offsets, x, dense, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        (x, dense), on, offsets = ctx.saved_tensors, ctx.on, ctx.offsets
        *_, of_x, of_dense, of_bias = ctx.needs_input_grad
        gradient = gradient.contiguous()  # once, for up to three products
        dx = on.row_products(offsets, gradient, dense.mT) if of_x else None
        d_dense = on.outer_sums(offsets, x, gradient) if of_dense else None
        d_bias = on.outer_sums(offsets, x.new_ones(len(x), 1), gradient)[:, 0] if of_bias else None
        return None, None, dx, d_dense, d_bias


class OuterSums(Function):
    @staticmethod
    def forward(ctx: Any, on: Primitives, offsets: Indices, x: Tensor, y: Tensor) -> Tensor:
        ctx.on, ctx.offsets = on, offsets
        ctx.save_for_backward(x, y)
        return on.outer_sums(offsets, x, y)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        (x, y), on, offsets = ctx.saved_tensors, ctx.on, ctx.offsets
        dx, dy = on.row_products(offsets, y, gradient.mT), on.row_products(offsets, x, gradient)
        return None, None, dx, dy
