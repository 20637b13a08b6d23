"""One table, whichever kind of file it came from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from jagtree.core.coerce import as_choice
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.trees.io.checks import Locator, damaged_file_error
from jagtree.trees.io.tables.cells import Cells
from jagtree.trees.io.tables.delimited import DelimitedFile
from jagtree.trees.io.tables.header import Dialect, require_columns, select

PARQUET_MAGIC = b"PAR1"


class Table:
    """The `wanted` columns of a Parquet file or of delimited text, told apart by content."""

    def __init__(self, path: Path, wanted: Sequence[str], dialect: Dialect) -> None:
        _, separator, quotes, decimal = dialect
        self._decimal = as_choice("decimal", decimal, (".", ","))
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n\0'):
            raise InvalidArgumentError(
                f"separator is {short_repr(separator)}; expected one character"
            )
        if not isinstance(quotes, bool | None):
            raise InvalidArgumentError(
                f"quotes is {short_repr(quotes)}; expected True, False or None"
            )
        with path.open("rb") as file:
            self._typed = file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
        self.where: Locator = row_location
        self.separator: str | None = None
        """None for Parquet."""
        if self._typed:
            with open_parquet(path) as parquet:
                names = parquet.schema_arrow.names
                require_columns(names, wanted)
                chosen = {names[at] for name in wanted for at in select(names, name)}
                self._table = parquet.read([name for name in names if name in chosen])
            self._names = self._table.column_names
        else:
            text = DelimitedFile(path, wanted, dialect)
            self._table, self._names, self.where = text.read(), text.names, text.line_of
            self.separator = text.separator
        if not len(self._table):
            raise InvalidArgumentError("the file has no rows")

    def columns(self, wanted: str) -> list[Cells]:
        found = []
        for at in select(self._names, wanted):
            array = self._table.column(at)
            if pa.types.is_dictionary(array.type):
                array = array.cast(array.type.value_type)
            found.append(Cells(self._names[at], array, self.where, self._typed, self._decimal))
        return found

    def column(self, wanted: str) -> Cells:
        found = self.columns(wanted)
        if len(found) != 1:
            raise InvalidArgumentError(
                f"{short_repr(wanted)} matches the columns "
                f"{short_repr([cells.name for cells in found])}; expected one"
            )
        return found[0]


def row_location(row: int) -> str:
    return f"row {row + 1}"


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as parquet:
            yield parquet
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise damaged_file_error(path, error) from None
