"""Ops that pair each row with a row of something else."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from jagtree.core.arrays import Array, cast
from jagtree.core.coerce import as_choice, as_int
from jagtree.core.dtypes import FLOATS, INTEGERS, wider_float
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.hints import DeviceLike, Duplicates, Offsets
from jagtree.core.ops import specs
from jagtree.core.ops.base import Op, Work
from jagtree.core.ops.ids import as_modulus
from jagtree.core.ops.specs import Operand, Spec
from jagtree.core.ops.window import is_per_row
from jagtree.core.ragged import Layout, Ragged
from jagtree.core.tracing import is_symbolic


@dataclass
class Cross(Op[Ragged], name="cross"):
    rpc = "Cross"
    work = Work.CROSS
    row_wise = ("x", "y")
    is_for_reply = False
    """Set for the Cross RPC. Weights that are all 1 are left out, and the ids may be a Stream."""

    x: Ragged
    y: Ragged
    duplicates: Duplicates = "sum"
    rows: Operand = "equal"
    buckets: int | None = None

    def __post_init__(self) -> None:
        x = specs.ragged("x", self.x, INTEGERS, levels=1, item_ndim=0)
        y = specs.ragged("y", self.y, INTEGERS, levels=1, item_ndim=0)
        as_choice("duplicates", self.duplicates, ("sum", "first"))
        if self.buckets is not None:
            self.buckets = as_modulus("buckets", self.buckets)
        if not isinstance(self.rows, str):
            rows, spec = specs.dense("rows", self.rows, INTEGERS, "rows of y")
            specs.agree("the length of rows and the rows of y", spec.rows, y.rows)
            self.rows = rows
            return
        mode = as_choice("rows", self.rows, ("equal", "shortest", "broadcast"))
        if mode == "shortest" or x.rows is None or y.rows is None or x.rows == y.rows:
            return
        if mode == "equal" or 1 not in (x.rows, y.rows):
            expected = "equal counts" if mode == "equal" else "one row on either side"
            raise InvalidArgumentError(
                f"x has {x.rows} rows and y has {y.rows}; rows={mode!r} expects {expected}"
            )

    def result_spec(self) -> Spec:
        return Spec(True, "int64", (), 1)

    @classmethod
    def can_stack(cls, arguments: Mapping[str, Operand]) -> bool:
        rows = arguments["rows"]
        return isinstance(rows, str) and rows == "equal" and super().can_stack(arguments)

    def work_bytes(self, request_bytes: int = 0) -> int:
        """Roughly the size of the result, from the mean row lengths."""
        x, y = self.x.layout, self.y.layout
        return 8 * x.size * y.size // min(x.rows, y.rows) if x.rows and y.rows else 0


@dataclass
class Concat(Op[Ragged], name="concat"):
    left: Operand
    right: Operand
    prefix: int = 0

    def __post_init__(self) -> None:
        (self.left, left), (self.right, right) = (
            _side("left", self.left),
            _side("right", self.right),
        )
        if (
            left.dtype != right.dtype
            and {left.dtype, right.dtype} <= {*FLOATS}
            and self._autocast()
        ):
            dtype = wider_float(str(left.dtype), str(right.dtype))
            self.left, self.right = _cast(self.left, dtype), _cast(self.right, dtype)
            left, right = left._replace(dtype=dtype), right._replace(dtype=dtype)
        self.prefix = as_int("prefix", self.prefix)
        self._spec = Spec(
            True,
            specs.agree("the dtypes of left and right", left.dtype, right.dtype),
            specs.agree("the item shapes of left and right", left.shape, right.shape),
            specs.agree("the levels of left and right", left.levels, right.levels),
            None if left.max_len is None or right.max_len is None else left.max_len + right.max_len,
            specs.agree("the rows of left and right", left.rows, right.rows),
        )

    def result_spec(self) -> Spec:
        return self._spec

    def _autocast(self) -> bool:
        """Whether it is on for the sides' device. Then they are promoted, as in `torch.cat`."""
        if specs.Value in (type(self.left), type(self.right)) or not (device := self.device()):
            return False
        return bool(sys.modules["torch"].is_autocast_enabled(device.type))


