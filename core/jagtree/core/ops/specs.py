"""What is known of an argument, be it data or a pipeline's Value, and the checks on that."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

from jagtree.core.arrays import device_of, is_gpu
from jagtree.core.coerce import as_values
from jagtree.core.dtypes import FLOATS, INTEGERS, NUMBERS, dtype_name
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.ragged import Layout, Ragged
from jagtree.core.ragged.layout import TensorLayout
from jagtree.core.tracing import holds, is_tracing

T = TypeVar("T")
Shape = tuple[int | None, ...]

_KINDS: dict[Collection[str], str] = {INTEGERS: "integers", FLOATS: "floats", NUMBERS: "numbers"}


class Spec(NamedTuple):
    """The static type of a Ragged or an array. None stands for what only the data will tell."""

    ragged: bool
    dtype: str | None = None
    shape: Shape | None = None
    """A dense array's shape, or the shape of one item of a Ragged."""
    levels: int | None = None
    max_len: int | None = None
    rows: int | None = None


Operand: TypeAlias = Any
"""An op's argument whose type its check changes: data in any accepted form, or a Value."""


@dataclass(frozen=True, repr=False)
class Value:
    """The result of a pipeline's node, or one named part of it, such as a cutoff's `kept`."""

    graph: object
    node: int
    part: str = ""
    spec: Spec | Mapping[str, Spec] = field(default_factory=dict, compare=False)

    def with_part(self, part: str) -> "Value":
        if isinstance(self.spec, Spec) or part not in self.spec:
            raise InvalidArgumentError(f"node %{self.node} has no part {short_repr(part)}")
        return Value(self.graph, self.node, part, self.spec[part])

    def __repr__(self) -> str:
        return f"%{self.node}.{self.part}" if self.part else f"%{self.node}"


def spec_of(name: str, value: Operand) -> Spec:
    if type(value) is Ragged:
        values, layout = value.columns[0], value.layout
        dtype, item = dtype_name(values.dtype), tuple(values.shape[1:])
        return Spec(True, dtype, item, len(layout.levels), value.max_len, layout.rows)
    if not isinstance(value, Value):
        shape = tuple(value.shape)
        return Spec(False, dtype_name(value.dtype), shape, rows=shape[0] if shape else None)
    if not isinstance(spec := value.spec, Spec):
        raise InvalidArgumentError(f"{name} has several parts; pick one of .{', .'.join(spec)}")
    return spec


def ragged(
    name: str,
    value: Operand,
    dtypes: Collection[str] | None = None,
    levels: int | None = None,
    item_ndim: int | None = None,
) -> Spec:
    """Checks an argument that must be a Ragged."""
    if not isinstance(value, (Ragged, Value)) or not (spec := spec_of(name, value)).ragged:
        kind = "dense" if isinstance(value, Value) else f"of type {type(value).__name__}"
        raise InvalidArgumentError(f"{name} is {kind}; expected a Ragged")
    require_dtype(name, spec, dtypes)
    if levels is not None and spec.levels not in (None, levels):
        raise InvalidArgumentError(f"{name} has {spec.levels} levels; expected {levels}")
    if item_ndim is not None and spec.shape is not None and len(spec.shape) != item_ndim:
        expected = "single numbers" if item_ndim == 0 else "vectors"
        raise InvalidArgumentError(f"{name} has items of shape {spec.shape}; expected {expected}")
    return spec


def dense(
    name: str, value: Operand, dtypes: Collection[str] | None = None, axes: str = "..."
) -> tuple[Operand, Spec]:
    """Checks an argument that must be an array with `axes`, such as "rows, width, ..."."""
    value, spec = either(name, value, dtypes)
    if spec.ragged:
        raise InvalidArgumentError(f"{name} is a Ragged; expected an array [{axes}]")
    if spec.shape is not None:
        extra = len(spec.shape) - axes.count(",") - 1
        if extra < -1 if axes.endswith("...") else extra:
            raise InvalidArgumentError(f"{name} has shape {spec.shape}; expected [{axes}]")
    return value, spec


def either(
    name: str, value: Operand, dtypes: Collection[str] | None = None
) -> tuple[Operand, Spec]:
    """Checks an argument that may be a Ragged or an array."""
    if not isinstance(value, (Ragged, Value)):
        value = as_values(name, value)
    spec = spec_of(name, value)
    require_dtype(name, spec, dtypes)
    return value, spec


def offsets(name: str, value: Operand) -> tuple[Operand, int | None]:
    """Checks offsets, given as arrays or as a Ragged that has them. Also gives their levels.

    Bare offsets do not show their size, so those on a GPU are fetched, and checked on the host.
    """
    if isinstance(value, Value):
        spec = spec_of(name, value)
        if not spec.ragged:
            dense(name, value, ("int32", "int64"), "rows + 1")
        return value, spec.levels if spec.ragged else 1
    if isinstance(value, list | tuple) and value and isinstance(value[0], Value):
        return tuple(dense(name, level, ("int32", "int64"), "n")[0] for level in value), len(value)
    if type(value) is Ragged:
        value = value.layout
    elif not isinstance(value, Layout):
        given = value if isinstance(value, list | tuple) and value else [value]
        device = device_of(given[0])
        value = Layout.checked(value, None, name, device if device and is_tracing() else None)
        on_gpu = is_gpu(device) and set(map(device_of, given)) == {device} and given[0].ndim
        if on_gpu and type(value) is Layout:  # so that they need not go up again
            levels = tuple([level.long().clone() for level in given])
            value = TensorLayout(levels, value.narrow, value.size, value)
    return value, len(value.levels)


def require_dtype(name: str, spec: Spec, dtypes: Collection[str] | None) -> None:
    if dtypes is not None and spec.dtype is not None and spec.dtype not in dtypes:
        expected = _KINDS.get(dtypes) or " or ".join(dtypes)
        hint = " (hash_strings makes ids of strings)" if spec.dtype == "string" else ""
        raise InvalidArgumentError(f"{name} has dtype {spec.dtype}; expected {expected}{hint}")


def agree(what: str, first: T | None, second: T | None) -> T | None:
    """Unifies two things that must be equal, of which either may be unknown."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        for a, b in zip(first, second):
            if a is not None and b is not None and not holds(a == b):
                break
        else:
            return first
    elif holds(first == second):
        return first
    raise InvalidArgumentError(f"{what} differ: {short_repr(first)} and {short_repr(second)}")


def axis(spec: Spec, index: int) -> int | None:
    return None if spec.shape is None else spec.shape[index]


def axes_from(spec: Spec, index: int) -> Shape | None:
    return None if spec.shape is None else spec.shape[index:]
