"""Checked offsets: the shape of a Ragged, apart from its values."""

import sys
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from jagtree.core.arrays import Array, Device, Indices, is_gpu, is_tensor, to_device, to_host
from jagtree.core.coerce import as_values
from jagtree.core.dtypes import INT32_MAX
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.offsets import check_level, offsets_of, require_level_type
from jagtree.core.tracing import is_tracing, read_sizes

check_in_place: Callable[[Array, int | None, int | None, int | None], Array] | None = None
"""From offsets in a tensor, their end and bounds on their rows: a copy, checked with no wait.

`jagtree.kernels` sets it. A client has no kernels, and downloads offsets to send them anyway.
"""


class Layout:
    """Offsets per level, outermost first: int64 NumPy arrays that are never shown to callers.

    Outside input must go through `checked`. `narrow` remembers that it came as int32, to give it
    back the same way.
    """

    __slots__ = (
        "_extremes",
        "known_size",
        "leaves",
        "levels",
        "narrow",
        "nested",
        "origin",
        "rows",
    )
    levels: tuple[Array, ...]
    known_size: int | None
    """Where the innermost offsets end, unless only a device knows."""
    nested: Any
    """The offsets of its nested tensors: torch combines only those that share this tensor."""
    leaves: tuple[Array, ...] | None
    """The levels as the leaves of a pytree."""
    origin: tuple[Array, int] | None
    """The caller's tensor that it was copied from, and that tensor's version then."""

    def __init__(self, levels: tuple[Indices, ...], narrow: bool = False) -> None:
        self.levels, self.narrow, self.nested, self.origin = levels, narrow, None, None
        self.rows: int = len(levels[0]) - 1
        self.known_size = levels[-1].item(-1)
        self._extremes: tuple[int, int] | None = None
        self.leaves = None

    @staticmethod
    def checked(
        offsets: object,
        size: int | None = None,
        name: str = "offsets",
        device: Device = None,
        bounds: tuple[int | None, int | None] = (None, None),
    ) -> "Layout":
        """From one array of offsets or a sequence of them, over `size` values if that is known.

        With a `device`, tensors are checked there. The host checks all else, and may wait for it.
        """
        is_nested = isinstance(offsets, (list, tuple)) and offsets and _is_sequence(offsets[0])
        if not is_nested and device is None and bounds == (None, None):  # as nearly all are
            level = check_level(name, offsets, size, "values")
            return Layout((level,), getattr(offsets, "itemsize", 8) == 4)
        given: Any = offsets if is_nested else (offsets,)
        in_place = device and all(map(is_tensor, given)) and check_in_place
        levels, end, unit = list(given), size, "values"
        for depth in reversed(range(len(given))):
            label = f"{name}[{depth}]" if len(given) > 1 else name
            if in_place:
                require_level_type(label, as_values(label, given[depth]))
                own = (None, None) if depth else bounds
                levels[depth] = in_place(to_device(given[depth], device), end, *own)
            else:
                levels[depth] = check_level(label, given[depth], end, unit)
            end, unit = levels[depth].shape[0] - 1, f"lists in {label}"
        narrow = getattr(given[0], "itemsize", 8) == 4
        if in_place:
            return TensorLayout(tuple(levels), narrow, size)
        layout = Layout(tuple(levels), narrow)
        if bounds != (None, None):
            layout.require_lengths(*bounds)
        return layout

    @staticmethod
    def stack(layouts: Sequence["Layout"]) -> "Layout":
        """The rows of every layout, one after another."""
        narrow = all(each.narrow for each in layouts)
        if TensorLayout in map(type, layouts):
            device = next(each.levels[0].device for each in layouts if type(each) is TensorLayout)
            if is_resident(device):
                return _stack_tensors([each.to(device) for each in layouts], narrow)
            layouts = [each.host for each in layouts]
        return Layout(tuple(map(_stack_level, zip(*[each.levels for each in layouts]))), narrow)

    @property
    def host(self) -> "Layout":
        """The same offsets in NumPy."""
        return self

    @property
    def is_on_host(self) -> bool:
        """Whether `host` is free."""
        return True

    @property
    def size(self) -> int:
        """The number of values."""
        return self.known_size  # type: ignore[return-value]

    @property
    def capacity(self) -> int:
        """`size` if it is known, and else an upper bound on it."""
        return self.size

    @property
    def nbytes(self) -> int:
        return 8 * sum([level.shape[0] for level in self.levels])

    def to(self, device: Device) -> "Layout":
        """As it is kept beside values on `device`. An upload does not wait."""
        if not is_resident(device):
            return self.host
        if type(self) is TensorLayout and self.levels[0].device == device:
            return self
        levels = tuple([to_device(level, device, is_gpu(device)) for level in self.levels])
        host = self.host if self.is_on_host else None
        return TensorLayout(levels, self.narrow, self.size, host)

    def lengths(self, level: int = 0) -> Array:
        offsets = self.levels[level]
        return offsets[1:] - offsets[:-1]

    def longest(self) -> list[int]:
        """The length of each level's longest list."""
        return [int(self.lengths(level).max(initial=0)) for level in range(len(self.levels))]

    def longest_in(self, counts: Sequence[int]) -> list[list[int]]:
        """[levels, runs] `longest` for each of the runs of rows that have these counts."""
        bounds, found = offsets_of(counts), []
        for level, offsets in enumerate(self.levels):
            longest, has_lists = np.zeros(len(counts), np.int64), bounds[1:] > bounds[:-1]
            longest[has_lists] = np.maximum.reduceat(self.lengths(level), bounds[:-1][has_lists])
            found.append(longest.tolist())
            bounds = offsets[bounds]
        return found

    def sizes_in(self, counts: Sequence[int]) -> list[int]:
        """The number of values in each of the runs of rows that have these counts."""
        bounds = offsets_of(counts)
        for offsets in self.levels:
            bounds = offsets[bounds]
        return (bounds[1:] - bounds[:-1]).tolist()  # type: ignore[no-any-return]

    def slice(self, start: int, stop: int) -> "Layout":
        """Rows `start:stop`."""
        levels = []
        for offsets in self.levels:
            bounds = offsets[start : stop + 1]
            start, stop = offsets.item(start), offsets.item(stop)
            levels.append(bounds - start)
        return Layout(tuple(levels), self.narrow)

    def public(self, offsets: Array) -> Array:
        """A copy of offsets or lengths for a caller, in the type that the caller uses."""
        fits = self.narrow and all(level[-1] <= INT32_MAX for level in self.levels)
        return offsets.astype(np.int32 if fits else np.int64)

    def require_lengths(self, min_len: int | None, max_len: int | None) -> None:
        """Refuses a row outside the bounds. Every Ragged on this layout shares the one scan."""
        if (min_len is None and max_len is None) or not self.rows:
            return
        host = self.host
        if host._extremes is None:
            lengths = host.lengths()
            host._extremes = int(lengths.min()), int(lengths.max())
        shortest, longest = host._extremes
        if min_len is not None and shortest < min_len:
            row = host.lengths().argmin()
            raise InvalidArgumentError(f"row {row} has {shortest} items; min_len is {min_len}")
        if max_len is not None and longest > max_len:
            row = host.lengths().argmax()
            raise InvalidArgumentError(f"row {row} has {longest} items; max_len is {max_len}")

    def __reduce__(self) -> tuple[object, ...]:
        return Layout, (self.host.levels, self.narrow)

    def __repr__(self) -> str:
        return f"<offsets of {self.rows} rows>"


