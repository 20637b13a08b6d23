"""Turns a column of cells into ids, numbers or vectors. What is ambiguous is refused."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jagtree.core.arrays import Host, first_true
from jagtree.core.errors import InvalidArgumentError, brief
from jagtree.core.tree.columns import Column
from jagtree.trees.arrow import Arrow, from_arrow, is_list, is_text
from jagtree.trees.links import Place

KINDS = ("int", "float", "string", "vector")

_PLAIN_INTEGER = r"^(0|-?[1-9]\d*)$"
_DIGITS = r"^(-?\d+)?$"
_LIKE_A_NUMBER = r"^[-+'$€£]?[\d.,' \x{a0}\x{202f}]*\d([eE][-+]?\d+|[-%]| ?[$€£])?$"
_DECIMAL_COMMAS = r"\d,\d+[ ;|]+-?\d|\d[ ;|]+-?\d+,\d"
_MISSING = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None"])


@dataclass(frozen=True)
class Cells:
    """`typed` says that the file has types of its own, so that its text is meant as text."""

    name: str
    array: Arrow
    place: Place
    typed: bool = False
    decimal: str = "."

    def ids(self, kind: str | None = None) -> Column:
        """Integers if all are written plainly, text if most are not numbers."""
        if self._is_whole and kind != "string":
            return self.integers()
        text = self.text()
        self.require(pc.not_equal(text, ""), "an id")
        if kind is None and not self._is_meant_as_text:
            plain = pc.match_substring_regex(text, _PLAIN_INTEGER)
            if pc.all(plain).as_py() or _mostly_numbers(text):
                self.require(plain, f"a plain integer like the others{self._fix('int')}")
                return self._as_int64(text)
        return self.integers() if kind not in (None, "string") else from_arrow(text)

    def values(self, kind: str | None = None, strict: bool = True) -> Column:
        """Integers, floats or text, whichever the cells hold. Empty cells among floats are NaN."""
        if kind == "vector" or is_list(self.array):
            return self.vectors()
        if kind is None and not self._is_meant_as_text:
            if self._is_numeric:
                return from_arrow(self.array)
            kind = "float" if pa.types.is_decimal(self.array.type) else self._guess(strict)
        if kind == "int":
            return self.integers()
        return self.floats() if kind == "float" else from_arrow(self.text())

    def integers(self) -> Host:
        text = self.array
        if not self._is_whole:
            text = self.text()
            if not pc.all(pc.match_substring_regex(text, _PLAIN_INTEGER)).as_py():
                self.require(pc.match_substring_regex(text, r"^[-+]?\d+(\.0*)?$"), "an integer")
                text = pc.replace_substring_regex(text, r"^\+|\.0*$", "")
        return self._as_int64(text)

    def floats(self) -> Host:
        if pa.types.is_floating(self.array.type) or pa.types.is_integer(self.array.type):
            return np.asarray(self.array.cast(pa.float64(), safe=False))
        return np.asarray(self._cast(self._numerals(), pa.float64(), self._a_number))

    def weights(self) -> Host:
        weights = self.floats()
        self.require(np.isfinite(weights) & (weights >= 0), "a finite weight, 0 or more")
        return weights

    def vectors(self) -> Host:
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
        flat = replace(self, array=pc.list_flatten(lists), place=lambda at: self.place(at // width))
        numbers = flat.values() if is_list(self.array) and flat._is_numeric else flat.floats()
        return np.reshape(numbers, (-1, width))  # type: ignore[arg-type]

    def text(self) -> Arrow:
        text = self._cast(self.array, pa.large_string(), "UTF-8 text").fill_null("")
        return text if self.typed else pc.utf8_trim_whitespace(text)

    def at(self, rows: Host) -> "Cells":
        return replace(self, array=self.array.take(rows), place=lambda at: self.place(rows[at]))

    def are_integers(self) -> bool:
        """Whether reading the cells as int64 loses nothing, not even a leading zero."""
        text = self.text()
        return pc.all(pc.match_substring_regex(text, _PLAIN_INTEGER)).as_py() and _casts(
            text, pa.int64()
        )

    def require(self, good: Arrow, expected: str) -> None:
        if (at := first_true(~np.asarray(good))) is not None:
            raise self._refusal(at, expected)

    def _guess(self, strict: bool) -> str:
        text = self.text()
        if pc.all(pc.match_substring_regex(text, _DIGITS)).as_py():
            # With gaps, leading zeros or many digits these are still categories, but not integers.
            return "int" if self.are_integers() else "string"
        numerals = self._numerals()
        if _casts(numerals, pa.float64()):
            return "float" if numerals.null_count < len(text) else "string"
        if strict and _mostly_numbers(text):
            self._cast(numerals, pa.float64(), self._a_number + self._fix())
        return "string"

    def _as_int64(self, cells: Arrow) -> Host:
        return np.asarray(self._cast(cells, pa.int64(), f"an integer that fits int64{self._fix()}"))

    def _numerals(self) -> Arrow:
        text = self.text()
        if self.decimal != "." and not self.typed:
            # The marks trade places, so that 1.234 is refused rather than read as a fraction.
            for old, new in ((".", "'"), (self.decimal, ".")):
                text = pc.replace_substring(text, old, new)
        return pc.if_else(pc.is_in(text, _MISSING), None, text)

    def _cast(self, cells: Arrow, to: Any, expected: str) -> Arrow:
        """`cells` are these, or a cleaned copy of them."""
        try:
            return cells.cast(to)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            low, high = 0, len(cells)
        while high - low > 1:  # Arrow does not say which cell it was
            middle = (low + high) // 2
            low, high = (middle, high) if _casts(cells[low:middle], to) else (low, middle)
        raise self._refusal(low, expected)

    def _refusal(self, at: int, expected: str) -> InvalidArgumentError:
        value = self.array[at : at + 1]
        cell = (value.cast(pa.large_binary()) if is_text(value) else value)[0].as_py()
        cell = cell.decode(errors="replace").strip() if isinstance(cell, bytes) else cell
        shown = "empty" if cell in (None, "") else brief(cell)
        return InvalidArgumentError(
            f"{self.place(at)}: {brief(self.name)} is {shown}; expected {expected}"
        )

    def _fix(self, other: str = "") -> str:
        advice = f". To keep the column as text, name it {brief(self.name + ':string')}"
        return advice + (
            f"; to read it as numbers, {brief(f'{self.name}:{other}')}" if other else ""
        )

    @property
    def _a_number(self) -> str:
        return f"a number such as 1234{self.decimal}5 (the decimal mark is an option)"

    @property
    def _is_whole(self) -> bool:
        return pa.types.is_integer(self.array.type) and not self.array.null_count

    @property
    def _is_flags(self) -> bool:
        return pa.types.is_boolean(self.array.type) and not self.array.null_count

    @property
    def _is_numeric(self) -> bool:
        return pa.types.is_floating(self.array.type) or self._is_whole or self._is_flags

    @property
    def _is_meant_as_text(self) -> bool:
        return self.typed and is_text(self.array)


def _casts(array: Arrow, to: Any) -> bool:
    try:
        array.cast(to)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return False
    return True


def _mostly_numbers(text: Arrow) -> bool:
    count = pc.sum(pc.match_substring_regex(text, _LIKE_A_NUMBER)).as_py() or 0
    return bool(2 * count > len(text))
