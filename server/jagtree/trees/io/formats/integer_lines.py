"""Text files of integers, a list to a line."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.core.dtypes import INT64_MAX
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.kernels.jit import kernel

_OTHER, _DIGIT, _MINUS, _GAP, _COMMA, _BREAK = range(6)
_CLASSES = np.zeros(256, np.uint8)
for _class, _members in enumerate((b"0123456789", b"-", b' \t"[]', b",;|", b"\r\n"), _DIGIT):
    _CLASSES[list(_members)] = _class


class Lines(NamedTuple):
    """The lines that hold numbers: list `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: Indices
    offsets: Indices
    numbers: Indices
    """Which line of the file each is, from 1."""


def read_lines(path: Path) -> Lines:
    text = path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n") + b"\n"
    data, none = np.frombuffer(text, np.uint8), np.empty(0, np.int64)
    values, lists, line, stopped = _parse(data, _CLASSES, none, none, none)
    if stopped < len(data):
        found = text[stopped : stopped + 24].splitlines()[0].decode(errors="replace")
        raise InvalidArgumentError(
            f"line {line} has {short_repr(found)}; expected integers that fit int64, "
            "with no empty cell before one"
        )
    if not values:
        raise InvalidArgumentError("the file has no rows")
    lines = Lines(np.empty(values, np.int64), np.zeros(lists + 1, np.int64), np.empty(lists, int))
    _parse(data, _CLASSES, *lines)
    return lines


@kernel
def _parse(
    data: NDArray, classes: NDArray, values: Indices, offsets: Indices, numbers: Indices
) -> tuple[int, int, int, int]:
    """Counts, and fills the outputs unless they are empty. `data` ends with a line break.

    Returns the number of values, of lists, and the line and the byte at which it stopped.
    """
    at = count = lists = first = commas = 0
    line = 1
    while at < len(data):
        kind = classes[data[at]]
        if kind in (_DIGIT, _MINUS):
            start, value = at, 0
            at += kind == _MINUS
            while classes[data[at]] == _DIGIT:
                digit = np.int64(data[at]).item() - 48
                if value >= INT64_MAX // 10 and value > (INT64_MAX - digit) // 10:
                    return count, lists, line, start
                value, at = value * 10 + digit, at + 1
            cut_off = classes[data[at]] < _GAP or classes[data[at - 1]] != _DIGIT
            if cut_off or commas > (count > first):  # a surplus comma means an empty cell
                return count, lists, line, start
            if len(values):
                values[count] = -value if kind == _MINUS else value
            count, commas = count + 1, 0
            continue
        if kind == _OTHER:
            return count, lists, line, at
        commas += kind == _COMMA
        if kind == _BREAK:
            if count > first:
                if len(values):
                    offsets[lists + 1], numbers[lists] = count, line
                lists += 1
            first, commas, line = count, 0, line + 1
        at += 1
    return count, lists, line, at
