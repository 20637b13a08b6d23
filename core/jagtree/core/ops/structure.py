"""Pipeline nodes that compute nothing: inputs, and putting a Ragged together or apart."""

from dataclasses import dataclass

from jagtree.core.arrays import Array
from jagtree.core.coerce import as_bounds, as_dtype, as_int
from jagtree.core.dtypes import FLOATS
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.ops import specs
from jagtree.core.ops.base import Op
from jagtree.core.ops.specs import Operand, Spec
from jagtree.core.ragged import Features, Ragged


@dataclass
class Input(Op[Operand], name="input"):
    shares = "everything"
    is_check = True

    name: str
    dtype: Operand = None
    levels: int | None = None
    min_len: int | None = None
    max_len: int | None = None
    dense: bool = False
    shape: Operand = None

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

    def require_type(self, value: Operand) -> Operand:
        """The caller's value, if it is of the declared type. It does not check row lengths."""
        if self.dense:
            value, spec = specs.dense("it", value)
        else:
            spec = specs.ragged("it", value, levels=self.levels)
        specs.agree("its dtype and the declared one", spec.dtype, self.dtype)
        specs.agree("its shape and the declared one", spec.shape, self.shape)
        return value


@dataclass
class MakeRagged(Op[Ragged | Features], name="make_ragged"):
    shares = "everything"
    is_check = True
    per_feature = ("values",)
    copies = ("offsets",)

    values: Operand
    offsets: Operand
    weights: Array = None
    min_len: int | None = None
    max_len: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.values, Features):  # as fused nodes have
            self.values = specs.dense("values", self.values, axes="total, ...")[0]
        if self.weights is not None:
            self.weights = specs.dense("weights", self.weights, FLOATS, "total")[0]
        self.min_len, self.max_len = as_bounds(self.min_len, self.max_len)
        self.offsets = specs.offsets("offsets", self.offsets)[0]

    def result_spec(self) -> Spec:
        values, (_, levels) = specs.spec_of("values", self.values), specs.offsets("", self.offsets)
        return Spec(True, values.dtype, specs.axes_from(values, 1), levels, self.max_len)


@dataclass
class WeightsOf(Op[Ragged], name="weights_of"):
    shares = "everything"

    x: Ragged

    def __post_init__(self) -> None:
        specs.ragged("x", self.x)

    def result_spec(self) -> Spec:
        return specs.spec_of("x", self.x)._replace(dtype=None, shape=())
