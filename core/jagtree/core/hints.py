"""The argument types of the public API. The checks that enforce them are in `coerce` and `ops`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias, TypeVar

from jagtree.core.arrays import DType, NDArray
from jagtree.core.strings import Strings

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


class SupportsArray(Protocol):
    """A NumPy array or scalar, a torch tensor, or an Arrow, pandas or Polars column."""

    def __array__(self) -> NDArray: ...


ArrayLike: TypeAlias = SupportsArray | Sequence[object] | Strings
Scalar: TypeAlias = float | SupportsArray
DTypeLike: TypeAlias = "str | type | DType | torch.dtype"
DeviceLike: TypeAlias = "str | int | torch.device | None"
Counts: TypeAlias = int | Sequence[int] | SupportsArray
Offsets: TypeAlias = SupportsArray | Sequence[int] | Sequence[SupportsArray | Sequence[int]]

Side: TypeAlias = Literal["left", "right"]
Sides: TypeAlias = Side | Sequence[Side] | SupportsArray | Strings
Width: TypeAlias = int | Literal["longest"] | None
Widths: TypeAlias = Width | Sequence[Width] | SupportsArray
ByName: TypeAlias = T | Mapping[str, T]
"""An option of many features: one value for all, or one for each name."""
PerFeature: TypeAlias = T | Mapping[str, T] | Sequence[T]
"""As `ByName`, or `[features, rows]`."""
Duplicates: TypeAlias = Literal["sum", "first"]
Pairing: TypeAlias = Literal["equal", "shortest", "broadcast"] | Sequence[int] | SupportsArray
HashKind: TypeAlias = Literal["murmur", "farm"]

NodeDType: TypeAlias = "Literal['int32', 'int64'] | type | DType | torch.dtype"
Step: TypeAlias = int | tuple[int, ...] | list[int]
Unknown: TypeAlias = Literal["error", "mask"]
Distribution: TypeAlias = Literal["uniform", "weight", "siblings"]
Weighting: TypeAlias = Literal["uniform", "arithmetic", "reciprocal"]
