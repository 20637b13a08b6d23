"""Many named features in one buffer."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from jagtree.core.arrays import INT64_MAX, Array, Chunks, Indices, joined, split
from jagtree.core.coerce import as_indices
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.offsets import expand_ranges, offsets_of
from jagtree.core.ragged.bundle import Packed
from jagtree.core.ragged.layout import Layout
from jagtree.core.ragged.ragged import Ragged
from jagtree.core.strings import Strings
from jagtree.core.tracing import compile_disabled


class RaggedBatch(Packed[Ragged]):
    """Features of one type by name, packed as torchrec packs them: feature after feature.

    `offsets` run over all their rows. Each feature has an equal share of those, or `rows[i]`.
    """

    packed: Ragged
    """Every row of every feature."""
    row_starts: Indices
    """[features + 1]"""
    max_lens: Sequence[int | None] | None
    shared: Layout | None
    """The layout of every feature, if they all have the same one."""

    @compile_disabled
    def __init__(
        self, names: Sequence[str], values: Any, offsets: Any, weights: Any = None, rows: Any = None
    ) -> None:
        self.names = check_names(names)
        self.packed = Ragged(values, offsets, weights)
        self.row_starts = check_rows(rows, len(self.names), self.packed.rows)
        self.max_lens = self.shared = None

    @classmethod
    def unchecked(
        cls,
        names: tuple[str, ...],
        packed: Ragged,
        row_starts: Indices,
        max_lens: Sequence[int | None] | None = None,
        shared: Layout | None = None,
    ) -> "RaggedBatch":
        batch = cls.__new__(cls)
        batch.names, batch.packed, batch.row_starts = names, packed, row_starts
        batch.max_lens, batch.shared = max_lens, shared
        return batch

    @classmethod
    def stack(cls, names: Sequence[str], features: Sequence[Ragged]) -> "RaggedBatch":
        """Features with equal stacking keys as a batch. Their values are not copied."""
        layouts, max_lens = [x.layout for x in features], [x.max_len for x in features]
        values, weights = _chunks([x.columns[0] for x in features]), None
        if features[0].columns[1] is not None:
            weights = _chunks([x.columns[1] for x in features])
        packed = Ragged.unchecked(values, Layout.stack(layouts), weights)
        row_starts = offsets_of([layout.rows for layout in layouts])
        shared = layouts[0] if layouts.count(layouts[0]) == len(layouts) else None
        return cls.unchecked(tuple(names), packed, row_starts, max_lens, shared)

    @classmethod
    @compile_disabled
    def from_features(cls, features: Mapping[str, Ragged]) -> "RaggedBatch":
        """Copies features of one type into one buffer."""
        from jagtree.core.ragged.features import pack

        batches, others = pack(features if isinstance(features, Mapping) else {})
        if others or len(batches) != 1 or not isinstance(batch := batches[0], RaggedBatch):
            raise InvalidArgumentError(
                "a RaggedBatch holds one or more Ragged of one dtype, item shape and depth, with "
                "the same type of offsets and of weights"
            )
        packed = batch.packed.copy() if len(batch) == 1 else batch.packed.map_arrays(joined)
        return cls.unchecked(check_names(batch.names), packed, batch.row_starts, batch.max_lens)

    @staticmethod
    @compile_disabled
    def from_kjt(features: Any) -> "RaggedBatch":
        """From a torchrec KeyedJaggedTensor, sharing its values and weights.

        One that has inverse indices is expanded by them, to a row for each example.
        """
        from jagtree.core.ragged import tensors

        return tensors.from_kjt(features)

    @compile_disabled
    def to_kjt(self) -> Any:
        """As a torchrec KeyedJaggedTensor."""
        from jagtree.core.ragged import tensors

        return tensors.to_kjt(self)

    @property
    def rows(self) -> Indices:
        """Rows in each feature."""
        return self.row_starts[1:] - self.row_starts[:-1]

    def _per_feature(self, reduce: np.ufunc, per_row: Indices, empty: int) -> list[int]:
        """`per_row` reduced over each feature's rows; `empty` for a feature with none."""
        reduced = np.full(len(self.names), empty)
        has_rows = self.rows > 0
        reduced[has_rows] = reduce.reduceat(per_row, self.row_starts[:-1][has_rows])
        return reduced.tolist()  # type: ignore[no-any-return]

    @cached_property
    def extremes(self) -> list[tuple[int, int]]:
        """Each feature's shortest and longest row."""
        lengths = self.packed.layout.lengths()
        shortest = self._per_feature(np.minimum, lengths, INT64_MAX)
        return list(zip(shortest, self._per_feature(np.maximum, lengths, 0)))

    def member(self, index: int) -> Ragged:
        start, stop = self.row_starts[index : index + 2].tolist()
        layout = self.shared or self.packed.layout.slice(start, stop)[0]
        values, weights = self._views
        max_len = self.max_lens[index] if self.max_lens else None
        return Ragged.unchecked(values[index], layout, weights[index] if weights else None, max_len)

    def select(self, names: Sequence[str], positions: Sequence[int]) -> "RaggedBatch":
        """Some features under new names, without unpacking them or copying their values."""
        at = np.array(positions)
        starts, ends = self.row_starts[at], self.row_starts[at + 1]
        row_starts, levels = offsets_of(ends - starts), []
        for offsets in self.packed.layout.levels:
            lengths = offsets[1:] - offsets[:-1]
            levels.append(offsets_of(lengths[expand_ranges(starts, ends - starts)]))
            starts, ends = offsets[starts], offsets[ends]
        values, weights = (
            views and _chunks(list(map(views.__getitem__, positions))) for views in self._views
        )
        packed = Ragged.unchecked(values, Layout(tuple(levels), self.packed.layout.narrow), weights)
        max_lens = self.max_lens and list(map(self.max_lens.__getitem__, positions))
        return RaggedBatch.unchecked(tuple(names), packed, row_starts, max_lens, self.shared)

    @cached_property
    def _views(self) -> tuple[Sequence[Array], Sequence[Array] | None]:
        starts = self.row_starts
        for offsets in self.packed.layout.levels:
            starts = offsets[starts]
        values, weights = self.packed.columns
        bounds = starts.tolist()
        return split(values, bounds), None if weights is None else split(weights, bounds)


