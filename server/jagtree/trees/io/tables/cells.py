"""Turns a column of cells into ids, numbers or vectors. What is ambiguous is refused."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jagtree.core.arrays import NDArray, first_true
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.foreign import EXACT_INTEGERS
from jagtree.core.tree.columns import Column
from jagtree.trees.columns import from_arrow, is_list, is_text
from jagtree.trees.io.checks import Locator

KINDS = ("int", "float", "string", "vector")

_PLAIN_INTEGER = r"^(0|-?[1-9]\d*)$"
_DIGITS = r"^-?\d+$"
_WHOLE_NUMBER = r"^[-+]?\d+(\.0*)?$"
_LIKE_A_NUMBER = r"^[-+'$€£]?[\d.,' \x{a0}\x{202f}]*\d([eE][-+]?\d+|[-%]| ?[$€£])?$"
_DECIMAL_COMMAS = r"\d,\d+[ ;|]+-?\d|\d[ ;|]+-?\d+,\d"
_MISSING = pa.array(
    ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "\\N", "NULL", "null", "None", "NaN", "nan"]
)
_UNROUNDED = "an integer that was never a float: one this large may have been rounded"


@dataclass(frozen=True)
class Cells:
    """One column. `typed` is for a file with a schema, whose text is not guessed to be numbers."""

    name: str
    array: pa.Array | pa.ChunkedArray
    where: Locator
    typed: bool = False
    decimal: str = "."

    def ids(self, kind: str | None = None) -> Column:
        """Integers if all are written plainly, text if most are not numbers."""
        if self._is_integer and not self.array.null_count and kind != "string":
            return self.integers()
        text = self.text()
        self.require(pc.not_equal(text, ""), "an id")
        self._require_exact_floats()
        if kind is None and not self._is_meant_as_text:
            plain = pc.match_substring_regex(text, _PLAIN_INTEGER)
            if pc.all(plain).as_py() or _mostly_numbers(text):
                self.require(plain, f"a plain integer like the others{self.advice('int')}")
                return np.asarray(self._cast(text, pa.int64(), self._an_int64))
        return self.integers() if kind not in (None, "string") else from_arrow(text)

    def values(self, kind: str | None = None, strict: bool = True) -> Column:
        """Integers, floats or text, whichever the cells hold. Nulls do not affect the type.

        A null becomes -1, NaN or "". Unless `strict`, what cannot be read as numbers stays text.
        """
        if kind == "vector" or is_list(self.array):
            return self.vectors()
        if kind is None and not self._is_meant_as_text:
            if pa.types.is_boolean(self.array.type):
                self.require(self.array.is_valid(), f"true or false{self.advice()}")
            if self._is_numeric:
                return self._with_nulls_filled(self.array)
            if pa.types.is_decimal(self.array.type):
                kind = "float" if self.array.type.scale > 0 else "int"
            else:
                kind = self._guess(strict)
        try:
            if kind == "int":
                return self._with_nulls_filled(self._nullable_integers())
            if kind == "float":
                return self.floats()
        except InvalidArgumentError:
            if strict:
                raise
        return from_arrow(self.text())

    def integers(self) -> NDArray:
        integers = self._nullable_integers()
        self.require(integers.is_valid(), "an integer")
        return np.asarray(integers)

    def floats(self) -> NDArray:
        if pa.types.is_floating(self.array.type):
            return np.asarray(self.array.cast(pa.float64()))
        if pa.types.is_integer(self.array.type):
            floats = np.asarray(self.array.cast(pa.float64(), safe=False))
        else:
            floats = np.asarray(self._cast(self._numerals(), pa.float64(), self._a_number))
        self._require_no_integer_rounded(floats)
        return floats

    def weights(self) -> NDArray:
        weights = self.floats()
        self.require(np.isfinite(weights) & (weights >= 0), "a finite weight, 0 or more")
        return weights

    def vectors(self) -> NDArray:
        """[rows, n] from lists, or from text such as "[0.1, 0.2]" or "0.1 0.2"."""
        lists = self.array
        if not is_list(lists):
            text = self.text()
            if self.decimal == ".":
                unclear = pc.match_substring_regex(text, _DECIMAL_COMMAS)
                self.require(pc.invert(unclear), f"each entry to be {self._a_number}")
            for mark in "[](),;|".replace(self.decimal, ""):
                text = pc.replace_substring(text, mark, " ")
            lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(text))
        lengths = pc.list_value_length(lists).fill_null(0)
        width = max(pc.mode(lengths)[0]["mode"].as_py(), 1)
        self.require(pc.equal(lengths, width), f"{width} numbers, like the others")
        flat = replace(self, array=pc.list_flatten(lists), where=lambda at: self.where(at // width))
        is_typed = is_list(self.array) and (flat._is_numeric or flat._is_integer)
        if is_typed and not pa.types.is_floating(flat.array.type):
            flat.require(flat.array.is_valid(), "a number in every place of the list")
        numbers = flat.values() if is_typed else flat.floats()
        return np.reshape(numbers, (-1, width))  # type: ignore[arg-type]

    def text(self) -> pa.Array:
        text = self._cast(self.array, pa.large_string(), "UTF-8 text").fill_null("")
        return text if self.typed else pc.utf8_trim_whitespace(text)

    def at(self, rows: NDArray) -> "Cells":
        return replace(self, array=self.array.take(rows), where=lambda at: self.where(rows[at]))

    def are_integers(self) -> bool:
        """Whether reading the cells as int64 loses nothing, not even a leading zero."""
        text = self.text()
        are_plain = pc.all(pc.match_substring_regex(text, _PLAIN_INTEGER)).as_py()
        return bool(are_plain and _casts(text, pa.int64()))

    def require(self, good: pa.Array | NDArray, expected: str) -> None:
        if (at := first_true(~np.asarray(good))) is not None:
            raise self._cell_error(at, expected)

    def _guess(self, strict: bool) -> str:
        numerals = self._numerals()
        given = replace(self, array=numerals.drop_null())
        if pc.all(pc.match_substring_regex(given.array, _DIGITS), min_count=0).as_py():
            # With leading zeros or many digits these are still categories, but not integers.
            return "int" if given.are_integers() else "string"
        if _casts(numerals, pa.float64()):
            return "float"
        if strict and _mostly_numbers(self.text()):
            self._cast(numerals, pa.float64(), self._a_number + self.advice())
        return "string"

    def _nullable_integers(self) -> pa.Array:
        """int64, with a null for an empty cell."""
        if pa.types.is_integer(self.array.type) or pa.types.is_decimal(self.array.type):
            return self._cast(self.array, pa.int64(), self._an_int64)
        self._require_exact_floats()
        text = _missing_as_null(self.text())
        if not pc.all(pc.match_substring_regex(text, _PLAIN_INTEGER), min_count=0).as_py():
            is_whole = pc.match_substring_regex(text, _WHOLE_NUMBER)
            self.require(is_whole.fill_null(True), "an integer")
            is_float = pc.match_substring(text, ".").fill_null(False)
            text = pc.replace_substring_regex(text, r"^\+|\.0*$", "")
            size = np.abs(np.asarray(text.cast(pa.float64())))
            self.require(~(np.asarray(is_float) & (size >= EXACT_INTEGERS["float64"])), _UNROUNDED)
        return self._cast(text, pa.int64(), self._an_int64)

    def _with_nulls_filled(self, numbers: pa.Array) -> Column:
        """A null integer gets all its bits set: -1, or the highest value of an unsigned type."""
        if numbers.null_count and pa.types.is_integer(numbers.type):
            is_signed = pa.types.is_signed_integer(numbers.type)
            null = pa.scalar(-1 if is_signed else 2**numbers.type.bit_width - 1, numbers.type)
            self.require(
                pc.not_equal(numbers, null).fill_null(True),
                f"another value, since {null} stands for the column's empty cells. Fill those"
                f"{self.advice('float')}",
            )
            numbers = numbers.fill_null(null)
        return from_arrow(numbers)

    def _require_exact_floats(self) -> None:
        """Refuses floats that may be rounded integers, such as ids that met a null in pandas."""
        if pa.types.is_floating(self.array.type):
            floats = np.asarray(self.array)
            self.require(~(np.abs(floats) >= EXACT_INTEGERS[floats.dtype.name]), _UNROUNDED)

    def _require_no_integer_rounded(self, floats: NDArray) -> None:
        rows = np.flatnonzero(np.abs(floats) >= EXACT_INTEGERS["float64"])
        for row, cell in zip(rows.tolist(), self.at(rows)._numerals().to_pylist()):
            if re.match(_WHOLE_NUMBER, cell) and Decimal(cell) != Decimal(floats[row]):
                raise self._cell_error(
                    row, f"a number that a float holds exactly{self.advice('int')}"
                )

    def _numerals(self) -> pa.Array:
        text = self.text()
        if self.decimal != "." and not self.typed:
            # Points become apostrophes, so that 1.234 is refused rather than read as a fraction.
            for old, new in ((".", "'"), (self.decimal, ".")):
                text = pc.replace_substring(text, old, new)
        return _missing_as_null(text)

    def _cast(self, cells: pa.Array, to: pa.DataType, expected: str) -> pa.Array:
        """Casts this column or a cleaned copy of it. The error names the first cell that fails."""
        try:
            return cells.cast(to)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            low, high = 0, len(cells)
        while high - low > 1:  # binary search, since Arrow does not say which cell failed
            middle = (low + high) // 2
            low, high = (middle, high) if _casts(cells[low:middle], to) else (low, middle)
        raise self._cell_error(low, expected)

    def _cell_error(self, at: int, expected: str) -> InvalidArgumentError:
        value = self.array[at : at + 1]
        cell = (value.cast(pa.large_binary()) if is_text(value) else value)[0].as_py()
        cell = cell.decode(errors="replace").strip() if isinstance(cell, bytes) else cell
        shown = "empty" if cell in (None, "") else short_repr(cell)
        return InvalidArgumentError(
            f"{self.where(at)}: {short_repr(self.name)} is {shown}; expected {expected}"
        )

    def advice(self, other: str = "") -> str:
        """The end of a message: how to ask for the column as text, or as the `other` kind."""
        advice = f". To keep the column as text, name it {short_repr(self.name + ':string')}"
        as_numbers = f"; to read it as numbers, {short_repr(f'{self.name}:{other}')}"
        return advice + as_numbers if other else advice

    @property
    def _a_number(self) -> str:
        return f"a number such as 1234{self.decimal}5 (the decimal mark is an option)"

    @property
    def _an_int64(self) -> str:
        return f"an integer that fits int64{self.advice()}"

    @property
    def _is_integer(self) -> bool:
        kind = self.array.type
        return bool(pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale <= 0))

    @property
    def _is_numeric(self) -> bool:
        """Whether the column has a number type that NumPy has too."""
        checks = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean
        return any(check(self.array.type) for check in checks)

    @property
    def _is_meant_as_text(self) -> bool:
        return self.typed and is_text(self.array)


def _casts(array: pa.Array, to: pa.DataType) -> bool:
    try:
        array.cast(to)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return False
    return True


def _missing_as_null(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(text, _MISSING), None, text)


def _mostly_numbers(text: pa.Array) -> bool:
    count = pc.sum(pc.match_substring_regex(text, _LIKE_A_NUMBER)).as_py() or 0
    return bool(2 * count > len(text))
