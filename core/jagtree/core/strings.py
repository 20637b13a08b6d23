"""A column of strings, stored as Arrow stores one."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import overload

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.offsets import check_level, expand_ranges, offsets_of


class Strings:
    """String `i` is the UTF-8 in `data[offsets[i]:offsets[i + 1]]`. It stays on the host."""

    __slots__ = ("_data", "_offsets")
    dtype = "string"

    def __init__(self, data: bytes | NDArray, offsets: object) -> None:
        data = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.asarray(data)
        if data.dtype != np.uint8 or data.ndim != 1:
            raise InvalidArgumentError(
                f"string data is {data.dtype} of shape {data.shape}; expected flat uint8"
            )
        self._data = np.ascontiguousarray(data)
        self._offsets = check_level("string offsets", offsets, len(data), "bytes")

    @classmethod
    def unchecked(cls, data: NDArray, offsets: Indices) -> "Strings":
        strings = cls.__new__(cls)
        strings._data, strings._offsets = data, offsets
        return strings

    @classmethod
    def from_list(cls, items: Iterable[object], name: str = "values") -> "Strings":
        """Encodes each `str` as UTF-8, and takes `bytes` as they are."""
        encoded = []
        for position, item in enumerate(items):
            if not isinstance(item, str | bytes):
                raise InvalidArgumentError(
                    f"{name}[{position}] is {short_repr(item)}; expected a string like the others"
                )
            encoded.append(item if isinstance(item, bytes) else _encode(item))
        data = np.frombuffer(bytearray().join(encoded), np.uint8)
        return cls.unchecked(data, offsets_of(np.fromiter(map(len, encoded), np.int64)))

    @classmethod
    def concatenate(cls, parts: "Sequence[Strings]") -> "Strings":
        """The strings of every part, in new memory."""
        lengths = np.concatenate([np.diff(part._offsets) for part in parts])
        return cls.unchecked(np.concatenate([part._data for part in parts]), offsets_of(lengths))

    @property
    def data(self) -> NDArray:
        return self._data

    @property
    def offsets(self) -> Indices:
        view = self._offsets.view()
        view.flags.writeable = False
        return view

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def nbytes(self) -> int:
        return self._data.nbytes + self._offsets.nbytes

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice | NDArray) -> "Strings": ...
    def __getitem__(self, index: int | slice | NDArray) -> "str | Strings":
        """One string, a slice, or the strings at an array of positions."""
        if isinstance(index, int | np.integer):
            return self[np.array([index])].tolist()[0]
        if isinstance(index, slice) and index.step is None:
            span = range(len(self))[index]
            bounds = self._offsets[span.start : span.start + len(span) + 1]
            return Strings.unchecked(self._data[bounds[0] : bounds[-1]], bounds - bounds[0])
        starts = self._offsets[:-1][index]
        lengths = self._offsets[1:][index] - starts
        return Strings.unchecked(self._data[expand_ranges(starts, lengths)], offsets_of(lengths))

    def equal_to(self, text: str) -> NDArray:
        """Which of them are `text`."""
        is_equal: NDArray = np.diff(self._offsets) == len(encoded := _encode(text))
        for place, byte in enumerate(encoded):
            is_equal[is_equal] = self._data[place:][self._offsets[:-1][is_equal]] == byte
        return is_equal

    def copy(self) -> "Strings":
        return Strings.unchecked(self._data.copy(), self._offsets)

    def to_bytes(self) -> list[bytes]:
        data = self._data.tobytes()
        return [data[start:end] for start, end in pairwise(self._offsets.tolist())]

    def tolist(self) -> list[str]:
        """Decoded. Bytes that are not UTF-8 become surrogate escapes."""
        return [item.decode(errors="surrogateescape") for item in self.to_bytes()]

    def __repr__(self) -> str:
        return f"Strings({short_repr(self[:8].tolist())}, count={len(self)})"


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(
            f"{short_repr(text)} has no UTF-8 form: {error.reason}"
        ) from None
