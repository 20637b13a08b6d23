"""Named features of one type, packed into one buffer."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, ItemsView, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property
from itertools import accumulate, count
from typing import Any, TypeVar

import numpy as np

from jagtree.core.arrays import Array, Chunks, Indices, joined, split
from jagtree.core.coerce import as_indices
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.hints import ArrayLike, Counts, Offsets
from jagtree.core.offsets import expand_ranges, offsets_of
from jagtree.core.ragged.layout import Layout
from jagtree.core.ragged.ragged import Ragged, as_jagged_tensors
from jagtree.core.strings import Strings
from jagtree.core.tracing import compile_disabled

T = TypeVar("T")
B = TypeVar("B", bound="Batch[Any]")
_MIN_VECTORIZED_SELECTION = 4  # fewer features are quicker to slice out one by one


class Batch(Mapping[str, T]):
    """A mapping whose values are views of one buffer, made only when asked for."""

    names: tuple[str, ...]

    @abstractmethod
    def _at(self, position: int) -> T: ...

    def _all(self) -> Iterator[T]:
        return map(self._at, range(len(self.names)))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.names, count()))

    @compile_disabled
    def __getitem__(self, name: str) -> T:
        return self._at(self._positions[name])

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def values(self) -> ValuesView[T]:
        """Every value, in order."""
        return self._unpacked().values()

    def items(self) -> ItemsView[str, T]:
        """Every name and value, in order."""
        return self._unpacked().items()

    @compile_disabled
    def _unpacked(self) -> dict[str, T]:
        return dict(zip(self.names, self._all()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({short_repr(list(self.names))})"

    def select(self: B, sources: tuple[str, ...], names: tuple[str, ...]) -> B | None:
        """The values called `sources`, renamed to `names`. None if they cannot stay packed."""
        return self.renamed(names) if sources == self.names else None

    def renamed(self: B, names: tuple[str, ...]) -> B:
        """The same values under other names."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {"names": names}
        twin.__dict__.pop("_positions", None)
        return twin


class RaggedBatch(Batch[Ragged]):
    """Features of one type by name, packed as torchrec packs them: feature after feature.

    `offsets` run over all their rows. Each feature has an equal share of those, or `rows[i]`.
    """

    packed: Ragged
    """Every row of every feature."""
    row_starts: Indices
    """[features + 1] Where each feature's rows start in `packed`."""
    max_lens: Sequence[int | None] | None = None
    """Each feature's `max_len`, if any has one."""
    shared: Layout | None = None
    """The layout of every feature, if they all have the same one."""

    @compile_disabled
    def __init__(
        self,
        names: Sequence[str],
        values: ArrayLike,
        offsets: Offsets,
        weights: ArrayLike | None = None,
        rows: Counts | None = None,
    ) -> None:
        self.names = check_names(names)
        self.packed = Ragged(values, offsets, weights)
        self.row_starts = check_rows(rows, len(self.names), self.packed.rows)

    @staticmethod
    def unchecked(
        names: tuple[str, ...],
        packed: Ragged,
        row_starts: Indices,
        max_lens: Sequence[int | None] | None = None,
        shared: Layout | None = None,
    ) -> "RaggedBatch":
        """For ops, whose results are right by construction."""
        batch = object.__new__(RaggedBatch)
        batch.names, batch.packed, batch.row_starts = names, packed, row_starts
        batch.max_lens, batch.shared = max_lens, shared
        return batch

    @staticmethod
    @compile_disabled
    def from_features(features: Mapping[str, Ragged]) -> "RaggedBatch":
        """Copies features of one type into one buffer."""
        given = list(features.values()) if isinstance(features, Mapping) else []
        if set(map(type, given)) != {Ragged} or len(set(map(Ragged.stacking_key, given))) != 1:
            raise InvalidArgumentError(
                "a RaggedBatch holds one or more Ragged of one dtype, item shape and depth, with "
                "the same type of offsets and of weights"
            )
        stack = LazyStack(check_names(list(features)), given)
        packed = stack.packed.copy() if len(stack) == 1 else stack.packed.map_arrays(joined)
        return RaggedBatch.unchecked(stack.names, packed, stack.row_starts, stack.max_lens)

    @staticmethod
    @compile_disabled
    def from_kjt(features: Any) -> "RaggedBatch":
        """From a torchrec KeyedJaggedTensor, sharing its values and weights.

        One that has inverse indices is expanded by them, to a row for each example.
        """
        from jagtree.core.ragged import tensors

        return RaggedBatch(*tensors.read_kjt(features))

    @compile_disabled
    def to_kjt(self) -> Any:
        """As a torchrec KeyedJaggedTensor."""
        from jagtree.core.ragged import tensors

        x = as_jagged_tensors("the batch", self.packed)
        starts = x.layout.levels[0][self.row_starts]
        arrays = {"values": x.values, "weights": x.weights, "offsets": x.offsets[0]}
        return tensors.make_kjt(self.names, self.rows.tolist(), starts, lengths=x.lengths, **arrays)

    @property
    def rows(self) -> Indices:
        """Rows in each feature."""
        return self.row_starts[1:] - self.row_starts[:-1]

    @property
    def example(self) -> Ragged:
        """A Ragged of the features' type, at no cost."""
        return self.packed

    def longest_rows(self) -> Indices:
        """The length of each feature's longest row, or 0 if it has no rows."""
        longest, has_rows = np.zeros(len(self.names), np.int64), self.rows > 0
        starts = self.row_starts[:-1][has_rows]
        longest[has_rows] = np.maximum.reduceat(self.packed.layout.lengths(), starts)
        return longest

    def first_out_of_bounds(self, min_lens: Sequence[int], max_lens: Sequence[int]) -> int | None:
        """The position of the first feature that has a row outside its own bounds."""
        lengths, rows = self.packed.layout.lengths(), self.rows
        is_out = (lengths < np.repeat(min_lens, rows)) | (lengths > np.repeat(max_lens, rows))
        if not is_out.any():
            return None
        return int(self.row_starts.searchsorted(is_out.argmax(), "right")) - 1

    def select(self, sources: tuple[str, ...], names: tuple[str, ...]) -> "RaggedBatch | None":
        """Some features under new names. Their offsets are copied, and no values."""
        is_worthwhile = _MIN_VECTORIZED_SELECTION <= len(set(sources)) == len(names)
        if sources == self.names or not is_worthwhile:
            return super().select(sources, names)
        positions = list(map(self._positions.__getitem__, sources))
        starts, ends = self.row_starts[:-1][positions], self.row_starts[1:][positions]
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
        return RaggedBatch.unchecked(names, packed, row_starts, max_lens, self.shared)

    def _at(self, position: int) -> Ragged:
        start, stop = self.row_starts[position : position + 2].tolist()
        layout = self.shared or self.packed.layout.slice(start, stop)[0]
        values, weights = self._views
        max_len = self.max_lens[position] if self.max_lens else None
        return Ragged.unchecked(values[position], layout, weights and weights[position], max_len)

    @cached_property
    def _views(self) -> tuple[Sequence[Array], Sequence[Array] | None]:
        starts = self.row_starts
        for offsets in self.packed.layout.levels:
            starts = offsets[starts]
        values, weights = self.packed.columns
        bounds = starts.tolist()
        return split(values, bounds), None if weights is None else split(weights, bounds)


