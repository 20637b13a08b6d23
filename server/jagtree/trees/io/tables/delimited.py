"""Delimited text as people save it: with or without quoting, empty rows, headers that repeat."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jagtree.core.errors import InvalidArgumentError
from jagtree.trees.io.tables import quoting
from jagtree.trees.io.tables.header import Dialect, find_header

_BOM = "\xef\xbb\xbf"  # as Latin-1 reads it
_NO_QUOTES = "If quotes are part of the text, pass quotes=False (--no-quotes)"


class DelimitedFile:
    """Arrow parses the file. The `csv` module parses it again only to check it or find a line."""

    def __init__(self, path: Path, wanted: Sequence[str], dialect: Dialect) -> None:
        self._path, self._has_header, self._quotes = path, dialect.header, dialect.quotes
        self._header = find_header(path, wanted, dialect)
        self.names, self.separator = self._header.names, self._header.separator
        self._repeated_headers: list[int] = []

    def read(self) -> pa.Table:
        """An Arrow table of raw bytes, a row for each record that is not blank or the header."""
        may_be_unquoted = self.separator not in quoting.ALWAYS_QUOTED and len(self.names) > 1
        if self._quotes is None and may_be_unquoted:
            self._quotes = False
            with suppress(InvalidArgumentError):
                if not quoting.has_csv_quoting(table := self._read_records()):
                    return self._without_headers(table)
            self._quotes = None
        return self._without_headers(self._read_records())

    def line_of(self, row: int) -> str:
        """The line of a row. It reads the file again, so it is for errors only."""
        for repeat in self._repeated_headers:
            row += repeat <= row
        return f"line {next(islice(self._records(strict=False), row, None))}"

    def _read_records(self) -> pa.Table:
        try:
            table = self._parse(skip_invalid=False)
        except pa.ArrowInvalid:
            # Arrow cannot say which line is at fault. If none is, it tripped on blank rows.
            if not self._check():
                return pa.table({})
            table = self._parse(skip_invalid=True)
        # Arrow drops a quote that closes in mid-cell, and lets an open one swallow the lines below.
        if self._quotes is not False:
            with self._open() as stream:
                if not quoting.has_only_plain_quotes(stream, self.separator):
                    self._check()
        filled = (pc.not_equal(_trimmed(column), "") for column in table.columns)
        if pc.all(first := next(filled)).as_py():
            return table
        return table.filter(reduce(pc.or_, filled, first))

    def _without_headers(self, table: pa.Table) -> pa.Table:
        """Drops the repeated headers of files that were concatenated."""
        names = [name.casefold() for name in self.names]
        if not self._has_header or all(name.isdecimal() for name in filter(None, names)):
            return table
        spellings = {spell(name) for name in self.names for spell in (str, str.lower, str.upper)}
        any_name = "|".join(map(quoting.literal, spellings))
        pattern, rows = f'^(?i)({quoting.literal(chr(0xFEFF))})?[ "]*({any_name})[ "]*$', None
        for column in table.columns:
            cells = column if rows is None else column.take(rows)
            found = np.flatnonzero(pc.match_substring_regex(cells, pattern))
            rows = found if rows is None else rows[found]
        if rows is None or not len(rows):
            return table
        repeats = []
        for row, record in zip(rows.tolist(), table.take(rows).to_pylist()):
            cells = [cell.decode("utf-8-sig").strip(' "').casefold() for cell in record.values()]
            if sorted(cells) != sorted(names):
                continue
            # Unsafe to drop: its columns are reordered, it may be an item, or it may have a title.
            if cells != names or len(names) == 1 or self._header.has_title:
                raise InvalidArgumentError(
                    f"{self.line_of(row)} looks like a second header; keep only the first, and the "
                    "columns in its order"
                )
            repeats.append(row)
        self._repeated_headers = repeats
        return table.filter(~np.isin(np.arange(len(table)), repeats))

    def _open(self) -> pa.NativeFile:
        """A stream that starts at the first row."""
        stream = pa.input_stream(self._path)
        stream.read(self._header.size)
        return stream

    def _parse(self, skip_invalid: bool) -> pa.Table:
        keys = [str(at) for at in range(len(self.names))]
        # Threads that hold a Python callback can abort the process as it exits.
        reading = pyarrow.csv.ReadOptions(
            column_names=keys, block_size=quoting.BLOCK_BYTES, use_threads=not skip_invalid
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            quote_char=self._quotes is not False and '"',
            newlines_in_values=self._quotes is not False,
            invalid_row_handler=(lambda _: "skip") if skip_invalid else None,
        )
        converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.binary()))
        with self._open() as stream:
            return pyarrow.csv.read_csv(stream, reading, parsing, converting)

    def _check(self) -> int:
        """Refuses the first malformed record. Returns the number of records."""
        return sum(1 for _ in self._records())

    def _records(self, strict: bool = True) -> Iterator[int]:
        """The line on which each record starts."""
        spanned: list[str] = []

        def lines(file: Iterable[str]) -> Iterator[str]:
            for text in file:
                spanned.append(text := text.removeprefix(_BOM))
                yield text

        style: Final = csv.QUOTE_NONE if self._quotes is False else csv.QUOTE_MINIMAL
        with io.TextIOWrapper(self._open(), "latin-1", newline="") as file:
            line = self._header.lines + 1
            try:
                for cells in csv.reader(
                    lines(file), delimiter=self.separator, quoting=style, strict=strict
                ):
                    if any(cell.strip(" \t\r\n\f\v") for cell in cells):
                        self._require_one_row(line, cells, spanned)
                        yield line
                    line += len(spanned)
                    spanned.clear()
            except csv.Error as error:
                raise InvalidArgumentError(
                    f"line {line} has a double quote that is not closed at the end of its cell, or "
                    f"a huge cell ({error}). {_NO_QUOTES}"
                ) from None

    def _require_one_row(self, line: int, cells: list[str], spanned: list[str]) -> None:
        if len(spanned) > 1 and self._quotes is None:
            rows = [text.split(self.separator) for text in spanned if text.strip()]
            if len(rows) > 1 and quoting.are_rows(rows, len(self.names)):
                raise InvalidArgumentError(
                    f"line {line} opens a double quote that closes on line "
                    f"{line + len(spanned) - 1}, yet each of those lines looks like a row. "
                    f"{_NO_QUOTES}; if it is one cell, quotes=True (--quotes)"
                )
        if len(cells) != len(self.names):
            raise InvalidArgumentError(
                f"line {line} has {len(cells)} cells; expected {len(self.names)}. "
                f"Put a cell that holds {self.separator!r} in double quotes"
            )


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.ascii_trim_whitespace(pc.cast(column, options=pc.CastOptions.unsafe(pa.string())))
