"""Named features of one type, packed into one buffer."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, ItemsView, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property, partial
from itertools import accumulate, count
from typing import Any, TypeVar

import numpy as np

from jagtree.core.arrays import Array, Chunks, Indices, Unsized, is_gpu, joined, split
from jagtree.core.coerce import as_indices
from jagtree.core.entry_points import compile_disabled, traceable
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.hints import ArrayLike, Counts, Offsets
from jagtree.core.movable import Movable
from jagtree.core.offsets import expand_ranges, offsets_of
from jagtree.core.pytrees import pytree
from jagtree.core.ragged.layout import Layout
from jagtree.core.ragged.ragged import Ragged, as_jagged_tensors
from jagtree.core.strings import Strings
from jagtree.core.tracing import holds, is_tracing

T = TypeVar("T")
B = TypeVar("B", bound="Batch[Any]")
_MIN_VECTORIZED_SELECTION = 4  # fewer features are quicker to slice out one by one


class Batch(Mapping[str, T], Movable):
    """A mapping whose values are views of one buffer, made only when asked for."""

    names: tuple[str, ...]

    @abstractmethod
    def _at(self, position: int) -> T: ...

    def _all(self) -> Iterator[T]:
        return map(self._at, range(len(self.names)))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.names, count()))

    @traceable
    def __getitem__(self, name: str) -> T:
        return self._at(self._positions[name])

    def __contains__(self, name: object) -> bool:
        return name in self.names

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

    @traceable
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


@pytree
class RaggedBatch(Batch[Ragged]):
    """Features of one type by name, packed as torchrec packs them: feature after feature.

    `offsets` run over all their rows. Each feature has an equal share of those, or `rows[i]`.
    """

    packed: Ragged
    """Every row of every feature."""
    counts: tuple[int, ...]
    """The rows in each feature."""
    max_lens: Sequence[int | None] | None = None
    """Each feature's `max_len`, if any has one."""
    shared: Layout | None = None
    """The layout of every feature, if they all have the same one."""

    def __new__(
        cls,
        names: Sequence[str] | Mapping[str, Ragged],
        values: ArrayLike | None = None,
        offsets: Offsets | None = None,
        weights: ArrayLike | None = None,
        rows: Counts | None = None,
    ) -> "RaggedBatch":
        if values is None and isinstance(names, Mapping):  # as a DataLoader rebuilds a mapping
            return RaggedBatch.from_features(names)
        return _batch(names, values, offsets, weights, rows)

    @staticmethod
    def unchecked(
        names: tuple[str, ...],
        packed: Ragged,
        counts: tuple[int, ...],
        max_lens: Sequence[int | None] | None = None,
        shared: Layout | None = None,
    ) -> "RaggedBatch":
        """For ops, whose results are right by construction."""
        batch = object.__new__(RaggedBatch)
        batch.names, batch.packed, batch.counts = names, packed, counts
        batch.max_lens, batch.shared = max_lens, shared
        return batch

    @staticmethod
    @traceable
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
        return RaggedBatch.unchecked(stack.names, packed, stack.counts, stack.max_lens)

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
        starts = offsets_of(x.layout.sizes_in(self.counts))
        x.layout.known_size = starts.item(-1)  # which spares a second wait
        arrays = {"values": x.values, "weights": x.weights, "offsets": x.offsets[0]}
        return tensors.make_kjt(self.names, list(self.counts), starts, lengths=x.lengths, **arrays)

    def map_arrays(self, function: Callable[[Array], Array]) -> "RaggedBatch":
        packed = self.packed.map_arrays(function)
        return RaggedBatch.unchecked(self.names, packed, self.counts, self.max_lens)

    def record_stream(self, stream: object) -> None:
        """As `Tensor.record_stream`, for the values, the weights and the offsets."""
        self.packed.record_stream(stream)

    @property
    def rows(self) -> Indices:
        """Rows in each feature."""
        return np.array(self.counts)

    @cached_property
    def row_starts(self) -> list[int]:
        """[features + 1] Where each feature's rows start in `packed`."""
        return list(accumulate(self.counts, initial=0))

    @property
    def example(self) -> Ragged:
        """A Ragged of the features' type, at no cost."""
        return self.packed

    def first_out_of_bounds(self, min_lens: Sequence[int], max_lens: Sequence[int]) -> int | None:
        """The position of the first feature that has a row outside its own bounds."""
        lengths, rows = self.packed.layout.host.lengths(), self.rows
        is_out = (lengths < np.repeat(min_lens, rows)) | (lengths > np.repeat(max_lens, rows))
        if not is_out.any():
            return None
        return int(np.searchsorted(self.row_starts, is_out.argmax(), "right")) - 1

    def select(self, sources: tuple[str, ...], names: tuple[str, ...]) -> "RaggedBatch | None":
        """Some features under new names. Their offsets are copied, and no values."""
        is_worthwhile = _MIN_VECTORIZED_SELECTION <= len(set(sources)) == len(names)
        if sources == self.names or not is_worthwhile or type(self.packed.layout) is not Layout:
            return super().select(sources, names)
        positions = list(map(self._positions.__getitem__, sources))
        bounds, levels = offsets_of(self.counts), []
        starts, ends = bounds[:-1][positions], bounds[1:][positions]
        counts = tuple((ends - starts).tolist())
        for offsets in self.packed.layout.levels:
            lengths = offsets[1:] - offsets[:-1]
            levels.append(offsets_of(lengths[expand_ranges(starts, ends - starts)]))
            starts, ends = offsets[starts], offsets[ends]
        values, weights = (
            views and _chunks(list(map(views.__getitem__, positions))) for views in self._views
        )
        packed = Ragged.unchecked(values, Layout(tuple(levels), self.packed.layout.narrow), weights)
        max_lens = self.max_lens and list(map(self.max_lens.__getitem__, positions))
        return RaggedBatch.unchecked(names, packed, counts, max_lens, self.shared)

    def _at(self, position: int) -> Ragged:
        packed, max_len = self.packed, self.max_lens[position] if self.max_lens else None
        layout = self.shared or packed.layout.slice(*self.row_starts[position : position + 2])
        if layout.known_size is None and is_gpu(packed.device) and not is_tracing():
            values, weights = (self._unsized(column, position) for column in (0, 1))
        else:
            values, weights = (self._view(column, position) for column in (0, 1))
            layout.known_size = values.shape[0]
        return Ragged.unchecked(values, layout, weights, max_len)

    def _unsized(self, column: int, position: int) -> Unsized | None:
        """A view that is made when it is read, so that reading offsets alone never waits."""
        if (whole := self.packed.columns[column]) is None:
            return None
        buffer = whole.buffer if type(whole) is Unsized else joined(whole)
        return Unsized(buffer, partial(self._view, column, position), starts_buffer=False)

    def _view(self, column: int, position: int) -> Array:
        return (views := self._views[column]) and views[position]

    @cached_property
    def _views(self) -> tuple[Sequence[Array], Sequence[Array] | None]:
        values, weights = self.packed.columns
        sizes = self.packed.layout.sizes_in(self.counts)
        if self.packed.layout.known_size is None:
            self.packed.layout.known_size = sum(sizes)
        return split(values, sizes), None if weights is None else split(weights, sizes)

    def _to_fields(self) -> tuple[object, ...]:
        """An even split is left out, so that a trace does not fix the batch size."""
        is_even = all(count == self.counts[0] for count in self.counts)
        return self.names, self.packed, None if is_even else self.counts, *(self.max_lens or ())

    @staticmethod
    def _from_fields(names: Any, packed: Ragged, counts: Any, *max_lens: Any) -> "RaggedBatch":
        counts = counts or (packed.rows // len(names),) * len(names)
        return RaggedBatch.unchecked(names, packed, counts, max_lens or None)

    def __reduce__(self) -> tuple[object, ...]:
        return RaggedBatch.unchecked, (self.names, self.packed, self.counts, self.max_lens)


@traceable
def _batch(names: Any, values: Any, offsets: Any, weights: Any, rows: object) -> RaggedBatch:
    names, packed = check_names(names), Ragged(values, offsets, weights)
    return RaggedBatch.unchecked(names, packed, check_rows(rows, len(names), packed.rows))


class LazyStack(RaggedBatch):
    """Separate features with equal stacking keys, as a batch.

    Their offsets are concatenated when `packed` is first read. Numbers are never copied.
    """

    features: Sequence[Ragged]

    def __new__(cls, names: tuple[str, ...], features: Sequence[Ragged]) -> "LazyStack":
        stack = object.__new__(cls)
        stack.names, stack.features = names, features
        return stack

    @cached_property
    def packed(self) -> Ragged:  # type: ignore[override]
        if len(self.features) == 1:
            x = self.features[0]
            return Ragged.unchecked(x.columns[0], x.layout, x.columns[1])
        on_host = type(self.features[0].columns[0]) is np.ndarray
        values, weights = zip(*[x.columns if on_host else x.sized_columns() for x in self.features])
        all_weights = None if weights[0] is None else _chunks(weights)
        return Ragged.unchecked(_chunks(values), Layout.stack(self._layouts), all_weights)

    @cached_property
    def counts(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple([layout.rows for layout in self._layouts])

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


@pytree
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
        return self._views[position].reshape(*self.shapes[position], *self.packed.shape[1:])

    def _all(self) -> Iterator[Array]:
        return super()._all() if self._uniform is None else iter(self._uniform)

    @cached_property
    def _views(self) -> Sequence[Array]:
        return split(self.packed, list(map(math.prod, self.shapes)))

    def map_arrays(self, function: Callable[[Array], Array]) -> "DenseBatch":
        return DenseBatch(self.names, function(self.packed), self.shapes)

    def _to_fields(self) -> tuple[object, ...]:
        return self.names, self.packed, tuple(self.shapes)

    @staticmethod
    def _from_fields(names: Any, packed: Array, shapes: Any) -> "DenseBatch":
        return DenseBatch(names, packed, shapes)


def check_names(names: Sequence[str]) -> tuple[str, ...]:
    is_list = isinstance(names, Collection) and not isinstance(names, str)
    if not is_list or hasattr(names, "shape") or set(map(type, names)) != {str}:
        raise InvalidArgumentError(f"names is {short_repr(names)}; expected one or more strings")
    if len(set(names)) < len(names):
        twice = min(name for name, uses in Counter(names).items() if uses > 1)
        raise InvalidArgumentError(f"names has {short_repr(twice)} twice")
    return tuple(names)


def check_rows(rows: object, features: int, total: int) -> tuple[int, ...]:
    """Each feature's rows, as given or from an even split."""
    if rows is None:
        if not holds(total % features == 0):
            raise InvalidArgumentError(
                f"{total} rows do not divide among {features} features; pass rows="
            )
        return (total // features,) * features
    counts = as_indices("rows", rows)
    if counts.shape != (features,) or counts.min() < 0 or sum(counts.tolist()) != total:
        raise InvalidArgumentError(
            f"rows is {short_repr(rows)}; expected {features} counts that add up to {total}"
        )
    return tuple(counts.tolist())


def _chunks(parts: Sequence[Array]) -> Array:
    if len(parts) == 1:
        return parts[0]
    return Strings.concatenate(parts) if isinstance(parts[0], Strings) else Chunks(parts)
