"""Cutting rows to a length, and finding the way back from a cut row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jagtree.core.arrays import INTEGERS, Array, to_device
from jagtree.core.coerce import as_choice
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ops import specs
from jagtree.core.ops.base import Op
from jagtree.core.ops.dense import ToDense
from jagtree.core.ops.specs import Spec
from jagtree.core.ops.window import Window, batches_of, by_name, counts, for_batch, for_rows, sides
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.batch import DenseBatch, RaggedBatch
from jagtree.core.ragged.bundle import merge
from jagtree.core.ragged.layout import Layout
from jagtree.core.tracing import compile_disabled

Densify = Callable[[ToDense], Array]


class Cut:
    """A cutoff's result: `kept`, and how many items each row `dropped` or is to be `padded` by."""

    def __init__(self, kept: Ragged, source: Layout, window: Window, densify: Densify) -> None:
        self.kept = kept
        self._source, self._window, self._densify = source, window, densify

    @property
    @compile_disabled
    def dropped(self) -> Array:
        return self._counts(self._source.lengths() - self._window.keep)

    @property
    @compile_disabled
    def padded(self) -> Array:
        return self._counts(self._window.keep - self._source.lengths())

    @compile_disabled
    def to_dense(self, fill: Any = 0) -> Array:
        """The kept rows with their padding written: `keep` wide, padded on the `pad` side."""
        pad = np.where(self._window.pad_left, "left", "right")
        return self._densify(
            ToDense(self.kept, fill=fill, pad=pad.item() if len(pad) == 1 else pad)
        )

    def _counts(self, excess: Any) -> Array:
        return to_device(np.maximum(excess, 0), self.kept.device)

    def __repr__(self) -> str:
        return f"Cut(kept={self.kept})"


class CutBatch(Mapping[str, Cut]):
    """The Cut of each of many features. `kept`, `dropped` and `padded` give all of them by name."""

    def __init__(self, names: Sequence[str], groups: list[tuple[RaggedBatch, Cut]]) -> None:
        self._names, self._groups = names, groups

    @cached_property
    @compile_disabled
    def kept(self) -> Mapping[str, Ragged]:
        """A RaggedBatch, if the features are all of one type."""
        return merge(self._names, [batch for batch, _ in self._groups])

    @property
    @compile_disabled
    def dropped(self) -> Mapping[str, Array]:
        return self._per_feature("dropped")

    @property
    @compile_disabled
    def padded(self) -> Mapping[str, Array]:
        return self._per_feature("padded")

    @compile_disabled
    def to_dense(self, fill: Any = 0) -> Mapping[str, Array]:
        """Each feature's `to_dense`: one copy for those of one type, level and `keep`."""
        groups: list[Mapping[str, Array]] = []
        for batch, whole in self._groups:
            width, *others = set(batch.max_lens or ())
            if others or batch.packed.levels > 1:
                groups.append({name: self[name].to_dense(fill) for name in batch})
                continue
            values = batch.packed.columns[0]
            kept = Ragged.unchecked(values, batch.packed.layout, max_len=width)
            cut = Cut(kept, whole._source, whole._window, whole._densify)
            groups.append(_by_feature(batch, cut.to_dense(fill)))
        return merge(self._names, groups)

    @compile_disabled
    def __getitem__(self, name: str) -> Cut:
        batch, whole, index = self._places[name]
        start, stop = batch.row_starts[index : index + 2].tolist()
        source = Layout((whole._source.levels[0][start : stop + 1],))  # only its lengths are read
        return Cut(batch.member(index), source, whole._window.rows(start, stop), whole._densify)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @cached_property
    def _places(self) -> dict[str, tuple[RaggedBatch, Cut, int]]:
        return {
            name: (batch, whole, index)
            for batch, whole in self._groups
            for index, name in enumerate(batch.names)
        }

    def _per_feature(self, part: str) -> Mapping[str, Array]:
        groups = [_by_feature(batch, getattr(whole, part)) for batch, whole in self._groups]
        return merge(self._names, groups)


def _by_feature(batch: RaggedBatch, per_row: Array) -> DenseBatch:
    return DenseBatch(batch.names, per_row, [(n,) for n in batch.rows.tolist()])


class Stack(NamedTuple):
    """The rows that one launch cuts: one feature's, or those of a batch of features."""

    x: Ragged
    window: Window
    batch: RaggedBatch | None = None


@dataclass
class Cutoff(Op[Any]):
    """Keeps at most `keep` items of each row, and gives a Cut.

    `drop` is the side that loses items and `pad` the side that padding would go on. With two
    levels the items are the inner lists, and short rows gain empty ones. Each option is one value
    or an array with one per row.

    Many features, as a mapping or a RaggedBatch, give a CutBatch. Their options are one value, a
    mapping by name, or a `[features, rows]` array.
    """

    x: Any
    keep: Any
    drop: Any = "right"
    pad: Any = "right"

    def __post_init__(self) -> None:
        if type(self.x) is Ragged or not isinstance(self.x, Mapping):
            rows = specs.ragged("x", self.x).rows
            window = Window(
                for_rows("keep", self.keep, counts, rows),
                for_rows("drop", self.drop, sides, rows),
                for_rows("pad", self.pad, sides, rows),
            )
            self.stacks = [Stack(self.x, window)]
        else:
            self.stacks = [Stack(b.packed, self._window(b), b) for b in batches_of(self.x)]

    def result_spec(self) -> Mapping[str, Spec]:
        x = specs.spec_of("x", self.x)
        keep = None if type(self.keep) is specs.Value else _most(self.stacks[0].window.keep)
        per_row = Spec(False, "int64", (x.rows,), rows=x.rows)
        return {"kept": x._replace(max_len=keep), "dropped": per_row, "padded": per_row}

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
        return CutBatch(tuple(self.x), groups)

    def _window(self, batch: RaggedBatch) -> Window:
        return Window(
            for_batch("keep", self.keep, counts, self.x, batch),
            for_batch("drop", self.drop, sides, self.x, batch),
            for_batch("pad", self.pad, sides, self.x, batch),
        )

    def _limits(self, batch: RaggedBatch) -> list[int]:
        if type(self.keep) is int:
            return [self.keep] * len(batch)
        named = by_name("keep", self.keep, self.x) or dict.fromkeys(batch, self.keep)
        given = [named[name] for name in batch.names]
        return [keep if type(keep) is int else _most(counts("keep", keep)) for keep in given]


def _most(keep: Any) -> int:
    return int(keep[0] if len(keep) == 1 else keep.max(initial=0))


@dataclass
class TopkIndex(Op[Ragged]):
    """Maps columns of cut and padded rows back to positions in the uncut values.

    `offsets` are those of the uncut rows (or pass that Ragged); `dropped`, `padded`, `drop` and
    `pad` are the cutoff's. Output row `i` holds the positions for the columns `topk[i]` of row
    `rows[i]`, by default row `i`. Columns that hold no kept item, -1 among them, are skipped.
    """

    offsets: Any
    dropped: Any
    padded: Any
    topk: Any
    rows: Any = None
    drop: str = "right"
    pad: str = "right"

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