def _cast(side: Operand, dtype: str) -> Operand:
    return side.with_values(cast(side.values, dtype)) if type(side) is Ragged else cast(side, dtype)


def _side(name: str, value: Operand) -> tuple[Operand, Spec]:
    """A side of a concat, described as the Ragged that it stands for."""
    value, spec = specs.either(name, value)
    if spec.ragged:
        return value, spec
    specs.dense(name, value, axes="rows, n, ...")
    item, length = specs.axes_from(spec, 2), specs.axis(spec, 1)
    return value, Spec(True, spec.dtype, item, 1, length, spec.rows)


Half: TypeAlias = int | Ragged | Offsets | None
"""One side of a split: a fixed length, offsets, or a Ragged that has them."""


class Halves(NamedTuple):
    """The result of `split`."""

    left: Ragged
    right: Ragged

    def to(self, device: DeviceLike, non_blocking: bool = False) -> "Halves":
        """As torch tensors on `device`. `non_blocking` is as in `Tensor.to`."""
        return Halves(*[half.to(device, non_blocking) for half in self])

    def pin_memory(self) -> "Halves":
        """For `DataLoader(pin_memory=True)`."""
        return Halves(*[half.pin_memory() for half in self])


@dataclass
class Split(Op[Halves], name="split"):
    record = Halves
    copies = ("left", "right")

    x: Ragged
    left: Operand = None
    right: Operand = None
    prefix: int = 0

    def __post_init__(self) -> None:
        rows = specs.ragged("x", self.x).rows
        if self.left is None and self.right is None:
            raise InvalidArgumentError("split needs left= or right=: a length, or offsets")
        for name in ("left", "right"):
            side = getattr(self, name)
            if isinstance(side, Ragged | Layout | specs.Value) or is_per_row(side):
                side = specs.offsets(name, side)[0]
                known = side.rows if isinstance(side, Layout) else None
                specs.agree(f"the rows of x and {name}", rows, known)
            elif side is not None:
                side = as_int(name, side)
            setattr(self, name, side)
        self.prefix = as_int("prefix", self.prefix)

    def result_spec(self) -> Mapping[str, Spec]:
        x, (left, right) = specs.spec_of("x", self.x), self.fixed_lengths()
        return {"left": x._replace(max_len=left), "right": x._replace(max_len=right)}

    def fixed_lengths(self) -> list[int | None]:
        return [n if type(n) is int or is_symbolic(n) else None for n in (self.left, self.right)]


@dataclass
class BmmAdd(Op[Ragged], name="bmm_add"):
    shares = "weights"
    work = Work.PRODUCT
    is_slow = True

    x: Ragged
    dense: Array
    bias: Array = None

    def __post_init__(self) -> None:
        x = specs.ragged("x", self.x, FLOATS, levels=1, item_ndim=1)
        dense, matrices = specs.dense("dense", self.dense, FLOATS, "rows, K, N")
        specs.agree("the rows of x and dense", x.rows, matrices.rows)
        specs.agree("K in x and dense", specs.axis(x, 0), specs.axis(matrices, 1))
        self.dense = dense
        if self.bias is not None:
            bias, vectors = specs.dense("bias", self.bias, FLOATS, "rows, N")
            specs.agree("the rows of dense and bias", matrices.rows, vectors.rows)
            specs.agree("N in dense and bias", specs.axis(matrices, 2), specs.axis(vectors, 1))
            self.bias = bias

    def result_spec(self) -> Spec:
        columns = specs.axis(specs.spec_of("dense", self.dense), 2)
        return specs.spec_of("x", self.x)._replace(shape=(columns,), levels=1)
