"""A sample call's arguments, the columns that follow from them, and its result."""

import hashlib
import os
import random
import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from operator import countOf
from typing import Any, NamedTuple

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import Array, Device, Indices, NDArray, device_of, to_device
from jagtree.core.coerce import as_choice, as_dtype, as_indices, as_int, as_real, as_values
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.offsets import offsets_of
from jagtree.core.strings import Strings
from jagtree.core.tdm.ranks import own_rank
from jagtree.core.tdm.records import Record

UINT64_MAX = 2**64 - 1
MAX_STEP_PARTS = 8
MAX_ALPHA = 16
DISTRIBUTIONS = ("uniform", "weight", "siblings")

_EMPTY_DIGEST = hashlib.blake2b(digest_size=8)
_PACK_NUMBERS = [struct.Struct(f"<{3 + parts}Q").pack for parts in range(MAX_STEP_PARTS + 1)]
_UNPACK_KEY = struct.Struct("<q").unpack

_entropy = random.Random()  # seeded once from os.urandom, which is too slow for every call
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_entropy.seed)


def as_items(items: object, name: str = "items", on_device: bool = False) -> Indices | Strings:
    """Item ids of shape `[n]` or `[n, 1]`, flat. `on_device` leaves integer tensors as they are."""
    if isinstance(values := as_values(name, items), Strings):
        return values
    ids: Indices = values if on_device else as_indices(name, values)
    if ids.ndim != 1 and ids.shape[1:] != (1,):
        raise InvalidArgumentError(f"{name} has shape {tuple(ids.shape)}; expected [n] or [n, 1]")
    return ids if ids.ndim == 1 else ids[:, 0]


def require_kind(name: str, items: Indices | Strings, string_items: bool) -> None:
    """Refuses integers for a tree of strings, and the reverse."""
    if len(items) and isinstance(items, Strings) != string_items:
        given, known = ("integers", "strings") if string_items else ("strings", "integers")
        raise InvalidArgumentError(f"{name} holds {given}; this tree's item ids are {known}")


def as_node_dtype(dtype: object) -> str:
    return as_choice("dtype", as_dtype("dtype", dtype), ("int32", "int64"))


def as_seed(seed: object) -> int:
    """Any 64-bit integer, signed or not. None takes fresh entropy."""
    if seed is None:
        return _entropy.getrandbits(64)
    return as_int("seed", seed, -(2**63), UINT64_MAX) & UINT64_MAX


def as_rank(rank: object) -> int:
    """None takes this process's own."""
    return own_rank() if rank is None else as_int("rank", rank, 0, UINT64_MAX)


def as_step(step: object) -> tuple[int, ...]:
    if not isinstance(step, (tuple, list)):
        return (as_int("step", step, 0, UINT64_MAX),)
    if not 1 <= len(step) <= MAX_STEP_PARTS:
        raise InvalidArgumentError(f"step has {len(step)} parts; expected 1 to {MAX_STEP_PARTS}")
    return tuple([as_int("step", part, 0, UINT64_MAX) for part in step])


def fingerprint(items: Indices | Strings) -> int:
    """A CRC of the items. In a default step, it keeps batches independent if a count restarts."""
    if isinstance(items, Strings):
        return zlib.crc32(items.data.data, zlib.crc32(items.offsets.data))
    return zlib.crc32(items.data)


