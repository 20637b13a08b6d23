"""Tells the double quotes that enclose a cell from those that are part of its text.

Files with commas or semicolons follow RFC 4180. Files with tabs or bars often have no quoting at
all, so there a title may start with a quote, or end in an inch mark.
"""

import io
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

BLOCK_BYTES = 16 << 20
ALWAYS_QUOTED = ",;"
"""The separators of files that are taken to use quoting."""

_QUOTED = r'"([^"]|"")*"'
_NUMBER = re.compile(r'\s*"?[-+]?\d[\d.]*"?\s*')


def has_csv_quoting(table: pa.Table) -> bool:
    """Whether a table, read with no quoting, has quotes just where a CSV writer puts them."""
    with_quotes = [each for each in table.columns if pc.any(pc.match_substring(each, '"')).as_py()]
    return bool(with_quotes) and all(map(_is_quoted_column, with_quotes))


def _is_quoted_column(cells: pa.Array) -> bool:
    """A writer quotes every cell of a column, or else just those that need it."""
    has_quote = pc.match_substring(cells, '"')
    quoted, bare = cells.filter(has_quote), cells.filter(pc.invert(has_quote))
    if not _all_match(quoted, f" *{_QUOTED} *"):
        return False
    if _all_match(bare, " *(NA)? *"):
        return True
    has_bare_comma = pc.any(pc.match_substring(bare, ",")).as_py()
    special = '"' if has_bare_comma else '",'  # Excel quotes commas too
    return _all_match(quoted, f' *"(|.*[{special}].*| .*|.* )" *')


def has_only_plain_quotes(stream: pa.NativeFile, separator: str) -> bool:
    """Whether every cell that opens with a quote also closes with one, on the same line."""
    mark = literal(separator)
    cell = f'({_QUOTED} *|[^"{mark}][^{mark}]*)?'
    file = io.BufferedReader(stream)
    while block := file.read(BLOCK_BYTES) + file.readline():
        if b'"' in block and not _all_match(pa.array(block.splitlines()), f"{cell}({mark}{cell})*"):
            return False
    return True


def are_rows(lines: Sequence[Sequence[str]], width: int) -> bool:
    """Whether all the lines are this wide and, if the first has numbers, share a column of them."""
    if any(len(cells) != width for cells in lines):
        return False
    numeric = [column for column in zip(*lines) if is_number(column[0])]
    return not numeric or any(all(map(is_number, column)) for column in numeric)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def literal(text: str) -> str:
    """A pattern for the text, in Arrow's regular expressions over bytes."""
    return "".join(f"\\x{byte:02x}" for byte in text.encode())


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py())
