"""Cutting rows to a length, and finding the way back from a cut row."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from jagtree.core.arrays import Array, is_gpu, is_tensor, split, to_device, to_host
from jagtree.core.coerce import as_choice, as_int
from jagtree.core.dtypes import INTEGERS
from jagtree.core.entry_points import traceable
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.hints import Scalar, Side
from jagtree.core.movable import Movable
from jagtree.core.offsets import require_level_type
from jagtree.core.ops import specs
from jagtree.core.ops.base import Op
from jagtree.core.ops.dense import ToDense
from jagtree.core.ops.specs import Operand, Spec
from jagtree.core.ops.window import (
    Parser,
    PerRow,
    Window,
    counts,
    for_batch,
    for_rows,
    is_per_row,
    most,
    one_or_many,
    per_feature,
    ragged_batches,
    sides,
)
from jagtree.core.pytrees import pytree
from jagtree.core.ragged import DenseBatch, Features, Layout, Ragged, RaggedBatch
from jagtree.core.ragged.layout import TensorLayout, is_resident

T = TypeVar("T")
Densify = Callable[[ToDense], Array]
"""Runs a `to_dense`: on the kernels in the library, and in NumPy in a client."""


@pytree
class Cut(Movable):
    """The result of `cutoff`."""

    kept: Ragged
    """The kept items of each row, with `max_len` set to the largest `keep`."""

    def __init__(self, kept: Ragged, source: Array, window: Window, densify: Densify) -> None:
        """`source` has the outermost offsets of the uncut rows, which need not start at 0."""
        self.kept = kept
        self._source, self._window, self._densify = source, window, densify

    @property
    @traceable
    def dropped(self) -> Array:
        """How many items each row lost, as int64."""
        return self._counts(1)

    @property
    @traceable
    def padded(self) -> Array:
        """How many items each row is short of `keep`, as int64."""
        return self._counts(-1)

    @traceable
    def to_dense(self, fill: Scalar = 0) -> Array:
        """The kept rows with their padding written: `keep` wide, padded on the `pad` side."""
        return self._densify(ToDense(self.kept, fill=fill, pad=self._pad))

    def map_arrays(self, function: Callable[[Array], Array]) -> "Cut":
        kept = self.kept.map_arrays(function)
        source, *window = (_beside(kept, each) for each in (self._source, *self._window))
        return Cut(kept, source, Window(*window), self._densify)

    @property
    def _pad(self) -> Operand:
        is_left = self._window.pad_left
        return is_left if is_per_row(is_left) else "left" if is_left else "right"

    def _counts(self, sign: int) -> Array:
        source, keep = _beside(self.kept, self._source), _beside(self.kept, self._window.keep)
        excess = source[1:] - source[:-1] - keep
        return to_device((excess if sign > 0 else -excess).clip(min=0), self.kept.device)

    def _to_fields(self) -> tuple[object, ...]:
        fields = self._source, *self._window
        if self.kept.device is not None:
            as_tensor = partial(sys.modules["torch"].as_tensor, device=self.kept.device)
            fields = tuple([as_tensor(f) if isinstance(f, np.ndarray) else f for f in fields])
        return self.kept, self._densify, *fields

    @staticmethod
    def _from_fields(kept: Ragged, densify: Densify, source: Array, *window: PerRow) -> "Cut":
        return Cut(kept, source, Window(*window), densify)

    def __repr__(self) -> str:
        return f"Cut(kept={self.kept})"


def _beside(x: Ragged, option: PerRow) -> PerRow:
    """An array, moved to where the offsets of `x` are kept. A single value stays as it is."""
    if not is_per_row(option):
        return option
    return to_device(option, x.device, True) if is_resident(x.device) else to_host(option)


@pytree
class CutBatch(Mapping[str, Cut], Movable):
    """The result of `cutoff` for many features: each one's Cut, by name."""

    def __init__(self, names: tuple[str, ...], groups: list[tuple[RaggedBatch, Cut]]) -> None:
        """Each group is a batch of what was kept, and the Cut of all its rows."""
        self._names, self._groups = names, groups

    @property
    @traceable
    def kept(self) -> Mapping[str, Ragged]:
        """Each feature's `kept`: a RaggedBatch, if the features are all of one type."""
        return self._kept

    @property
    @traceable
    def dropped(self) -> Mapping[str, Array]:
        """Each feature's `dropped`."""
        return self._part("dropped").to_mapping()

    @property
    @traceable
    def padded(self) -> Mapping[str, Array]:
        """Each feature's `padded`."""
        return self._part("padded").to_mapping()

    @traceable
    def to_dense(self, fill: Scalar = 0) -> Mapping[str, Array]:
        """Each feature's `to_dense`: one copy for those of one type, level and `keep`."""
        batches, others = [], dict[str, Array]()
        for batch, whole in self._groups:
            width, *other_widths = batch.max_lens or ()
            if batch.packed.levels == 1 and all(each == width for each in other_widths):
                kept = Ragged.unchecked(batch.packed.columns[0], batch.packed.layout, max_len=width)
                cut = Cut(kept, whole._source, whole._window, whole._densify)
                batches.append(_by_feature(batch, cut.to_dense(fill)))
            else:
                pads = whole._pad
                if is_per_row(pads):
                    pads = dict(zip(batch.names, split(pads, batch.counts)))
                others |= whole._densify(ToDense(batch, fill=fill, pad=pads))
        return Features(self._names, batches, others).to_mapping()

    def map_arrays(self, function: Callable[[Array], Array]) -> "CutBatch":
        groups = []
        for batch, whole in self._groups:
            moved = whole.map_arrays(function)
            batch = RaggedBatch.unchecked(batch.names, moved.kept, batch.counts, batch.max_lens)
            groups.append((batch, moved))
        return CutBatch(self._names, groups)

    @traceable
    def __getitem__(self, name: str) -> Cut:
        batch, whole, position = self._index[name]
        start, stop = batch.row_starts[position : position + 2]
        source, window = whole._source[start : stop + 1], whole._window.rows(start, stop)
        return Cut(batch[name], source, window, whole._densify)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"CutBatch({short_repr(list(self._names))})"

    @cached_property
    def _kept(self) -> Mapping[str, Ragged]:
        return self._part("kept").to_mapping()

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

    def _to_fields(self) -> tuple[object, ...]:
        return self._names, self._groups

    @staticmethod
    def _from_fields(names: tuple[str, ...], groups: list[tuple[RaggedBatch, Cut]]) -> "CutBatch":
        return CutBatch(names, groups)


