"""The argument types of the public API. The checks that enforce them are in `coerce` and `ops`."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol, TypeAlias

from jagtree.core.arrays import NDArray
from jagtree.core.dtypes import DType
from jagtree.core.strings import Strings


class SupportsArray(Protocol):
    """A NumPy array or scalar, a torch tensor, or an Arrow, pandas or Polars column."""

    def __array__(self) -> NDArray: ...


class TorchDType(Protocol):
    """A `torch.dtype`, described so that neither running nor type checking needs torch."""

    is_floating_point: bool


class TorchDevice(Protocol):
    type: str


ArrayLike: TypeAlias = SupportsArray | Sequence[object] | Strings
Scalar: TypeAlias = float | SupportsArray
DTypeLike: TypeAlias = str | type | DType | TorchDType
DeviceLike: TypeAlias = str | int | TorchDevice | None
Counts: TypeAlias = int | Sequence[int] | SupportsArray
Offsets: TypeAlias = SupportsArray | Sequence[int] | Sequence[SupportsArray | Sequence[int]]

Side: TypeAlias = Literal["left", "right"]
Width: TypeAlias = int | Literal["longest"] | None
_Sides: TypeAlias = Side | Sequence[Side] | SupportsArray | Strings
_Widths: TypeAlias = Width | Sequence[Width] | SupportsArray
# For many features, these may also be a mapping by name, and the first two `[features, rows]`.
Keep: TypeAlias = Counts | Mapping[str, Counts] | Sequence[Counts]
Sides: TypeAlias = _Sides | Mapping[str, _Sides] | Sequence[_Sides]
Widths: TypeAlias = _Widths | Mapping[str, _Widths]
TileWidth: TypeAlias = int | Mapping[str, int]
Duplicates: TypeAlias = Literal["sum", "first"]
Pairing: TypeAlias = Literal["equal", "shortest", "broadcast"] | Sequence[int] | SupportsArray
HashKind: TypeAlias = Literal["murmur", "farm"]

NodeDType: TypeAlias = Literal["int32", "int64"] | type | DType | TorchDType
Step: TypeAlias = int | tuple[int, ...] | list[int]
Unknown: TypeAlias = Literal["error", "mask"]
Distribution: TypeAlias = Literal["uniform", "weight", "siblings"]
Weighting: TypeAlias = Literal["uniform", "arithmetic", "reciprocal"]
