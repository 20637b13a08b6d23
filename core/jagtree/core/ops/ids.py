"""Ops that turn each value into an int64 id. They take a Ragged or an array, and give the same."""

from dataclasses import dataclass

import numpy as np

from jagtree.core.arrays import Array, NDArray, cast, first_true, is_tensor, to_host
from jagtree.core.coerce import as_choice, as_int
from jagtree.core.dtypes import FLOATS, INTEGERS, dtype_name
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.hints import HashKind
from jagtree.core.ops import specs
from jagtree.core.ops.base import Op
from jagtree.core.ops.specs import Operand, Spec
from jagtree.core.strings import Strings
from jagtree.core.tracing import is_tracing

_ORDERED = INTEGERS + FLOATS


def as_modulus(name: str, value: object) -> int:
    return as_int(name, value, 1, 2**63)


@dataclass
class IdOp(Op[Operand], internal=True):
    shares = "weights"
    row_wise = ("x",)

    x: Operand

    def result_spec(self) -> Spec:
        return specs.spec_of("x", self.x)._replace(dtype="int64")


@dataclass
class HashStrings(IdOp, name="hash_strings"):
    work = None

    kind: HashKind = "murmur"

    def __post_init__(self) -> None:
        x = Strings.from_list(self.x, "x") if isinstance(self.x, list | tuple) else self.x
        self.x = specs.either("x", x, ("string",))[0]
        as_choice("kind", self.kind, ("murmur", "farm"))


@dataclass
class Modulo(IdOp, name="modulo"):
    n: int

    def __post_init__(self) -> None:
        self.x = specs.either("x", self.x, INTEGERS)[0]
        self.n = as_modulus("n", self.n)


@dataclass
class Bucketize(IdOp, name="bucketize"):
    copies = ("bounds",)

    bounds: Array

    def __post_init__(self) -> None:
        x = specs.either("x", self.x, _ORDERED)[0]
        bounds = specs.dense("bounds", self.bounds, _ORDERED, "n")[0]
        if not isinstance(bounds, specs.Value) and not (is_tensor(bounds) and is_tracing()):
            bounds = as_bucket_bounds(bounds)
        self.x, self.bounds = x, bounds


def as_bucket_bounds(given: Array) -> NDArray:
    """Ascending integers or float64, on the host."""
    bounds = to_host(given)
    if dtype_name(bounds.dtype) in FLOATS:
        bounds = cast(bounds, "float64")
    if (at := first_true(np.isnan(bounds))) is not None:
        raise InvalidArgumentError(f"bounds[{at}] is NaN; expected a number")
    if (at := first_true(bounds[1:] < bounds[:-1])) is not None:
        raise InvalidArgumentError(
            f"bounds[{at + 1}] is {bounds[at + 1]}, after {bounds[at]}; expected ascending"
        )
    return bounds