class TensorLayout(Layout):
    """A Layout in tensors: beside values on a GPU, or in a trace.

    `host`, `size`, `longest` and the methods on runs wait for the device, each at most once.
    """

    __slots__ = ("_host", "_room")

    def __init__(
        self,
        levels: tuple[Array, ...],
        narrow: bool,
        size: int | None,
        host: Layout | None = None,
        room: int | None = None,
    ) -> None:
        """`room` is an upper bound on a `size` that is not known."""
        self.levels, self.narrow, self.nested, self.origin = levels, narrow, None, None
        self.rows = levels[0].shape[0] - 1
        self.known_size, self._host, self._room = size, host, room

    @property
    def host(self) -> Layout:
        if self._host is None:
            self._host = self._download()
            self.known_size = self._host.size
        return self._host

    @property
    def is_on_host(self) -> bool:
        return self._host is not None

    @property
    def size(self) -> int:
        if self.known_size is None:
            [self.known_size] = read_sizes(self.levels[-1][-1:])
        return self.known_size

    @property
    def capacity(self) -> int:
        return self.size if self._room is None or self.known_size is not None else self._room

    def longest(self) -> list[int]:
        if self.is_on_host:
            return self.host.longest()
        sizes = [*map(_longest, self.levels), self.levels[-1][-1]]
        sizes = read_sizes(
            sys.modules["torch"].stack(sizes[: -1 if self.known_size is not None else None])
        )
        if self.known_size is None:  # in the same wait
            self.known_size = sizes.pop()
        return sizes

    def longest_in(self, counts: Sequence[int]) -> list[list[int]]:
        if len(self.levels) > 1 or not is_tracing():
            return self.host.longest_in(counts)
        bounds = pairwise(accumulate(counts, initial=0))
        longest = [_longest(self.levels[0][start : stop + 1]) for start, stop in bounds]
        return [read_sizes(sys.modules["torch"].stack(longest))]

    def sizes_in(self, counts: Sequence[int]) -> list[int]:
        if self.is_on_host:
            return self.host.sizes_in(counts)
        outer, *inner = self.levels
        bounds = sys.modules["torch"].stack([outer[at] for at in accumulate(counts, initial=0)])
        for offsets in inner:
            bounds = offsets[bounds]
        return read_sizes(bounds.diff())

    def slice(self, start: int, stop: int) -> Layout:
        if len(self.levels) > 1:
            return self.host.slice(start, stop).to(self.levels[0].device)
        bounds = self.levels[0][start : stop + 1]
        host = self.host.slice(start, stop) if self.is_on_host else None
        return TensorLayout(
            (bounds - bounds[:1],),
            self.narrow,
            None if host is None else host.size,
            host,
            self.capacity,
        )

    def public(self, offsets: Array) -> Array:
        torch, most = (
            sys.modules["torch"],
            [self.capacity, *[each.shape[0] for each in self.levels]],
        )
        # A trace cannot branch on its sizes, so there the caller's type is kept.
        fits = self.narrow and (is_tracing() or max(most) <= INT32_MAX)
        return offsets.to(torch.int32 if fits else torch.int64, copy=True)

    def _download(self) -> Layout:
        """They are checked again, as a pytree's leaves may have been anything."""
        flat = sys.modules["torch"].cat(self.levels) if len(self.levels) > 1 else self.levels[0]
        levels = np.split(to_host(flat), offsets_of(list(map(len, self.levels)))[1:-1])
        host = Layout.checked(levels, self.known_size, "downloaded offsets")
        host.narrow = self.narrow
        return host


