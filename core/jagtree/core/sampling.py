"""A sample call's arguments, the columns that follow from them, and its result."""

import hashlib
import secrets
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from jagtree.core.arrays import Array, Host, Indices, device_of, is_tensor, offsets_of, to_device
from jagtree.core.coerce import as_choice, as_dtype, as_indices, as_int, as_values
from jagtree.core.errors import InvalidArgumentError, brief
from jagtree.core.strings import Strings

UINT64_MAX = 2**64 - 1
MAX_STEP_PARTS = 8


def as_items(items: Any, name: str = "items") -> Indices | Strings:
    """Item ids of shape `[n]` or `[n, 1]`, flat and on the host."""
    values = as_values(name, items)
    if isinstance(values, Strings):
        return values
    if not values.shape or tuple(values.shape[1:]) not in ((), (1,)):
        raise InvalidArgumentError(
            f"{name} has shape {tuple(values.shape)}; expected [n] or [n, 1]"
        )
    return as_indices(name, values).reshape(-1)


def as_seed(seed: Any) -> int:
    """Any 64-bit integer, signed or not. None takes fresh entropy."""
    if seed is None:
        return secrets.randbits(64)
    return as_int("seed", seed, -(2**63), UINT64_MAX) & UINT64_MAX


def as_step(step: Any) -> tuple[int, ...]:
    parts = step if isinstance(step, tuple | list) else (step,)
    if not 1 <= len(parts) <= MAX_STEP_PARTS:
        raise InvalidArgumentError(f"step has {len(parts)} parts; expected 1 to {MAX_STEP_PARTS}")
    return tuple([as_int("step", part, 0, UINT64_MAX) for part in parts])


@dataclass(frozen=True)
class Draw:
    """Everything but the row and the layer that a draw is keyed on."""

    seed: int
    rank: int
    step: tuple[int, ...]
    stream: int = 0
    """0 for a step that the caller named; else it tells apart the counters that number steps."""

    @property
    def key(self) -> int:
        numbers = (self.seed, self.rank, self.stream, *self.step)
        digest = hashlib.blake2b(struct.pack(f"<{len(numbers)}Q", *numbers), digest_size=8)
        return int.from_bytes(digest.digest(), "little", signed=True)


@dataclass(frozen=True, eq=False)
class Columns:
    """A sample's columns: for each of `layers`, the positive if asked for, then its negatives."""

    layers: tuple[int, ...]
    negatives: tuple[int, ...]
    output_positive: bool

    @cached_property
    def bounds(self) -> Indices:
        """[layers + 1] Where each layer's block of columns starts."""
        return offsets_of(np.array(self.negatives, np.int64) + self.output_positive)

    @cached_property
    def width(self) -> int:
        return int(self.bounds[-1])

    def column_layers(self) -> Indices:
        return np.repeat(np.array(self.layers, np.int64), np.diff(self.bounds))


def columns_for(
    layer_sizes: tuple[int, ...], negatives: Any, output_positive: bool = True, layers: Any = None
) -> Columns:
    """Checks `negatives` and `layers` against a tree's layer sizes."""
    if not isinstance(output_positive, bool | np.bool_):
        raise InvalidArgumentError(f"output_positive is {brief(output_positive)}; expected a bool")
    chosen = None if layers is None else _numbers("layers", layers)
    return _columns(layer_sizes, _numbers("negatives", negatives), bool(output_positive), chosen)


def _numbers(name: str, given: Any) -> int | tuple[int, ...]:
    if type(given) is int:
        return given
    if type(given) in (list, tuple) and set(map(type, given)) == {int}:
        return tuple(given)
    numbers = as_indices(name, given)
    if numbers.ndim > 1:
        raise InvalidArgumentError(f"{name} has shape {numbers.shape}; expected a flat list")
    return tuple(numbers.tolist()) if numbers.ndim else int(numbers)


