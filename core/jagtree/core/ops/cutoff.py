"""Cutting rows to a length, and finding the way back from a cut row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from jagtree.core.arrays import Array, Indices, NDArray, to_device
from jagtree.core.coerce import as_choice
from jagtree.core.dtypes import INTEGERS
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.hints import Scalar, Side
from jagtree.core.ops import specs
from jagtree.core.ops.base import Op
from jagtree.core.ops.dense import ToDense
from jagtree.core.ops.specs import Operand, Spec
from jagtree.core.ops.window import (
    Parser,
    Window,
    counts,
    for_batch,
    for_rows,
    one_or_many,
    per_feature,
    ragged_batches,
    sides,
)
from jagtree.core.ragged import DenseBatch, Features, Layout, Ragged, RaggedBatch
from jagtree.core.tracing import compile_disabled

T = TypeVar("T")
Densify = Callable[[ToDense], Array]
"""Runs a `to_dense`: on the kernels in the library, and in NumPy in a client."""


class Cut:
    """The result of `cutoff`."""

    kept: Ragged
    """The kept items of each row, with `max_len` set to the largest `keep`."""

    def __init__(self, kept: Ragged, source: Layout, window: Window, densify: Densify) -> None:
        self.kept = kept
        self._source, self._window, self._densify = source, window, densify

    @property
    @compile_disabled
    def dropped(self) -> Array:
        """How many items each row lost, as int64."""
        return self._counts(self._source.lengths() - self._window.keep)

    @property
    @compile_disabled
    def padded(self) -> Array:
        """How many items each row is short of `keep`, as int64."""
        return self._counts(self._window.keep - self._source.lengths())

    @compile_disabled
    def to_dense(self, fill: Scalar = 0) -> Array:
        """The kept rows with their padding written: `keep` wide, padded on the `pad` side."""
        is_left = self._window.pad_left
        pad = is_left if len(is_left) != 1 else "left" if is_left[0] else "right"
        return self._densify(ToDense(self.kept, fill=fill, pad=pad))

    def _counts(self, excess: Indices) -> Array:
        return to_device(np.maximum(excess, 0), self.kept.device)

    def __repr__(self) -> str:
        return f"Cut(kept={self.kept})"


class CutBatch(Mapping[str, Cut]):
    """The result of `cutoff` for many features: each one's Cut, by name."""

    def __init__(self, names: tuple[str, ...], groups: list[tuple[RaggedBatch, Cut]]) -> None:
        """Each group is a batch of what was kept, and the Cut of all its rows."""
        self._names, self._groups = names, groups

    @cached_property
    @compile_disabled
    def kept(self) -> Mapping[str, Ragged]:
        """Each feature's `kept`: a RaggedBatch, if the features are all of one type."""
        return self._part("kept").to_mapping()

    @property
    @compile_disabled
    def dropped(self) -> Mapping[str, Array]:
        """Each feature's `dropped`."""
        return self._part("dropped").to_mapping()

    @property
    @compile_disabled
    def padded(self) -> Mapping[str, Array]:
        """Each feature's `padded`."""
        return self._part("padded").to_mapping()

    @compile_disabled
    def to_dense(self, fill: Scalar = 0) -> Mapping[str, Array]:
        """Each feature's `to_dense`: one copy for those of one type, level and `keep`."""
        batches, others = [], dict[str, Array]()
        for batch, whole in self._groups:
            width, *other_widths = set(batch.max_lens or ())
            if other_widths or batch.packed.levels > 1:
                others |= {name: self[name].to_dense(fill) for name in batch}
                continue
            kept = Ragged.unchecked(batch.packed.columns[0], batch.packed.layout, max_len=width)
            cut = Cut(kept, whole._source, whole._window, whole._densify)
            batches.append(_by_feature(batch, cut.to_dense(fill)))
        return Features(self._names, batches, others).to_mapping()

    @compile_disabled
    def __getitem__(self, name: str) -> Cut:
        batch, whole, position = self._index[name]
        start, stop = batch.row_starts[position : position + 2].tolist()
        source = Layout((whole._source.levels[0][start : stop + 1],))  # only its lengths are read
        return Cut(batch[name], source, whole._window.rows(start, stop), whole._densify)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"CutBatch({short_repr(list(self._names))})"

    @cached_property
    def _index(self) -> dict[str, tuple[RaggedBatch, Cut, int]]:
        return {
            name: (batch, whole, position)
            for batch, whole in self._groups
            for position, name in enumerate(batch.names)
        }

    def _part(self, part: str) -> Features:
        if part == "kept":
            return Features(self._names, [batch for batch, _ in self._groups])
        counts = [_by_feature(batch, getattr(whole, part)) for batch, whole in self._groups]
        return Features(self._names, counts)


