"""The clients for ragged ops: the functions of `jagtree.kernels`, run on a server."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TypeVar, overload

from jagtree.client.base import BaseAsyncClient, BaseClient, BaseSyncClient
from jagtree.client.op_calls import OpCalls
from jagtree.core import ops
from jagtree.core.arrays import Array
from jagtree.core.entry_points import compile_disabled
from jagtree.core.hints import (
    ArrayLike,
    Duplicates,
    HashKind,
    Keep,
    Offsets,
    Pairing,
    Scalar,
    Side,
    Sides,
    TileWidth,
    Widths,
)
from jagtree.core.ops import Cut, CutBatch, Half, Halves, Op, Sparse
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Many, Named, Ragged

R = TypeVar("R")


class _OpClient(BaseClient):
    @cached_property
    def _calls(self) -> OpCalls:
        return OpCalls()


class RaggedClient(_OpClient, BaseSyncClient):
    """Runs the ops of `jagtree.kernels`, whose functions describe them in full, on a server.

    Results are of the kind that went in: NumPy, or torch on the same device.
    """

    @overload
    def cutoff(self, x: Ragged, keep: Keep, drop: Sides = ..., pad: Sides = ...) -> Cut: ...
    @overload
    def cutoff(self, x: Many, keep: Keep, drop: Sides = ..., pad: Sides = ...) -> CutBatch: ...
    @compile_disabled
    def cutoff(
        self, x: Ragged | Many, keep: Keep, drop: Sides = "right", pad: Sides = "right"
    ) -> object:
        """Keeps at most `keep` items of each row, and drops the rest from the `drop` side."""
        return self._op(ops.Cutoff(x, keep, drop, pad))

    @compile_disabled
    def cross(
        self,
        x: Ragged,
        y: Ragged,
        duplicates: Duplicates = "sum",
        rows: Pairing = "equal",
        buckets: int | None = None,
    ) -> Ragged:
        """Per row, hashes every distinct id of `x` with every distinct id of `y`."""
        return self._op(ops.Cross(x, y, duplicates, rows, buckets))

    @overload
    def to_dense(
        self,
        x: Ragged,
        widths: Widths = ...,
        fill: Scalar = ...,
        drop: Sides = ...,
        pad: Sides = ...,
    ) -> Array: ...
    @overload
    def to_dense(
        self, x: Many, widths: Widths = ..., fill: Scalar = ..., drop: Sides = ..., pad: Sides = ...
    ) -> Mapping[str, Array]: ...
    @compile_disabled
    def to_dense(
        self,
        x: Ragged | Many,
        widths: Widths = None,
        fill: Scalar = 0,
        drop: Sides = "right",
        pad: Sides = "right",
    ) -> object:
        """Pads rows with `fill` to `[rows, a width per level..., item shape...]`."""
        return self._op(ops.ToDense(x, widths, fill, drop, pad))

    @compile_disabled
    def from_dense(self, dense: ArrayLike, fill: Scalar = 0) -> Ragged:
        """The rows of `dense`, without their trailing `fill`."""
        return self._op(ops.FromDense(dense, fill))

    @compile_disabled
    def unpad(self, dense: ArrayLike, offsets: Ragged | Offsets, pad: Side = "right") -> Ragged:
        """The inverse of `to_dense` for known `offsets`: arrays, or a Ragged that has them."""
        return self._op(ops.Unpad(dense, offsets, pad))

    @compile_disabled
    def to_sparse(self, x: Ragged) -> Sparse:
        """COO coordinates, in the shape `[rows, the longest per level..., item shape...]`."""
        return self._op(ops.ToSparse(x))

    @overload
    def tile(self, x: Ragged, table: ArrayLike, width: int, pad: Sides = ...) -> Array: ...
    @overload
    def tile(
        self, x: Many, table: ArrayLike, width: TileWidth, pad: Sides = ...
    ) -> Mapping[str, Array]: ...
    @compile_disabled
    def tile(
        self, x: Ragged | Many, table: ArrayLike, width: TileWidth, pad: Sides = "right"
    ) -> object:
        """The rows of `table` at the first `width` indices of each row: `[rows, width, ...]`."""
        return self._op(ops.Tile(x, table, width, pad))

    @compile_disabled
    def topk_index(
        self,
        offsets: Ragged | Offsets,
        dropped: ArrayLike,
        padded: ArrayLike,
        topk: ArrayLike,
        rows: ArrayLike | None = None,
        drop: Side = "right",
        pad: Side = "right",
    ) -> Ragged:
        """Maps columns of cut and padded rows back to positions in the uncut values."""
        return self._op(ops.TopkIndex(offsets, dropped, padded, topk, rows, drop, pad))

    @compile_disabled
    def concat(
        self, left: Ragged | ArrayLike, right: Ragged | ArrayLike, prefix: int = 0
    ) -> Ragged:
        """Per row: the first `prefix` items of `right`, all of `left`, then the rest of `right`."""
        return self._op(ops.Concat(left, right, prefix))

    @compile_disabled
    def split(self, x: Ragged, left: Half = None, right: Half = None, prefix: int = 0) -> Halves:
        """The inverse of `concat`, given either side's fixed length, offsets, or Ragged."""
        return self._op(ops.Split(x, left, right, prefix))

    @compile_disabled
    def bmm_add(self, x: Ragged, dense: ArrayLike, bias: ArrayLike | None = None) -> Ragged:
        """Row `b` of `x`, `[n, K]`, times `dense[b]`, `[K, N]`, plus `bias[b]`, with no padding."""
        return self._op(ops.BmmAdd(x, dense, bias))

    @overload
    def hash_strings(self, x: Ragged, kind: HashKind = ...) -> Ragged: ...
    @overload
    def hash_strings(self, x: ArrayLike, kind: HashKind = ...) -> Array: ...
    @compile_disabled
    def hash_strings(self, x: Ragged | ArrayLike, kind: HashKind = "murmur") -> object:
        """Each string's 64-bit hash, as int64."""
        return self._op(ops.HashStrings(x, kind))

    @overload
    def modulo(self, x: Ragged, n: int) -> Ragged: ...
    @overload
    def modulo(self, x: ArrayLike, n: int) -> Array: ...
    @compile_disabled
    def modulo(self, x: Ragged | ArrayLike, n: int) -> object:
        """Each id, read as unsigned 64 bits, modulo `n`: -1 modulo 1000 is 615."""
        return self._op(ops.Modulo(x, n))

    @overload
    def bucketize(self, x: Ragged, bounds: ArrayLike) -> Ragged: ...
    @overload
    def bucketize(self, x: ArrayLike, bounds: ArrayLike) -> Array: ...
    @compile_disabled
    def bucketize(self, x: Ragged | ArrayLike, bounds: ArrayLike) -> object:
        """How many of the ascending `bounds` are at most each value. NaN goes last."""
        return self._op(ops.Bucketize(x, bounds))

    @compile_disabled
    def run(self, pipeline: Pipeline, inputs: Named) -> Named:
        """The pipeline's outputs by name."""
        return self._call(self._calls.for_pipeline(pipeline, inputs))

    def _op(self, op: Op[R]) -> R:
        return self._call(self._calls.for_op(op))