def _by_feature(batch: RaggedBatch, per_row: Array) -> DenseBatch:
    return DenseBatch(batch.names, per_row, [(n,) for n in batch.counts])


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
    is_for_reply = False
    """Set for the Cutoff RPC, which reads only `kept`."""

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
        keep = None if isinstance(self.keep, specs.Value) else most([self.stacks[0].window.keep])[0]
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
                rows = Ragged.unchecked(values, rows.layout, weights, *most([window.keep]))
                return Cut(rows, x.layout.levels[0], window, densify)
            packed = RaggedBatch.unchecked(
                batch.names, rows, batch.counts, self._limits(batch, window)
            )
            groups.append((packed, Cut(rows, x.layout.levels[0], window, densify)))
        return CutBatch(self.x.names, groups)

    def _window(self, expand: Callable[[str, Operand, Parser, T], PerRow], rows: T) -> Window:
        return Window(
            expand("keep", self.keep, counts, rows),
            expand("drop", self.drop, sides, rows),
            expand("pad", self.pad, sides, rows),
        )

    def _limits(self, batch: RaggedBatch, window: Window) -> list[int]:
        if not is_per_row(window.keep):
            return [window.keep] * len(batch)
        given = list(map(self.keep.__getitem__, batch.names))
        if set(map(type, given)) == {int}:
            return given
        found = most(split(window.keep, batch.counts))
        return [n if is_per_row(keep) else as_int("keep", keep) for keep, n in zip(given, found)]


@dataclass
class TopkIndex(Op[Ragged], name="topk_index"):
    copies = ("offsets",)

    offsets: Operand
    dropped: Array
    padded: Array
    topk: Array
    rows: Array = None
    drop: Side = "right"
    pad: Side = "right"

    def __post_init__(self) -> None:
        if is_tensor(offsets := self.offsets) and is_gpu(offsets.device) and offsets.ndim == 1:
            require_level_type("offsets", offsets)  # the kernel checks the few that it reads
            offsets = TensorLayout((offsets.long(),), offsets.itemsize == 4, None)
        offsets, _ = specs.offsets("offsets", offsets)
        source_rows = offsets.rows if isinstance(offsets, Layout) else None
        for name in ("dropped", "padded"):
            array, spec = specs.dense(name, getattr(self, name), INTEGERS, "rows")
            specs.agree(f"the rows of offsets and {name}", source_rows, spec.rows)
            setattr(self, name, array)
        topk, spec = specs.dense("topk", self.topk, INTEGERS, "rows, k")
        if self.rows is not None:
            rows, chosen = specs.dense("rows", self.rows, INTEGERS, "rows")
            specs.agree("the lengths of rows and topk", chosen.rows, spec.rows)
            self.rows = rows
        elif source_rows is not None and spec.rows is not None and source_rows != spec.rows:
            raise InvalidArgumentError(
                f"topk has {spec.rows} rows and offsets {source_rows}; pass rows= to pair them"
            )
        as_choice("drop", self.drop, ("left", "right"))
        as_choice("pad", self.pad, ("left", "right"))
        self.offsets, self.topk = offsets, topk

    def result_spec(self) -> Spec:
        return Spec(True, "int64", (), 1, rows=specs.spec_of("topk", self.topk).rows)
