"""Pipeline: a graph of ops, built once and run in process or in one RPC."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, overload

from jagtree.core import hints, ops
from jagtree.core.errors import error_prefix, short_repr
from jagtree.core.hints import Duplicates, HashKind, Scalar, Side, Widths
from jagtree.core.ops import Graph, Operand, OpType, Value, node_label
from jagtree.core.ops.specs import spec_of
from jagtree.core.ops.window import by_name, per_feature
from jagtree.core.ragged import Ragged

# Each is a Value, or a constant of that kind.
Rows: TypeAlias = Value | Ragged
Dense: TypeAlias = Value | hints.ArrayLike
Many: TypeAlias = Mapping[str, Rows]
Keep: TypeAlias = Value | hints.Keep | Mapping[str, Value | hints.Counts]
Sides: TypeAlias = Value | hints.Sides | Mapping[str, Value | hints.Sides]
Bounds: TypeAlias = Rows | hints.Offsets | Sequence[Value]


class _Part:
    """A named part of a node's result."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, value: Value | None, owner: type) -> Value:
        return self if value is None else value.with_part(self._name)  # type: ignore[return-value]


class CutValue(Value):
    """A cutoff in a pipeline. Its parts are those of a `Cut`."""

    graph: Pipeline
    kept, dropped, padded = _Part(), _Part(), _Part()

    def to_dense(self, fill: Scalar = 0) -> Value:
        """The kept rows with their padding written."""
        pad = self.graph.nodes[self.node].arguments()["pad"]
        width = spec_of("x", self.kept).max_len
        return self.graph._add(ops.ToDense, self.kept, width, fill, "right", pad)


class HalvesValue(Value):
    """A split in a pipeline. Its parts are those of `Halves`."""

    left, right = _Part(), _Part()


class SparseValue(Value):
    """A `to_sparse` in a pipeline. Its parts are arrays of a `Sparse`."""

    indices, values = _Part(), _Part()