def is_resident(device: Device) -> bool:
    """Whether the offsets of values on `device` are kept in tensors there."""
    return device is not None and (is_gpu(device) or is_tracing())


def _is_sequence(value: object) -> bool:
    if isinstance(value, np.ndarray) or is_tensor(value):
        return bool(value.ndim)  # type: ignore[attr-defined]
    return isinstance(value, list | tuple | range)


def _longest(offsets: Array) -> Array:
    return offsets.diff(prepend=offsets[:1]).max()  # with a leading 0, as there may be no rows


def _stack_level(parts: Sequence[Indices]) -> Indices:
    """Each part is shifted to start where the one before ends. The bound they share stays once."""
    flat, sizes = np.concatenate(parts), np.fromiter(map(len, parts), np.int64, len(parts))
    totals = flat[lasts := sizes.cumsum() - 1]
    flat += (totals.cumsum() - totals).repeat(sizes)
    is_kept = np.ones(len(flat), bool)
    is_kept[lasts[:-1]] = False
    return flat[is_kept]


def _stack_tensors(layouts: Sequence[Layout], narrow: bool) -> Layout:
    """In a few launches, however many there are."""
    cat, levels = sys.modules["torch"].cat, []
    for parts in zip(*[each.levels for each in layouts]):
        levels.append(offsets_of(cat([p[1:] for p in parts]) - cat([p[:-1] for p in parts])))
    return TensorLayout(tuple(levels), narrow, sum([each.size for each in layouts]))