class AsyncRaggedClient(_OpClient, BaseAsyncClient):
    """RaggedClient for asyncio."""

    @overload
    async def cutoff(self, x: Ragged, keep: Keep, drop: Sides = ..., pad: Sides = ...) -> Cut: ...
    @overload
    async def cutoff(
        self, x: Many, keep: Keep, drop: Sides = ..., pad: Sides = ...
    ) -> CutBatch: ...
    async def cutoff(
        self, x: Ragged | Many, keep: Keep, drop: Sides = "right", pad: Sides = "right"
    ) -> object:
        """Keeps at most `keep` items of each row, and drops the rest from the `drop` side."""
        return await self._op(ops.Cutoff(x, keep, drop, pad))

    async def cross(
        self,
        x: Ragged,
        y: Ragged,
        duplicates: Duplicates = "sum",
        rows: Pairing = "equal",
        buckets: int | None = None,
    ) -> Ragged:
        """Per row, hashes every distinct id of `x` with every distinct id of `y`."""
        return await self._op(ops.Cross(x, y, duplicates, rows, buckets))

    @overload
    async def to_dense(
        self,
        x: Ragged,
        widths: Widths = ...,
        fill: Scalar = ...,
        drop: Sides = ...,
        pad: Sides = ...,
    ) -> Array: ...
    @overload
    async def to_dense(
        self, x: Many, widths: Widths = ..., fill: Scalar = ..., drop: Sides = ..., pad: Sides = ...
    ) -> Mapping[str, Array]: ...
    async def to_dense(
        self,
        x: Ragged | Many,
        widths: Widths = None,
        fill: Scalar = 0,
        drop: Sides = "right",
        pad: Sides = "right",
    ) -> object:
        """Pads rows with `fill` to `[rows, a width per level..., item shape...]`."""
        return await self._op(ops.ToDense(x, widths, fill, drop, pad))

    async def from_dense(self, dense: ArrayLike, fill: Scalar = 0) -> Ragged:
        """The rows of `dense`, without their trailing `fill`."""
        return await self._op(ops.FromDense(dense, fill))

    async def unpad(
        self, dense: ArrayLike, offsets: Ragged | Offsets, pad: Side = "right"
    ) -> Ragged:
        """The inverse of `to_dense` for known `offsets`: arrays, or a Ragged that has them."""
        return await self._op(ops.Unpad(dense, offsets, pad))

    async def to_sparse(self, x: Ragged) -> Sparse:
        """COO coordinates, in the shape `[rows, the longest per level..., item shape...]`."""
        return await self._op(ops.ToSparse(x))

    @overload
    async def tile(self, x: Ragged, table: ArrayLike, width: int, pad: Sides = ...) -> Array: ...
    @overload
    async def tile(
        self, x: Many, table: ArrayLike, width: TileWidth, pad: Sides = ...
    ) -> Mapping[str, Array]: ...
    async def tile(
        self, x: Ragged | Many, table: ArrayLike, width: TileWidth, pad: Sides = "right"
    ) -> object:
        """The rows of `table` at the first `width` indices of each row: `[rows, width, ...]`."""
        return await self._op(ops.Tile(x, table, width, pad))

    async def topk_index(
        self,
        offsets: Ragged | Offsets,
        dropped: ArrayLike,
        padded: ArrayLike,
        topk: ArrayLike,
        rows: ArrayLike | None = None,
        drop: Side = "right",
        pad: Side = "right",
    ) -> Ragged:
        """Maps columns of cut and padded rows back to positions in the uncut values."""
        return await self._op(ops.TopkIndex(offsets, dropped, padded, topk, rows, drop, pad))

    async def concat(
        self, left: Ragged | ArrayLike, right: Ragged | ArrayLike, prefix: int = 0
    ) -> Ragged:
        """Per row: the first `prefix` items of `right`, all of `left`, then the rest of `right`."""
        return await self._op(ops.Concat(left, right, prefix))

    async def split(
        self, x: Ragged, left: Half = None, right: Half = None, prefix: int = 0
    ) -> Halves:
        """The inverse of `concat`, given either side's fixed length, offsets, or Ragged."""
        return await self._op(ops.Split(x, left, right, prefix))

    async def bmm_add(self, x: Ragged, dense: ArrayLike, bias: ArrayLike | None = None) -> Ragged:
        """Row `b` of `x`, `[n, K]`, times `dense[b]`, `[K, N]`, plus `bias[b]`, with no padding."""
        return await self._op(ops.BmmAdd(x, dense, bias))

    @overload
    async def hash_strings(self, x: Ragged, kind: HashKind = ...) -> Ragged: ...
    @overload
    async def hash_strings(self, x: ArrayLike, kind: HashKind = ...) -> Array: ...
    async def hash_strings(self, x: Ragged | ArrayLike, kind: HashKind = "murmur") -> object:
        """Each string's 64-bit hash, as int64."""
        return await self._op(ops.HashStrings(x, kind))

    @overload
    async def modulo(self, x: Ragged, n: int) -> Ragged: ...
    @overload
    async def modulo(self, x: ArrayLike, n: int) -> Array: ...
    async def modulo(self, x: Ragged | ArrayLike, n: int) -> object:
        """Each id, read as unsigned 64 bits, modulo `n`: -1 modulo 1000 is 615."""
        return await self._op(ops.Modulo(x, n))

    @overload
    async def bucketize(self, x: Ragged, bounds: ArrayLike) -> Ragged: ...
    @overload
    async def bucketize(self, x: ArrayLike, bounds: ArrayLike) -> Array: ...
    async def bucketize(self, x: Ragged | ArrayLike, bounds: ArrayLike) -> object:
        """How many of the ascending `bounds` are at most each value. NaN goes last."""
        return await self._op(ops.Bucketize(x, bounds))

    async def run(self, pipeline: Pipeline, inputs: Named) -> Named:
        """The pipeline's outputs by name."""
        return await self._call(self._calls.for_pipeline(pipeline, inputs))

    async def _op(self, op: Op[R]) -> R:
        return await self._call(self._calls.for_op(op))
