"""Matches column names, and by them finds the header and separator of delimited text."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.trees.io.tables.quoting import ALWAYS_QUOTED, is_number

_SEPARATORS = "\t;,| "
_BLANK = '\t;,| "\r\n'
_HEAD_BYTES = 1 << 20
_HEAD_LINES = 50


class Dialect(NamedTuple):
    """How delimited text is written, as in `read_items`. None means to detect it."""

    header: bool = True
    separator: str | None = None
    quotes: bool | None = None
    decimal: str = "."


class Header(NamedTuple):
    names: list[str]
    """Without a header line: 1, 2, 3."""
    separator: str
    lines: int
    """The number of lines before the first row."""
    size: int
    """The bytes in those lines."""
    has_title: bool


class _Candidate(NamedTuple):
    """A line, as one separator splits it."""

    number: int
    separator: str
    cells: list[str]


def select(names: Sequence[str], wanted: str) -> list[int]:
    """The columns of a name, a pattern (`e*`) or a range (`e1..e32`). Letter case is ignored."""
    if wanted in names:
        return [at for at, name in enumerate(names) if name == wanted]
    normal = [_normalised(name) for name in names]
    if same := [at for at, name in enumerate(normal) if name == _normalised(wanted)]:
        return same
    if "*" in wanted:
        return [at for at, name in enumerate(normal) if fnmatchcase(name, _normalised(wanted))]
    first, _, last = map(_normalised, wanted.partition(".."))
    if last and first in normal and last in normal:
        return list(range(normal.index(first), normal.index(last) + 1))
    return []


def require_columns(names: Sequence[str], wanted: Sequence[str], hint: str = "") -> None:
    for name in wanted:
        if not select(names, name):
            raise InvalidArgumentError(
                f"no column is named {short_repr(name)}; the columns are "
                f"{short_repr(list(names), 200)}{hint}"
            )


def _normalised(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def find_header(path: Path, wanted: Sequence[str], dialect: Dialect) -> Header:
    """The first line that names every wanted column, under any one separator."""
    has_header, separator, quotes, _ = dialect
    with pa.input_stream(path) as stream:
        head = stream.read(_HEAD_BYTES).splitlines(keepends=True)[:_HEAD_LINES]
    candidates = [
        _Candidate(number, mark, _cells(text, mark, quotes))
        for number, line in enumerate(head)
        if (text := line.decode("utf-8-sig", "replace")).strip(_BLANK)
        for mark in separator or _SEPARATORS
    ]
    if not candidates:
        raise InvalidArgumentError("the file is empty")
    first = candidates[0].number
    if not has_header:
        candidates = [
            each._replace(cells=[str(at + 1) for at in range(len(each.cells))])
            for each in candidates
            if each.number == first
        ]

    def score(candidate: _Candidate) -> tuple[int, int, bool, bool]:
        number, mark, names = candidate
        found = sum(bool(select(names, name)) for name in wanted)
        return found, -number, mark != " " or not has_header, len(names) > 1

    number, mark, names = best = max(candidates, key=score)
    hint = ". Expected UTF-8 text with a header line; without a header, columns go by number"
    require_columns(names, wanted, hint if has_header else f", as line {number + 1} has it")
    if has_header:
        _require_no_row_lost(best, wanted, [each for each in candidates if each.separator == mark])
    lines = number + has_header
    return Header(names, mark, lines, sum(map(len, head[:lines])), number > first)


def _require_no_row_lost(
    header: _Candidate, wanted: Sequence[str], lines: list[_Candidate]
) -> None:
    """Refuses a header, or a title line above it, that looks like a row of data."""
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
        # Where quoting is optional, a line with malformed quotes is taken as unquoted.
        strict = quotes is None and separator not in ALWAYS_QUOTED
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, strict=strict))
    return [cell.strip() for cell in cells]