class LazyStack(RaggedBatch):
    """Separate features with equal stacking keys, as a batch.

    Their offsets are concatenated when `packed` is first read. Numbers are never copied.
    """

    def __init__(self, names: tuple[str, ...], features: Sequence[Ragged]) -> None:
        self.names, self.features = names, features

    @cached_property
    def packed(self) -> Ragged:  # type: ignore[override]
        values, weights = zip(*[x.columns for x in self.features])
        all_weights = None if weights[0] is None else _chunks(weights)
        return Ragged.unchecked(_chunks(values), Layout.stack(self._layouts), all_weights)

    @cached_property
    def row_starts(self) -> Indices:  # type: ignore[override]
        return offsets_of([layout.rows for layout in self._layouts])

    @cached_property
    def max_lens(self) -> Sequence[int | None]:  # type: ignore[override]
        return [x.max_len for x in self.features]

    @cached_property
    def shared(self) -> Layout | None:  # type: ignore[override]
        return self._layouts[0] if len(set(self._layouts)) == 1 else None

    @property
    def example(self) -> Ragged:
        return self.features[0]

    def select(self, sources: tuple[str, ...], names: tuple[str, ...]) -> "LazyStack | None":
        return Batch.select(self, sources, names)

    def by_layout(self) -> list["LazyStack"]:
        """Splits off a batch for each layout that several of the features share."""
        if len(set(self._layouts)) == len(self.names):
            return [self]
        uses, parts = Counter(self._layouts), dict[Layout | None, dict[str, Ragged]]()
        for name, x in zip(self.names, self.features):
            parts.setdefault(x.layout if uses[x.layout] > 1 else None, {})[name] = x
        return [LazyStack(tuple(part), list(part.values())) for part in parts.values()]

    def _at(self, position: int) -> Ragged:
        return self.features[position]

    @cached_property
    def _layouts(self) -> list[Layout]:
        return [x.layout for x in self.features]


class DenseBatch(Batch[Array]):
    """Arrays of one type by name, each a run of `packed` along its first axis."""

    def __init__(
        self, names: tuple[str, ...], packed: Array, shapes: Sequence[tuple[int, ...]]
    ) -> None:
        """Entry `i` has the shape `shapes[i] + packed.shape[1:]`."""
        self.names, self.packed, self.example, self.shapes = names, packed, packed, shapes
        self._uniform = None
        if type(packed) is np.ndarray and len(set(shapes)) == 1:  # indexing is quicker than slicing
            self._uniform = packed.reshape(len(names), *shapes[0], *packed.shape[1:])

    def _at(self, position: int) -> Array:
        if self._uniform is not None:
            return self._uniform[position]
        return self._views[position].reshape(self.shapes[position] + self.packed.shape[1:])

    def _all(self) -> Iterator[Array]:
        return super()._all() if self._uniform is None else iter(self._uniform)

    @cached_property
    def _views(self) -> Sequence[Array]:
        return split(self.packed, list(accumulate(map(math.prod, self.shapes), initial=0)))


def check_names(names: Sequence[str]) -> tuple[str, ...]:
    is_list = isinstance(names, Collection) and not isinstance(names, str)
    if not is_list or hasattr(names, "shape") or set(map(type, names)) != {str}:
        raise InvalidArgumentError(f"names is {short_repr(names)}; expected one or more strings")
    if len(set(names)) < len(names):
        twice = min(name for name, uses in Counter(names).items() if uses > 1)
        raise InvalidArgumentError(f"names has {short_repr(twice)} twice")
    return tuple(names)


def check_rows(rows: object, features: int, total: int) -> Indices:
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


def _chunks(parts: Sequence[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    return Strings.concatenate(parts) if isinstance(parts[0], Strings) else Chunks(parts)
