"""Checked offsets: the shape of a Ragged, apart from its values."""

from collections.abc import Sequence

import numpy as np

from jagtree.core.arrays import Indices, NDArray, is_tensor
from jagtree.core.dtypes import INT32_MAX
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.offsets import check_level


class Layout:
    """Offsets per level, outermost first: int64, on the host, and never shown to callers.

    Kernels index memory by them with no bounds checks, so outside input must go through `checked`.
    `narrow` remembers that they came as int32, to give them back the same way.
    """

    __slots__ = ("_extremes", "levels", "narrow", "rows", "size")

    def __init__(self, levels: tuple[Indices, ...], narrow: bool = False) -> None:
        self.levels, self.narrow = levels, narrow
        self.rows = len(levels[0]) - 1
        self.size: int = levels[-1].item(-1)
        self._extremes: tuple[int, int] | None = None

    @classmethod
    def checked(cls, offsets: object, size: int | None = None, name: str = "offsets") -> "Layout":
        """From one array of offsets or a sequence of them, over `size` values if that is known."""
        inner: list[Indices] = []
        outermost, unit = offsets, "values"
        if isinstance(offsets, (list, tuple)) and offsets and _is_sequence(offsets[0]):
            for depth in range(len(offsets) - 1, 0, -1):
                inner.insert(0, check_level(f"{name}[{depth}]", offsets[depth], size, unit))
                size, unit = len(inner[0]) - 1, f"lists in {name}[{depth}]"
            outermost, name = offsets[0], f"{name}[0]" if inner else name
        levels = check_level(name, outermost, size, unit), *inner
        return cls(levels, getattr(outermost, "itemsize", 8) == 4)

    @classmethod
    def uniform(cls, rows: int, length: int, narrow: bool = False) -> "Layout":
        return cls((np.arange(rows + 1) * length,), narrow)

    @classmethod
    def stack(cls, layouts: Sequence["Layout"]) -> "Layout":
        """The rows of every layout, one after another."""
        levels = tuple(map(_stack_level, zip(*[each.levels for each in layouts])))
        return cls(levels, all(each.narrow for each in layouts))

    @property
    def nbytes(self) -> int:
        return 8 * sum(map(len, self.levels))

    def lengths(self, level: int = 0) -> Indices:
        offsets = self.levels[level]
        return offsets[1:] - offsets[:-1]

    def longest(self, level: int = 0) -> int:
        return int(self.lengths(level).max(initial=0))

    def slice(self, start: int, stop: int) -> tuple["Layout", slice]:
        """Rows `start:stop`, and the span of values that they cover."""
        levels = []
        for offsets in self.levels:
            bounds = offsets[start : stop + 1]
            start, stop = offsets.item(start), offsets.item(stop)
            levels.append(bounds - start)
        return Layout(tuple(levels), self.narrow), slice(start, stop)

    def public(self, offsets: Indices) -> NDArray:
        """A copy of offsets or lengths for a caller, in the type that the caller uses."""
        fits = self.narrow and all(level[-1] <= INT32_MAX for level in self.levels)
        return offsets.astype(np.int32 if fits else np.int64)

    def require_lengths(self, min_len: int | None, max_len: int | None) -> None:
        """Refuses a row outside the bounds. Every Ragged on this layout shares the one scan."""
        if (min_len is None and max_len is None) or not self.rows:
            return
        if self._extremes is None:
            lengths = self.lengths()
            self._extremes = int(lengths.min()), int(lengths.max())
        shortest, longest = self._extremes
        if min_len is not None and shortest < min_len:
            row = self.lengths().argmin()
            raise InvalidArgumentError(f"row {row} has {shortest} items; min_len is {min_len}")
        if max_len is not None and longest > max_len:
            row = self.lengths().argmax()
            raise InvalidArgumentError(f"row {row} has {longest} items; max_len is {max_len}")

    def __repr__(self) -> str:
        return f"<offsets of {self.rows} rows>"


def _is_sequence(value: object) -> bool:
    if isinstance(value, np.ndarray) or is_tensor(value):
        return bool(value.ndim)  # type: ignore[attr-defined]
    return isinstance(value, list | tuple | range)


def _stack_level(parts: Sequence[Indices]) -> Indices:
    """Each part is shifted to start where the one before ends. The bound they share stays once."""
    flat, sizes = np.concatenate(parts), np.fromiter(map(len, parts), np.int64, len(parts))
    totals = flat[lasts := sizes.cumsum() - 1]
    flat += (totals.cumsum() - totals).repeat(sizes)
    is_kept = np.ones(len(flat), bool)
    is_kept[lasts[:-1]] = False
    return flat[is_kept]