@lru_cache(maxsize=256)
def _columns(
    sizes: tuple[int, ...],
    negatives: int | tuple[int, ...],
    output_positive: bool,
    layers: int | tuple[int, ...] | None,
) -> Columns:
    if isinstance(negatives, int):
        negatives = tuple(min(as_int("negatives", negatives), size - 1) for size in sizes)
    if len(negatives) != len(sizes):
        has_root = len(negatives) == len(sizes) + 1
        hint = " (lists for XDL and TorchEasyRec start with a 0 for the root: drop it)"
        raise InvalidArgumentError(
            f"negatives has {len(negatives)} counts; expected {len(sizes)}, one per layer"
            f"{hint if has_root else ''}. The layer sizes are {list(sizes)}"
        )
    for layer, (count, size) in enumerate(zip(negatives, sizes)):
        if not 0 <= count < size:
            raise InvalidArgumentError(
                f"negatives[{layer}] is {count}; expected 0 to {size - 1}, the layer without the "
                f"positive. The layer sizes are {list(sizes)}"
            )
    if layers is None:
        return Columns(tuple(range(len(sizes))), negatives, output_positive)
    layers = (layers,) if isinstance(layers, int) else layers
    chosen = sorted({as_int("a layer in layers", layer, 0, len(sizes) - 1) for layer in layers})
    if len(chosen) != len(layers) or not chosen:
        raise InvalidArgumentError(f"layers is {brief(list(layers))}; expected distinct layers")
    return Columns(tuple(chosen), tuple(negatives[layer] for layer in chosen), output_positive)


@dataclass(frozen=True)
class Sample:
    """One sample call, checked as far as it can be without the tree's nodes."""

    items: Indices | Strings
    columns: Columns
    draw: Draw
    dtype: str = "int64"
    unknown: str = "error"
    first_row: int = 0

    def __post_init__(self) -> None:
        dtype = self.dtype if self.dtype in ("int32", "int64") else as_dtype("dtype", self.dtype)
        self.__dict__["dtype"] = as_choice("dtype", dtype, "int32", "int64")
        self.__dict__["first_row"] = as_int("first_row", self.first_row, 0, 2**54)
        as_choice("unknown", self.unknown, "error", "mask")


@dataclass(frozen=True)
class SampleBatch:
    """`nodes`, `labels` and `mask` are `[items, width]`, top layer first."""

    nodes: Array
    labels: Array
    """1 for a positive, else 0."""
    mask: Array
    """bool. False below a shallow leaf, where nodes and labels are 0."""
    columns: Columns

    @classmethod
    def of(cls, nodes: Array, columns: Columns, depths: Host | None) -> "SampleBatch":
        """Works out labels and mask. `depths` counts each row's layers; None means all of them."""
        device = device_of(nodes)
        label_row = np.zeros(columns.width, np.int32 if nodes.itemsize == 4 else np.int64)
        if columns.output_positive:
            label_row[columns.bounds[:-1]] = 1
        on_gpu = device is not None and device.type != "cpu"
        place = partial(to_device, device=device if on_gpu else None)
        if depths is not None:
            mask = place(depths[:, None]) > place(columns.column_layers().astype(depths.dtype))
            labels = mask * place(label_row)
        elif on_gpu:
            labels = place(label_row).repeat(len(nodes), 1)
            mask = place(np.ones(columns.width, bool)).repeat(len(nodes), 1)
        else:
            labels, mask = label_row[None].repeat(len(nodes), 0), np.ones(nodes.shape, bool)
        return cls(nodes, to_device(labels, device), to_device(mask, device), columns)

    @property
    def layers(self) -> Sequence[int]:
        return self.columns.layers

    @property
    def column_layers(self) -> Array:
        """[width] The layer of each column."""
        return to_device(self.columns.column_layers(), device_of(self.nodes))

    def layer(self, layer: int) -> "SampleBatch":
        """One layer's columns, as views. -1 is the last layer that was sampled."""
        layers = self.columns.layers
        if layer not in layers and not -len(layers) <= layer < 0:
            raise InvalidArgumentError(f"layer is {layer}; this batch has layers {list(layers)}")
        at = layer % len(layers) if layer < 0 else layers.index(layer)
        block = slice(*self.columns.bounds[at : at + 2].tolist())
        columns = Columns(
            (layers[at],), (self.columns.negatives[at],), self.columns.output_positive
        )
        return replace(self._map(lambda array: array[:, block]), columns=columns)

    def to(self, device: Any) -> "SampleBatch":
        """As torch tensors on `device`."""
        return self._map(lambda array: to_device(array, device))

    def pin_memory(self) -> "SampleBatch":
        """For `DataLoader(pin_memory=True)`."""
        return self._map(lambda array: array.pin_memory() if is_tensor(array) else array)

    def _map(self, function: Callable[[Array], Array]) -> "SampleBatch":
        arrays = {name: each for name, each in vars(self).items() if hasattr(each, "shape")}
        return replace(self, **{name: function(array) for name, array in arrays.items()})