def _by_feature(batch: RaggedBatch, per_row: Array) -> DenseBatch:
    return DenseBatch(batch.names, per_row, [(n,) for n in batch.rows.tolist()])


class Stack(NamedTuple):
    """The rows that one launch cuts: one feature's, or those of a batch of features."""

    x: Ragged
    window: Window
    batch: RaggedBatch | None = None


@dataclass
class Cutoff(Op[Cut | CutBatch], name="cutoff"):
    rpc = "Cutoff"
    per_feature = ("x", "keep", "drop", "pad")
    joins_values = False

    x: Operand
    keep: Operand
    drop: Operand = "right"
    pad: Operand = "right"

    def __post_init__(self) -> None:
        self.x = one_or_many(self.x)
        if isinstance(self.x, Features):
            batches = ragged_batches(self.x)
            self.keep = per_feature("keep", self.keep, self.x.names)
            self.drop = per_feature("drop", self.drop, self.x.names)
            self.pad = per_feature("pad", self.pad, self.x.names)
            self.stacks = [Stack(b.packed, self._window(for_batch, b), b) for b in batches]
        else:
            self.stacks = [Stack(self.x, self._window(for_rows, specs.ragged("x", self.x).rows))]

    def result_spec(self) -> Mapping[str, Spec]:
        x = specs.spec_of("x", self.x)
        keep = None if isinstance(self.keep, specs.Value) else _most(self.stacks[0].window.keep)
        per_row = Spec(False, "int64", (x.rows,), rows=x.rows)
        return {"kept": x._replace(max_len=keep), "dropped": per_row, "padded": per_row}

    @classmethod
    def part_of(cls, result: object, part: str) -> Operand:
        return result._part(part) if isinstance(result, CutBatch) else getattr(result, part)

    def result(self, kept: Sequence[Ragged], densify: Densify) -> Cut | CutBatch:
        """The result, from what was kept of each stack."""
        groups = []
        for (x, window, batch), rows in zip(self.stacks, kept):
            values, weights = rows.columns
            if batch is None:
                rows = Ragged.unchecked(values, rows.layout, weights, _most(window.keep))
                return Cut(rows, x.layout, window, densify)
            packed = RaggedBatch.unchecked(batch.names, rows, batch.row_starts, self._limits(batch))
            groups.append((packed, Cut(rows, x.layout, window, densify)))
        return CutBatch(self.x.names, groups)

    def _window(self, expand: Callable[[str, Operand, Parser, T], NDArray], rows: T) -> Window:
        return Window(
            expand("keep", self.keep, counts, rows),
            expand("drop", self.drop, sides, rows),
            expand("pad", self.pad, sides, rows),
        )

    def _limits(self, batch: RaggedBatch) -> list[int]:
        if not isinstance(self.keep, Mapping):
            return [_most(counts("keep", self.keep))] * len(batch)
        given = map(self.keep.__getitem__, batch.names)
        return [keep if type(keep) is int else _most(counts("keep", keep)) for keep in given]


def _most(keep: Indices) -> int:
    return int(keep[0] if len(keep) == 1 else keep.max(initial=0))


@dataclass
class TopkIndex(Op[Ragged], name="topk_index"):
    work = None

    offsets: Operand
    dropped: Array
    padded: Array
    topk: Array
    rows: Array = None
    drop: Side = "right"
    pad: Side = "right"

    def __post_init__(self) -> None:
        offsets, _ = specs.offsets("offsets", self.offsets)
        source_rows = offsets.rows if type(offsets) is Layout else None
        for name in ("dropped", "padded"):
            array, spec = specs.dense(name, getattr(self, name), INTEGERS, "rows")
            specs.agree(f"the rows of offsets and {name}", source_rows, spec.rows)
            setattr(self, name, array)
        topk, spec = specs.dense("topk", self.topk, INTEGERS, "rows, k")
        if self.rows is not None:
            rows, chosen = specs.dense("rows", self.rows, INTEGERS, "rows")
            specs.agree("the lengths of rows and topk", chosen.rows, spec.rows)
            self.rows = rows
        elif None not in (source_rows, spec.rows) and source_rows != spec.rows:
            raise InvalidArgumentError(
                f"topk has {spec.rows} rows and offsets {source_rows}; pass rows= to pair them"
            )
        as_choice("drop", self.drop, ("left", "right"))
        as_choice("pad", self.pad, ("left", "right"))
        self.offsets, self.topk = offsets, topk

    def result_spec(self) -> Spec:
        return Spec(True, "int64", (), 1, rows=specs.spec_of("topk", self.topk).rows)
