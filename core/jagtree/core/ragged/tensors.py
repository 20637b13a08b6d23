"""Values and offsets, to and from torch's nested tensors and torchrec's KeyedJaggedTensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jagtree.core.arrays import Array, Indices, require_within, to_device, to_host
from jagtree.core.coerce import as_indices
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.offsets import expand_ranges, offsets_of
from jagtree.core.ragged.layout import Layout
from jagtree.core.tracing import read_sizes


def read_nested(tensor: Array) -> tuple[Tensor, Array]:
    """The values and the offsets."""
    if getattr(tensor, "layout", None) is not torch.jagged:
        raise InvalidArgumentError(
            f"tensor is {short_repr(tensor)}; expected a nested tensor with layout=torch.jagged"
        )
    if isinstance(tensor.shape[1], int):
        raise InvalidArgumentError(
            f"tensor has shape {tuple(tensor.shape)}; expected axis 1 to be the ragged one"
        )
    values, offsets = tensor.values(), tensor.offsets()
    if tensor.lengths() is None:
        first, last = read_sizes(torch.cat([offsets[:1], offsets[-1:]]))
        return values[first:last], offsets - first if first else offsets
    offsets, lengths = to_host(offsets), to_host(tensor.lengths())  # there are holes between rows
    items = expand_ranges(offsets[: len(lengths)].astype(np.int64), lengths)
    return values[to_device(items, values.device)], offsets_of(lengths).astype(offsets.dtype)


def make_nested(values: Tensor, layout: Layout) -> Tensor:
    if layout.nested is None or layout.nested.device != values.device:
        layout.nested = _unchanged_origin(layout, values.device)
    if layout.nested is None:
        own = layout.to(values.device)
        layout.nested = to_device(own.public(own.levels[0]), values.device)
    shortest = longest = None
    if layout.is_on_host:  # given these, torch need not wait for the device to find them
        lengths = layout.host.lengths()
        shortest, longest = (int(lengths.min()), int(lengths.max())) if len(lengths) else (0, 0)
    return torch.nested.nested_tensor_from_jagged(
        values, layout.nested, min_seqlen=shortest, max_seqlen=longest
    )


def _unchanged_origin(layout: Layout, device: torch.device) -> Tensor | None:
    """The caller's own offsets, so that all nested tensors on them can be combined."""
    if layout.origin is None or (offsets := layout.origin[0]).device != device:
        return None
    if layout.is_on_host:
        return offsets if np.array_equal(to_host(offsets), layout.host.levels[0]) else None
    return None if offsets.is_inference() or offsets._version != layout.origin[1] else offsets


def read_kjt(kjt: Any) -> tuple[list[str], Tensor, Array, Tensor | None, list[int] | None]:
    """The arguments of `RaggedBatch`. Deduplicated rows are repeated: row `i` is example `i`."""
    if not hasattr(kjt, "stride_per_key"):
        raise InvalidArgumentError(f"features is {short_repr(kjt)}; expected a KeyedJaggedTensor")
    names, values, weights = kjt.keys(), kjt.values(), kjt.weights_or_none()
    if (inverse := kjt.inverse_indices_or_none()) is None:
        return names, values, kjt.offsets(), weights, kjt.stride_per_key()
    layout = Layout.checked(kjt.offsets(), len(values))
    rows = _example_rows(names, kjt.stride_per_key(), *inverse)
    lengths = layout.lengths()[rows]
    items = to_device(expand_ranges(layout.levels[0][rows], lengths), values.device)
    expanded = Layout((offsets_of(lengths),), layout.narrow)
    return names, values[items], expanded, None if weights is None else weights[items], None


def _example_rows(names: list[str], counts: list[int], keys: list[str], inverse: Tensor) -> Indices:
    by_key, rows = dict(zip(keys, as_indices("inverse_indices", inverse))), []
    for name, first, count in zip(names, offsets_of(counts), counts):
        # torchrec names a feature that several tables share "feature@table".
        if (own := by_key.get(name, by_key.get(name.partition("@")[0]))) is None:
            raise InvalidArgumentError(f"inverse_indices has no row for the key {short_repr(name)}")
        require_within(f"inverse_indices[{short_repr(name)}]", own, 0, count - 1)
        rows.append(first + own)
    return np.concatenate(rows)


def make_kjt(names: Sequence[str], rows: list[int], starts: Indices, **tensors: Array) -> object:
    """`rows` counts each feature's rows, and `starts` bounds each one's values."""
    from torchrec import KeyedJaggedTensor

    is_even = len(set(rows)) == 1
    return KeyedJaggedTensor(
        keys=list(names),
        stride=rows[0] if is_even else None,
        stride_per_key_per_rank=None if is_even else [[count] for count in rows],
        length_per_key=np.diff(starts).tolist(),
        offset_per_key=starts.tolist(),
        **tensors,
    )
