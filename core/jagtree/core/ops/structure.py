"""Pipeline nodes that compute nothing: inputs, and putting a Ragged together or apart."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jagtree.core.arrays import FLOATS
from jagtree.core.coerce import as_bounds, as_dtype, as_int
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.ops import specs
from jagtree.core.ops.base import Op
from jagtree.core.ops.specs import Spec
from jagtree.core.ragged import Ragged


@dataclass
class Input(Op[Any]):
    """A Ragged that the caller supplies, or an array if `dense`.

    What is declared is checked on every run, and lets mistakes show when the graph is built.
    `shape` is an array's shape or a Ragged's item shape, with None for any size.
    """

    name: str
    dtype: Any = None
    levels: int | None = None
    min_len: int | None = None
    max_len: int | None = None
    dense: bool = False
    shape: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise InvalidArgumentError(f"name is {short_repr(self.name)}; expected a string")
        if not isinstance(self.dense, bool):
            raise InvalidArgumentError(f"dense is {short_repr(self.dense)}; expected True or False")
        if self.dense and any(n is not None for n in (self.levels, self.min_len, self.max_len)):
            raise InvalidArgumentError("a dense input has no levels, min_len or max_len")
        if not isinstance(self.shape, list | tuple | None):
            raise InvalidArgumentError(
                f"shape is {short_repr(self.shape)}; expected a list of sizes"
            )
        if self.shape is not None:
            self.shape = tuple(None if n is None else as_int("shape", n) for n in self.shape)
        self.min_len, self.max_len = as_bounds(self.min_len, self.max_len)
        self.dtype = None if self.dtype is None else as_dtype("dtype", self.dtype)
        self.levels = None if self.levels is None else as_int("levels", self.levels, 1, 64)

    def result_spec(self) -> Spec:
        rows = self.shape[0] if self.dense and self.shape else None
        return Spec(not self.dense, self.dtype, self.shape, self.levels, self.max_len, rows)

    def require_type(self, value: Any) -> Any:
        """The caller's value, if it is of the declared type. Row lengths are checked apart."""
        if self.dense:
            value, spec = specs.dense("it", value)
        else:
            spec = specs.ragged("it", value, levels=self.levels)
        specs.agree("its dtype and the declared one", spec.dtype, self.dtype)
        specs.agree("its shape and the declared one", spec.shape, self.shape)
        return value


@dataclass
class MakeRagged(Op[Ragged]):
    """A Ragged of dense `values` and `offsets`: an array, one per level, or a Ragged that has them.

    However many of these share the same offsets, a compiled pipeline checks the offsets once.
    """

    values: Any
    offsets: Any
    weights: Any = None
    min_len: int | None = None
    max_len: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.values, Mapping):  # the compiler merges nodes into a mapping
            self.values = specs.dense("values", self.values, axes="total, ...")[0]
        if self.weights is not None:
            self.weights = specs.dense("weights", self.weights, FLOATS, "total")[0]
        self.min_len, self.max_len = as_bounds(self.min_len, self.max_len)
        self.offsets = specs.offsets("offsets", self.offsets)[0]

    def result_spec(self) -> Spec:
        values, (_, levels) = specs.spec_of("values", self.values), specs.offsets("", self.offsets)
        return Spec(True, values.dtype, specs.axes_from(values, 1), levels, self.max_len)


@dataclass
class WeightsOf(Op[Ragged]):
    """The weights of `x` as the values of a Ragged, for ops whose results are dense.

    A Ragged without weights has float32 ones.
    """

    x: Any

    def __post_init__(self) -> None:
        specs.ragged("x", self.x)

    def result_spec(self) -> Spec:
        return specs.spec_of("x", self.x)._replace(dtype=None, shape=())
