"""Between ragged rows and dense or sparse arrays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from jagtree.core.arrays import MAX_AXES, Array, is_tensor, to_device
from jagtree.core.coerce import as_choice, as_int, as_scalar
from jagtree.core.dtypes import INTEGERS, NUMBERS
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.hints import DeviceLike, Scalar, Side
from jagtree.core.movable import Movable
from jagtree.core.ops import specs
from jagtree.core.ops.base import Op
from jagtree.core.ops.specs import Operand, Spec
from jagtree.core.ops.window import by_name, entry, for_rows, one_or_many, per_feature, sides
from jagtree.core.ragged import Features, Layout, Ragged
from jagtree.core.strings import Strings
from jagtree.core.tracing import holds


@dataclass
class ToDense(Op[Array], name="to_dense"):
    per_feature = ("x", "widths", "drop", "pad")
    joins_values = False

    x: Operand
    widths: Operand = None
    fill: Scalar = 0
    drop: Operand = "right"
    pad: Operand = "right"

    def __post_init__(self) -> None:
        self.x = one_or_many(self.x)
        if isinstance(self.x, Features):  # the rest is checked for each batch, as it runs
            as_fill(self.fill, "float64")
            self.widths = by_name("widths", self.widths, self.x.names)
            self.drop = per_feature("drop", self.drop, self.x.names)
            self.pad = per_feature("pad", self.pad, self.x.names)
            return
        x = specs.ragged("x", self.x, NUMBERS)
        self.widths = as_widths("widths", self.widths, x.levels)
        self.fill_bits = as_fill(self.fill, x.dtype or "float64")
        self.drop_left = for_rows("drop", self.drop, sides, x.rows)
        self.pad_left = for_rows("pad", self.pad, sides, x.rows)

    def result_spec(self) -> Spec:
        x = specs.spec_of("x", self.x)
        widths = self.widths if isinstance(self.widths, tuple) else (None,) * (x.levels or 0)
        if x.shape is None or not widths:
            return Spec(False, x.dtype, rows=x.rows)
        known = [width if isinstance(width, int) else None for width in widths]
        return Spec(False, x.dtype, (x.rows, *known, *x.shape), rows=x.rows)


def as_fill(fill: object, dtype: str, name: str = "fill") -> int:
    """The bits of one element of `dtype`, repeated to 64."""
    if type(fill) is int and not fill:
        return 0
    element = as_scalar(name, fill, dtype)
    return int(element.repeat(8 // element.itemsize).view("int64")[0])


def as_widths(name: str, widths: Operand, levels: int | None) -> Operand:
    """One width per level, or None if all are defaults. One alone is for the outermost level."""
    if widths is None:
        return None
    if getattr(widths, "ndim", None) == 1 and len(widths) <= MAX_AXES:
        widths = widths.tolist()
    if not isinstance(widths, (list, tuple)):
        outermost = _width(name, widths)
        return (outermost, *[None] * (levels - 1)) if levels else outermost
    if not widths or levels not in (None, len(widths)):
        raise InvalidArgumentError(
            f"{name} is {short_repr(widths)}; expected one width for each of {levels or 'the'} "
            "levels"
        )
    return tuple([_width(f"{name}[{level}]", width) for level, width in enumerate(widths)])


def _width(name: str, width: object) -> int | str | None:
    if isinstance(width, str):
        return as_choice(name, width, ("longest",))
    return None if width is None else as_int(name, width)


@dataclass
class FromDense(Op[Ragged], name="from_dense"):
    dense: Array
    fill: Scalar = 0

    def __post_init__(self) -> None:
        dense, spec = specs.dense("dense", self.dense, NUMBERS, "rows, width, ...")
        as_fill(self.fill, spec.dtype or "float64")
        self.dense = dense

    def result_spec(self) -> Spec:
        dense = specs.spec_of("dense", self.dense)
        return Spec(True, dense.dtype, specs.axes_from(dense, 2), 1, rows=dense.rows)


@dataclass
class Unpad(Op[Ragged], name="unpad"):
    copies = ("offsets",)

    dense: Array
    offsets: Operand
    pad: Side = "right"

    def __post_init__(self) -> None:
        offsets, levels = specs.offsets("offsets", self.offsets)
        axes = f"rows, {'width, ' * (levels or 1)}..."
        dense, spec = specs.dense("dense", self.dense, NUMBERS, axes)
        as_choice("pad", self.pad, ("left", "right"))
        if isinstance(offsets, Layout):
            specs.agree("the rows of dense and offsets", spec.rows, offsets.rows)
        self.dense, self.offsets = dense, offsets
        self._fits = False
        if type(offsets) is Layout:
            self.require_fit()

    def require_fit(self) -> None:
        """Refuses a row that is longer than the array is wide. It reads the offsets on the host."""
        if self._fits:
            return
        host, widths = self.offsets.host, specs.axes_from(specs.spec_of("dense", self.dense), 1)
        for level, (longest, width) in enumerate(zip(host.longest(), widths or ())):
            if width is not None and not holds(longest <= width):
                raise InvalidArgumentError(
                    f"row {host.lengths(level).argmax()} of offsets has {longest} items, "
                    f"but axis {level + 1} of dense is only {width} wide"
                )
        self._fits = True

    def result_spec(self) -> Spec:
        dense, (_, levels) = specs.spec_of("dense", self.dense), specs.offsets("", self.offsets)
        item = None if levels is None else specs.axes_from(dense, 1 + levels)
        return Spec(True, dense.dtype, item, levels, rows=dense.rows)


class Sparse(NamedTuple):
    """The result of `to_sparse`, a coalesced COO tensor: `indices` is `[1 + levels, total]`."""

    indices: Array
    values: Array
    shape: tuple[int, ...]
    weights: Array | None

    def to(self, device: DeviceLike, non_blocking: bool = False) -> "Sparse":
        """As torch tensors on `device`. `non_blocking` is as in `Tensor.to`."""
        return Movable.to(self, device, non_blocking)  # type: ignore[type-var]

    def pin_memory(self) -> "Sparse":
        """For `DataLoader(pin_memory=True)`."""
        return Movable.pin_memory(self)  # type: ignore[type-var]

    def map_arrays(self, function: Callable[[Array], Array]) -> "Sparse":
        values = self.values if isinstance(self.values, Strings) else function(self.values)
        weights = None if self.weights is None else function(self.weights)
        return Sparse(function(self.indices), values, self.shape, weights)

    def to_torch(self) -> Array:
        """As a `torch.sparse_coo_tensor`, without the weights."""
        import torch

        specs.dense("values", self.values, NUMBERS)
        device = self.values.device if is_tensor(self.values) else torch.device("cpu")
        indices, values = to_device(self.indices, device), to_device(self.values, device)
        return torch.sparse_coo_tensor(
            indices, values, self.shape, is_coalesced=True, check_invariants=False
        )


@dataclass
class ToSparse(Op[Sparse], name="to_sparse"):
    record = Sparse

    x: Ragged

    def __post_init__(self) -> None:
        specs.ragged("x", self.x)

    def result_spec(self) -> Mapping[str, Spec]:
        x = specs.spec_of("x", self.x)
        return {
            "indices": Spec(False, "int64", (x.levels and x.levels + 1, None)),
            "values": Spec(False, x.dtype, None if x.shape is None else (None, *x.shape)),
        }


@dataclass
class Tile(Op[Array], name="tile"):
    per_feature = ("x", "width", "pad")

    x: Operand
    table: Array
    width: Operand
    pad: Operand = "right"

    def __post_init__(self) -> None:
        self.table = specs.dense("table", self.table, NUMBERS, "entries, ...")[0]
        self.x = one_or_many(self.x)
        if isinstance(self.x, Features):
            self.width = by_name("width", self.width, self.x.names)
            self.pad = per_feature("pad", self.pad, self.x.names)
        else:
            rows = specs.ragged("x", self.x, INTEGERS, levels=1, item_ndim=0).rows
            self.pad_left = for_rows("pad", self.pad, sides, rows)
        if isinstance(self.x, Features) and isinstance(self.width, Mapping):
            self.width = {name: as_int(entry("width", name), n) for name, n in self.width.items()}
        else:
            self.width = as_int("width", self.width)

    def result_spec(self) -> Spec:
        rows, table = specs.spec_of("x", self.x).rows, specs.spec_of("table", self.table)
        shape = None if table.shape is None else (rows, self.width, *table.shape[1:])
        return Spec(False, table.dtype, shape, rows=rows)