class DenseBatch(Packed[Array]):
    """Arrays of one type by name, each a run of `packed` along its first axis."""

    def __init__(
        self, names: tuple[str, ...], packed: Array, shapes: Sequence[tuple[int, ...]]
    ) -> None:
        """Entry `i` has the shape `shapes[i] + packed.shape[1:]`."""
        self.names, self.packed, self.shapes = names, packed, shapes
        self._alike = None
        if type(packed) is np.ndarray and shapes and shapes.count(shapes[0]) == len(shapes):
            self._alike = packed.reshape(len(names), *shapes[0], *packed.shape[1:])

    def member(self, index: int) -> Array:
        if self._alike is not None:
            return self._alike[index]
        return self._views[index].reshape(self.shapes[index] + self.packed.shape[1:])

    def members(self) -> Iterator[Array]:
        return super().members() if self._alike is None else iter(self._alike)

    @cached_property
    def _views(self) -> Sequence[Array]:
        return split(self.packed, list(accumulate(map(math.prod, self.shapes), initial=0)))


def check_names(names: Sequence[str]) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Collection) or not _all_text(names):
        raise InvalidArgumentError(f"names is {short_repr(names)}; expected one or more strings")
    if len(set(names)) < len(names):
        twice = min(name for name, uses in Counter(names).items() if uses > 1)
        raise InvalidArgumentError(f"names has {short_repr(twice)} twice")
    return tuple(names)


def check_rows(rows: Any, features: int, total: int) -> Indices:
    """Where each feature's rows start, from their counts or from an even split."""
    if rows is None:
        if total % features:
            raise InvalidArgumentError(
                f"{total} rows do not divide among {features} features; pass rows="
            )
        return np.arange(features + 1) * (total // features)
    counts = as_indices("rows", rows)
    if counts.shape != (features,) or counts.min() < 0 or sum(counts.tolist()) != total:
        raise InvalidArgumentError(
            f"rows is {short_repr(rows)}; expected {features} counts that add up to {total}"
        )
    return offsets_of(counts)


def _all_text(names: Any) -> bool:
    return not hasattr(names, "shape") and set(map(type, names)) == {str}


def _chunks(parts: Sequence[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    return Strings.concatenate(list(parts)) if isinstance(parts[0], Strings) else Chunks(parts)
