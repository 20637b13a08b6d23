"""Delimited text as people save it: any usual separator, titles above the header, empty rows."""

import csv
import io
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jagtree.core.errors import InvalidArgumentError
from jagtree.trees.sheets.names import require_columns, select

_SEPARATORS = "\t;,| "
_BLANK = '\t;,| "\r\n'
_HEAD_BYTES = 1 << 20
_HEAD_LINES = 50
_BLOCK_BYTES = 16 << 20


class DelimitedFile:
    """The header is the first line that names every wanted column, under any one separator."""

    def __init__(
        self, path: Path, wanted: Sequence[str], header: bool, separator: str | None
    ) -> None:
        self._path = path
        with pa.input_stream(path) as stream:
            head = stream.read(_HEAD_BYTES).splitlines(keepends=True)[:_HEAD_LINES]
        readings = [
            (number, mark, _cells(text, mark))
            for number, line in enumerate(head)
            if (text := line.decode("utf-8-sig", "replace")).strip(_BLANK)
            for mark in separator or _SEPARATORS
        ]
        if not readings:
            raise InvalidArgumentError("the file is empty")
        if not header:
            readings = [
                (number, mark, [str(at + 1) for at in range(len(cells))])
                for number, mark, cells in readings
                if number == readings[0][0]
            ]

        def merit(reading: tuple[int, str, list[str]]) -> tuple[int, int, bool, bool]:
            number, mark, names = reading
            found = sum(bool(select(names, name)) for name in wanted)
            return found, -number, mark != " " or not header, len(names) > 1

        number, self._separator, self.names = max(readings, key=merit)
        hint = ". Expected UTF-8 text with a header line; without a header, columns go by number"
        require_columns(self.names, wanted, hint if header else f", as line {number + 1} has it")
        self._lines_above = number + header
        self._start = sum(map(len, head[: self._lines_above]))

    def read(self) -> Any:
        """An Arrow table of raw bytes, a row for each record that is not blank."""
        try:
            table = self._parse(skip_misfits=False)
        except pa.ArrowInvalid:
            # Arrow cannot say which line is at fault. If none is, the misfits are blank rows.
            if not self._check():
                return pa.table({})
            table = self._parse(skip_misfits=True)
        # Arrow lets a quote that is never closed swallow the lines below it.
        if any(pc.any(pc.match_substring(column, "\n")).as_py() for column in table.columns):
            self._check()
        filled = (pc.not_equal(_trimmed(column), "") for column in table.columns)
        if pc.all(first := next(filled)).as_py():
            return table
        return table.filter(reduce(pc.or_, filled, first))

    def place(self, row: int) -> str:
        """Reads the file again, so it is for errors only."""
        return f"line {next(islice(self._records(strict=False), row, None))[0]}"

    def _parse(self, skip_misfits: bool) -> Any:
        keys = [str(at) for at in range(len(self.names))]
        # Threads that hold a Python callback can abort the process as it exits.
        reading = pyarrow.csv.ReadOptions(
            column_names=keys, block_size=_BLOCK_BYTES, use_threads=not skip_misfits
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._separator,
            newlines_in_values=True,
            invalid_row_handler=(lambda _: "skip") if skip_misfits else None,
        )
        converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.binary()))
        with pa.input_stream(self._path) as stream:
            stream.read(self._start)
            return pyarrow.csv.read_csv(stream, reading, parsing, converting)

    def _check(self) -> int:
        """Refuses the first malformed record. Returns the number of records."""
        return sum(1 for _ in self._records())

    def _records(self, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        with io.TextIOWrapper(pa.input_stream(self._path), "latin-1", newline="") as file:
            lines = (line.removeprefix("\xef\xbb\xbf") for line in file)
            below = islice(lines, self._lines_above, None)
            reader = csv.reader(below, delimiter=self._separator, strict=strict)
            line = self._lines_above + 1
            try:
                for cells in reader:
                    if any(cell.strip(" \t\r\n\f\v") for cell in cells):
                        if len(cells) != len(self.names):
                            raise InvalidArgumentError(
                                f"line {line} has {len(cells)} cells; expected {len(self.names)}. "
                                f"Put a cell that holds {self._separator!r} in double quotes"
                            )
                        yield line, cells
                    line = self._lines_above + reader.line_num + 1
            except csv.Error as error:
                raise InvalidArgumentError(
                    f"line {line} has a double quote that is not closed, or a huge cell ({error})"
                ) from None


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
    except csv.Error:
        return [line]


def _trimmed(column: Any) -> Any:
    return pc.ascii_trim_whitespace(pc.cast(column, options=pc.CastOptions.unsafe(pa.string())))