class Draw(NamedTuple):
    """The key of a call's random numbers. The kernels add the row and the layer."""

    seed: int
    rank: int
    step: tuple[int, ...]
    stream: int = 0
    """0 for a step that the caller gave. Else it identifies the process that counted the step."""

    @property
    def key(self) -> int:
        seed, rank, step, stream = self
        digest = _EMPTY_DIGEST.copy()
        digest.update(_PACK_NUMBERS[len(step)](seed, rank, stream, *step))
        return _UNPACK_KEY(digest.digest())[0]  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class SampleColumns:
    """A sample's columns: for each of `layers`, the positive if asked for, then its negatives."""

    layers: tuple[int, ...]
    negatives: tuple[int, ...]
    output_positive: bool

    @cached_property
    def bounds(self) -> Indices:
        """[layers + 1] Where each layer's block of columns starts."""
        return offsets_of(np.array(self.negatives, np.int64) + self.output_positive)  # type: ignore[no-any-return]

    @cached_property
    def width(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def blocks(self) -> Indices:
        """[layers, 3] Each layer's number, the column of its first negative, and their count."""
        firsts = self.bounds[:-1] + self.output_positive
        return np.column_stack([self.layers, firsts, self.negatives])

    @cached_property
    def label_rows(self) -> dict[str, NDArray]:
        row = np.zeros((1, self.width), np.int32)
        if self.output_positive:
            row[0, self.bounds[:-1]] = 1
        return {"int32": row, "int64": row.astype(np.int64)}

    def column_layers(self) -> Indices:
        return np.repeat(np.array(self.layers, np.int64), np.diff(self.bounds))

    def mask(self, rows: int, depths: NDArray | None, fills: NDArray | None = None) -> NDArray:
        """[rows, width] Which slots hold a node.

        `depths` counts each row's layers, and `fills`, [rows, layers], the negatives in each
        block. None means all of them.
        """
        mask = np.ones((rows, self.width), bool)
        if depths is not None:
            np.greater(depths[:, None], self.column_layers().astype(depths.dtype), out=mask)
        if fills is not None:
            widths = np.diff(self.bounds)
            slots = np.arange(self.width) - np.repeat(self.bounds[:-1], widths)
            mask &= fills.repeat(widths, axis=1) > (slots - self.output_positive).astype(np.int32)
        return mask


def columns_for(
    layer_sizes: tuple[int, ...],
    negatives: object,
    output_positive: bool = True,
    layers: object = None,
) -> SampleColumns:
    """Checks `negatives` and `layers` against a tree's layer sizes."""
    if not isinstance(output_positive, (bool, np.bool_)):
        raise InvalidArgumentError(
            f"output_positive is {short_repr(output_positive)}; expected a bool"
        )
    chosen = None if layers is None else _numbers("layers", layers)
    return columns_of(layer_sizes, _numbers("negatives", negatives), bool(output_positive), chosen)


def _numbers(name: str, given: object) -> int | tuple[int, ...]:
    if type(given) is int:
        return given
    if isinstance(given, (list, tuple)) and countOf(map(type, given), int) == len(given):
        return tuple(given)
    numbers = as_indices(name, given)
    if numbers.ndim > 1:
        raise InvalidArgumentError(f"{name} has shape {numbers.shape}; expected a flat list")
    return tuple(numbers.tolist()) if numbers.ndim else int(numbers)


@lru_cache(maxsize=256)
def columns_of(
    sizes: tuple[int, ...],
    negatives: int | tuple[int, ...],
    output_positive: bool,
    layers: int | tuple[int, ...] | None,
) -> SampleColumns:
    """As `columns_for`, for arguments that are known to be of these types."""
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
        return SampleColumns(tuple(range(len(sizes))), negatives, output_positive)
    layers = (layers,) if isinstance(layers, int) else layers
    chosen = sorted({as_int("a layer in layers", layer, 0, len(sizes) - 1) for layer in layers})
    if len(chosen) != len(layers) or not chosen:
        raise InvalidArgumentError(
            f"layers is {short_repr(list(layers))}; expected distinct layers"
        )
    return SampleColumns(tuple(chosen), tuple(negatives[at] for at in chosen), output_positive)


@dataclass(slots=True)
class Sample:
    """One sample call, checked as far as it can be without the tree's nodes."""

    items: Indices | Strings
    """Or a tensor of integers, if its GPU is to look them up."""
    columns: SampleColumns
    draw: Draw
    dtype: Any = "int64"
    unknown: str = "error"
    first_row: int = 0
    distribution: str = "uniform"
    alpha: float = 1.0

    def __post_init__(self) -> None:
        self.dtype = as_node_dtype(self.dtype)
        self.first_row = as_int("first_row", self.first_row, 0, 2**54)
        as_choice("unknown", self.unknown, ("error", "mask"))
        if as_choice("distribution", self.distribution, DISTRIBUTIONS) == "weight":
            self.alpha = as_real("alpha", self.alpha, -MAX_ALPHA, MAX_ALPHA)
        elif type(self.alpha) not in (int, float) or self.alpha != 1:
            raise InvalidArgumentError(
                f'alpha is {short_repr(self.alpha)}, but only distribution="weight" takes one'
            )

    def kernel_arguments(self) -> tuple[bool, int, int]:
        """The `positive`, `key` and `first_row` that every sampling kernel ends with."""
        return self.columns.output_positive, self.draw.key, self.first_row

    def labels_and_mask(
        self, device: Device, depths: NDArray | None, fills: NDArray | None
    ) -> tuple[Array, Array]:
        """Both [rows, width], on `device`. See `SampleColumns.mask`."""
        rows, label_row = len(self.items), (columns := self.columns).label_rows[self.dtype]
        on_gpu = device is not None and device.type != "cpu"
        send: Callable[[NDArray], Array] = np.asarray
        if on_gpu:  # without waiting for the work that is queued there
            send = partial(to_device, device=device, non_blocking=True)
        if fills is not None:
            mask = send(columns.mask(rows, depths, fills))
        elif depths is not None:
            mask = send(depths[:, None]) > send(columns.column_layers().astype(depths.dtype))
        elif on_gpu:
            return send(label_row).repeat(rows, 1), send(columns.mask(1, None)).repeat(rows, 1)
        else:
            mask = buffers.filled((rows, columns.width), np.True_)
            return to_device(buffers.filled(mask.shape, label_row), device), to_device(mask, device)
        return to_device(mask * send(label_row), device), to_device(mask, device)


@dataclass(frozen=True)
class SampleBatch(Record):
    """The result of `sample`. Each array is `[items, width]`, top layer first."""

    nodes: Array
    """For each layer: the item's ancestor there, unless it is left out, then the negatives."""
    labels: Array
    """1 for a positive, else 0."""
    mask: Array
    """bool. False below a shallow leaf and where negatives ran out. There all else is 0."""
    columns: SampleColumns
    log_q: Array | None = None
    """With `distribution="weight"`: the log of each node's chance of being drawn, as float32."""

    @property
    def layers(self) -> Sequence[int]:
        """The layers that were sampled, ascending."""
        return self.columns.layers

    @property
    def column_layers(self) -> Array:
        """[width] The layer of each column."""
        return to_device(self.columns.column_layers(), device_of(self.nodes))

    def layer(self, layer: int) -> "SampleBatch":
        """One layer's columns, as views. -1 is the last layer that was sampled."""
        layers, negatives = self.columns.layers, self.columns.negatives
        if layer not in layers and not -len(layers) <= layer < 0:
            raise InvalidArgumentError(f"layer is {layer}; this batch has layers {list(layers)}")
        at = layer % len(layers) if layer < 0 else layers.index(layer)
        block = slice(*self.columns.bounds[at : at + 2].tolist())
        columns = replace(self.columns, layers=(layers[at],), negatives=(negatives[at],))
        return replace(self.map_arrays(lambda array: array[:, block]), columns=columns)
