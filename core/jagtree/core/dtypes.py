"""Element types, by the names that NumPy, torch and the wire share."""

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

BFLOAT16 = np.dtype([("bfloat16", "<u2")])
"""NumPy has no bfloat16, so on the host its bits travel in this opaque type."""

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
NUMBERS = ("bool", *INTEGERS, *FLOATS)
HOST_DTYPES: dict[str, DType] = {
    name: BFLOAT16 if name == "bfloat16" else np.dtype(name) for name in NUMBERS
}
INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1


class _DtypeNames(dict[object, str]):
    """A cache, since `str(dtype)` takes microseconds."""

    def __missing__(self, dtype: object) -> str:
        name = str(dtype).removeprefix("torch.")
        return self.setdefault(dtype, name) if name in HOST_DTYPES else name


dtype_name = _DtypeNames({dtype: name for name, dtype in HOST_DTYPES.items()}).__getitem__
"""The name that NumPy, torch and the wire share for a type: `"int64"`."""


def wider_float(first: str, second: str) -> str:
    """The narrowest float type that holds both."""
    return first if first == second else "float64" if "float64" in (first, second) else "float32"