class Pipeline(Graph):
    """A graph of ops. Each method adds a node, checks it, and gives a Value to pass on.

    The ops are those of `jagtree.kernels`. Arguments that are not Values are constants, and are
    copied into the graph.
    """

    def input(
        self,
        name: str,
        dtype: hints.DTypeLike | None = None,
        levels: int | None = None,
        min_len: int | None = None,
        max_len: int | None = None,
        dense: bool = False,
        shape: Sequence[int | None] | None = None,
    ) -> Value:
        """A Ragged that the caller supplies, or an array if `dense`.

        What is declared is checked on every run, and lets mistakes show when the graph is built.
        `shape` is an array's shape or a Ragged's item shape, with None for any size.
        """
        return self._add(ops.Input, name, dtype, levels, min_len, max_len, dense, shape)

    def make_ragged(
        self,
        values: Dense,
        offsets: Bounds,
        weights: Dense | None = None,
        min_len: int | None = None,
        max_len: int | None = None,
    ) -> Value:
        """A Ragged of dense `values`, and of `offsets`: an array, one per level, or a Ragged's.

        However many of these share the same offsets, a compiled pipeline checks the offsets once.
        """
        return self._add(ops.MakeRagged, values, offsets, weights, min_len, max_len)

    def weights_of(self, x: Rows) -> Value:
        """The weights of `x` as the values of a Ragged: float32 ones, if it has none."""
        return self._add(ops.WeightsOf, x)

    @overload
    def cutoff(self, x: Rows, keep: Keep, drop: Sides = ..., pad: Sides = ...) -> CutValue: ...
    @overload
    def cutoff(
        self, x: Many, keep: Keep, drop: Sides = ..., pad: Sides = ...
    ) -> dict[str, CutValue]: ...
    def cutoff(
        self, x: Rows | Many, keep: Keep, drop: Sides = "right", pad: Sides = "right"
    ) -> object:
        """Keeps at most `keep` items of each row, and drops the rest from the `drop` side."""
        if isinstance(x, Mapping):
            options = map(per_feature, ("keep", "drop", "pad"), (keep, drop, pad), [x] * 3)
            return {name: self.cutoff(*each) for name, each in _by_feature(x, *options)}
        return CutValue(**vars(self._add(ops.Cutoff, x, keep, drop, pad)))

    def cross(
        self,
        x: Rows,
        y: Rows,
        duplicates: Duplicates = "sum",
        rows: Value | hints.Pairing = "equal",
        buckets: int | None = None,
    ) -> Value:
        """Per row, hashes every distinct id of `x` with every distinct id of `y`."""
        return self._add(ops.Cross, x, y, duplicates, rows, buckets)

    @overload
    def to_dense(
        self, x: Rows, widths: Widths = ..., fill: Scalar = ..., drop: Sides = ..., pad: Sides = ...
    ) -> Value: ...
    @overload
    def to_dense(
        self, x: Many, widths: Widths = ..., fill: Scalar = ..., drop: Sides = ..., pad: Sides = ...
    ) -> dict[str, Value]: ...
    def to_dense(
        self,
        x: Rows | Many,
        widths: Widths = None,
        fill: Scalar = 0,
        drop: Sides = "right",
        pad: Sides = "right",
    ) -> object:
        """Pads rows with `fill` to `[rows, a width per level..., item shape...]`."""
        if isinstance(x, Mapping):
            sides = per_feature("drop", drop, x), per_feature("pad", pad, x)
            options = by_name("widths", widths, x), fill, *sides
            return {name: self.to_dense(*each) for name, each in _by_feature(x, *options)}
        with error_prefix(node_label(len(self.nodes), ops.ToDense)):
            return self.add(_with_fixed_width(ops.ToDense(x, widths, fill, drop, pad)))

    def from_dense(self, dense: Dense, fill: Scalar = 0) -> Value:
        """The rows of `dense`, without their trailing `fill`."""
        return self._add(ops.FromDense, dense, fill)

    def unpad(self, dense: Dense, offsets: Bounds, pad: Side = "right") -> Value:
        """The inverse of `to_dense` for known `offsets`: arrays, or a Ragged that has them."""
        return self._add(ops.Unpad, dense, offsets, pad)

    def to_sparse(self, x: Rows) -> SparseValue:
        """COO coordinates, in the shape `[rows, the longest per level..., item shape...]`."""
        return SparseValue(**vars(self._add(ops.ToSparse, x)))

    @overload
    def tile(self, x: Rows, table: Dense, width: int, pad: Sides = ...) -> Value: ...
    @overload
    def tile(
        self, x: Many, table: Dense, width: hints.TileWidth, pad: Sides = ...
    ) -> dict[str, Value]: ...
    def tile(
        self, x: Rows | Many, table: Dense, width: hints.TileWidth, pad: Sides = "right"
    ) -> object:
        """The rows of `table` at the first `width` indices of each row: `[rows, width, ...]`."""
        if isinstance(x, Mapping):
            options = table, by_name("width", width, x), per_feature("pad", pad, x)
            return {name: self.tile(*each) for name, each in _by_feature(x, *options)}
        return self._add(ops.Tile, x, table, width, pad)

    def topk_index(
        self,
        offsets: Bounds,
        dropped: Dense,
        padded: Dense,
        topk: Dense,
        rows: Dense | None = None,
        drop: Side = "right",
        pad: Side = "right",
    ) -> Value:
        """Maps columns of cut and padded rows back to positions in the uncut values."""
        return self._add(ops.TopkIndex, offsets, dropped, padded, topk, rows, drop, pad)

    def concat(self, left: Rows | Dense, right: Rows | Dense, prefix: int = 0) -> Value:
        """Per row: the first `prefix` items of `right`, all of `left`, then the rest of `right`."""
        return self._add(ops.Concat, left, right, prefix)

    def split(
        self,
        x: Rows,
        left: int | Bounds | None = None,
        right: int | Bounds | None = None,
        prefix: int = 0,
    ) -> HalvesValue:
        """The inverse of `concat`, given either side's fixed length, offsets, or Ragged."""
        return HalvesValue(**vars(self._add(ops.Split, x, left, right, prefix)))

    def bmm_add(self, x: Rows, dense: Dense, bias: Dense | None = None) -> Value:
        """Row `b` of `x`, `[n, K]`, times `dense[b]`, `[K, N]`, plus `bias[b]`, with no padding."""
        return self._add(ops.BmmAdd, x, dense, bias)

    def hash_strings(self, x: Rows | Dense, kind: HashKind = "murmur") -> Value:
        """Each string's 64-bit hash, as int64."""
        return self._add(ops.HashStrings, x, kind)

    def modulo(self, x: Rows | Dense, n: int) -> Value:
        """Each id, read as unsigned 64 bits, modulo `n`: -1 modulo 1000 is 615."""
        return self._add(ops.Modulo, x, n)

    def bucketize(self, x: Rows | Dense, bounds: Dense) -> Value:
        """How many of the ascending `bounds` are at most each value. NaN goes last."""
        return self._add(ops.Bucketize, x, bounds)

    def to_bytes(self) -> bytes:
        """A serialized `jagtree.v1.Pipeline` message."""
        from jagtree.core.wire import graphs  # protobuf is not needed to build and run

        if "bytes" not in self.cache:
            self.cache["bytes"] = graphs.encode(self).SerializeToString(deterministic=True)
        return bytes(self.cache["bytes"])

    def to_json(self) -> str:
        """The same message as JSON."""
        from jagtree.core.wire import graphs

        return graphs.to_json(self)

    @staticmethod
    def from_bytes(data: bytes) -> Pipeline:
        """The inverse of `to_bytes`. Every node is checked again."""
        from jagtree.core.wire import graphs

        return graphs.from_bytes(Pipeline(), data)

    @staticmethod
    def from_json(text: str) -> Pipeline:
        """The inverse of `to_json`. Every node is checked again."""
        from jagtree.core.wire import graphs

        return graphs.from_json(Pipeline(), text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON if the name ends in `.json`, else as protobuf."""
        Path(path).write_bytes(self.to_json().encode() if _is_json(path) else self.to_bytes())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Pipeline:
        """The inverse of `save`."""
        data = Path(path).read_bytes()
        with error_prefix(str(path)):
            if _is_json(path):
                return Pipeline.from_json(data.decode("utf-8-sig", "replace"))
            return Pipeline.from_bytes(data)

    @property
    def digest(self) -> bytes:
        """SHA-256 of `to_bytes()`: the key under which servers cache the plan."""
        if "digest" not in self.cache:
            self.cache["digest"] = hashlib.sha256(self.to_bytes()).digest()
        return bytes(self.cache["digest"])

    def __reduce__(self) -> tuple[object, ...]:
        return Pipeline.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        inputs, outputs = short_repr(list(self.inputs)), short_repr(list(self.outputs))
        return f"Pipeline(inputs={inputs}, outputs={outputs}, nodes={len(self.nodes)})"

    def _add(self, kind: OpType, *arguments: object) -> Value:
        with error_prefix(node_label(len(self.nodes), kind)):
            return self.add(kind(*arguments))


def _is_json(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".json"


def _with_fixed_width(op: ops.ToDense) -> ops.ToDense:
    """Settles a default width as the node is added, so that no later pass can change a shape."""
    max_len = spec_of("x", op.x).max_len
    default = "longest" if max_len is None else max_len
    if isinstance(op.widths, tuple) and op.widths[0] is None:
        return replace(op, widths=(default, *op.widths[1:]))
    return replace(op, widths=default) if op.widths is None else op


def _by_feature(x: Many, *options: object) -> Iterator[tuple[str, list[Operand]]]:
    """The arguments of a call on many features, as those of one call on each."""
    for name in x:
        yield name, [each[name] if isinstance(each, Mapping) else each for each in (x, *options)]
