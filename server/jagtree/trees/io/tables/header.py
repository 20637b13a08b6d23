"""Finds the header of delimited text, and with it the separator."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.trees.io.tables.names import require_columns, select
from jagtree.trees.io.tables.quoting import ALWAYS_QUOTED, is_number

_SEPARATORS = "\t;,| "
_BLANK = '\t;,| "\r\n'
_HEAD_BYTES = 1 << 20
_HEAD_LINES = 50


class Header(NamedTuple):
    names: list[str]
    """Without a header line: 1, 2, 3."""
    separator: str
    lines: int
    """Before the first row."""
    size: int
    """The bytes in those lines."""
    has_title: bool


class _Reading(NamedTuple):
    """A line, as one separator splits it."""

    number: int
    separator: str
    cells: list[str]


def find_header(
    path: Path, wanted: Sequence[str], is_there: bool, separator: str | None, quotes: bool | None
) -> Header:
    """The first line that names every wanted column, under any one separator."""
    with pa.input_stream(path) as stream:
        head = stream.read(_HEAD_BYTES).splitlines(keepends=True)[:_HEAD_LINES]
    readings = [
        _Reading(number, mark, _cells(text, mark, quotes))
        for number, line in enumerate(head)
        if (text := line.decode("utf-8-sig", "replace")).strip(_BLANK)
        for mark in separator or _SEPARATORS
    ]
    if not readings:
        raise InvalidArgumentError("the file is empty")
    first = readings[0].number
    if not is_there:
        readings = [
            each._replace(cells=[str(at + 1) for at in range(len(each.cells))])
            for each in readings
            if each.number == first
        ]

    def merit(reading: _Reading) -> tuple[int, int, bool, bool]:
        number, mark, names = reading
        found = sum(bool(select(names, name)) for name in wanted)
        return found, -number, mark != " " or not is_there, len(names) > 1

    number, mark, names = best = max(readings, key=merit)
    hint = ". Expected UTF-8 text with a header line; without a header, columns go by number"
    require_columns(names, wanted, hint if is_there else f", as line {number + 1} has it")
    if is_there:
        _require_no_row_lost(best, wanted, [each for each in readings if each.separator == mark])
    lines = number + is_there
    return Header(names, mark, lines, sum(map(len, head[:lines])), number > first)


def _require_no_row_lost(header: _Reading, wanted: Sequence[str], lines: list[_Reading]) -> None:
    """Neither the header nor a title above it may be an item's row."""
    numbers = [int(name) for name in header.cells if name.isdecimal()]
    counts_up = len(numbers) > 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    if all(name.isdecimal() for name in wanted) and not counts_up and numbers != [0]:
        raise InvalidArgumentError(
            f"line {header.number + 1}, {short_repr(header.cells)}, looks like a row and not a "
            "header; for columns by number, pass header=False (--no-header)"
        )
    below = next((each.cells for each in lines if each.number > header.number), [])
    for number, _, cells in lines:
        numeric = list(map(is_number, cells))
        is_like_below = all(cells) and any(numeric) and numeric == list(map(is_number, below))
        if number < header.number and is_like_below:
            raise InvalidArgumentError(
                f"line {number + 1} looks like a row, but is above the header, on line "
                f"{header.number + 1}; move the header to the top, or delete that line"
            )


def _cells(line: str, separator: str, quotes: bool | None) -> list[str]:
    cells = line.split(separator)
    if quotes is not False:
        # Where quoting is optional, a line that breaks its rules has none.
        strict = quotes is None and separator not in ALWAYS_QUOTED
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, strict=strict))
    return [cell.strip() for cell in cells]
