"""Ragged to and from torch's nested tensors, and RaggedBatch to and from torchrec's KJT."""

from typing import Any

import numpy as np
import torch

from jagtree.core.arrays import NUMBERS, Array, require_within, to_device, to_host
from jagtree.core.coerce import as_indices
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.offsets import expand_ranges, offsets_of
from jagtree.core.ops import specs
from jagtree.core.ragged.batch import RaggedBatch
from jagtree.core.ragged.layout import Layout
from jagtree.core.ragged.ragged import Ragged


def from_nested(tensor: Any) -> Ragged:
    if getattr(tensor, "layout", None) is not torch.jagged:
        raise InvalidArgumentError(
            f"tensor is {short_repr(tensor)}; expected a nested tensor with layout=torch.jagged"
        )
    if isinstance(tensor.shape[1], int):
        raise InvalidArgumentError(
            f"tensor has shape {tuple(tensor.shape)}; expected axis 1 to be the ragged one"
        )
    values, offsets = tensor.values(), to_host(tensor.offsets())
    if tensor.lengths() is None:
        return Ragged(values[offsets[0] : offsets[-1]], offsets - offsets[0])
    lengths = to_host(tensor.lengths())  # there are holes between the rows
    items = to_device(
        expand_ranges(offsets[: len(lengths)].astype(np.int64), lengths), values.device
    )
    return Ragged(values[items], offsets_of(lengths).astype(offsets.dtype))


def to_nested(x: Ragged) -> Array:
    x = _as_tensors("x", x)
    lengths = x.layout.lengths()
    shortest, longest = (int(lengths.min()), int(lengths.max())) if x.rows else (0, 0)
    # Told these, torch need not wait for the device to find them.
    return torch.nested.nested_tensor_from_jagged(
        x.values, x.nested_offsets(), min_seqlen=shortest, max_seqlen=longest
    )


def from_kjt(features: Any) -> RaggedBatch:
    if not hasattr(features, "stride_per_key"):
        raise InvalidArgumentError(
            f"features is {short_repr(features)}; expected a KeyedJaggedTensor"
        )
    values, weights = features.values(), features.weights_or_none()
    batch = RaggedBatch(
        features.keys(), values, features.offsets(), weights, features.stride_per_key()
    )
    inverse = features.inverse_indices_or_none()
    return batch if inverse is None else _with_duplicates(batch, *inverse)


def _with_duplicates(batch: RaggedBatch, keys: list[str], inverse_indices: Any) -> RaggedBatch:
    """Undoes torchrec's deduplication, so that row `i` of every feature is example `i`."""
    indices = as_indices("inverse_indices", inverse_indices)
    by_key, rows = dict(zip(keys, indices)), []
    for name, first, count in zip(batch.names, batch.row_starts, batch.rows):
        # torchrec names a feature that several tables share "feature@table".
        if (own := by_key.get(name, by_key.get(name.partition("@")[0]))) is None:
            raise InvalidArgumentError(f"inverse_indices has no row for the key {short_repr(name)}")
        require_within(f"inverse_indices[{short_repr(name)}]", own, 0, count - 1)
        rows.append(first + own)
    x, picked = batch.packed, np.concatenate(rows)
    lengths = x.layout.lengths()[picked]
    items = to_device(expand_ranges(x.layout.levels[0][picked], lengths), x.device)
    layout = Layout((offsets_of(lengths),), x.layout.narrow)
    weights = None if x.weights is None else x.weights[items]
    return RaggedBatch(batch.names, x.values[items], layout, weights)


def to_kjt(batch: RaggedBatch) -> Any:
    from torchrec import KeyedJaggedTensor

    x, rows = _as_tensors("the batch", batch.packed), batch.rows.tolist()
    starts = x.layout.levels[0][batch.row_starts]
    is_even = len(set(rows)) == 1
    return KeyedJaggedTensor(
        keys=list(batch.names),
        values=x.values,
        weights=x.weights,
        lengths=x.lengths,
        offsets=x.offsets[0],
        stride=rows[0] if is_even else None,
        stride_per_key_per_rank=None if is_even else [[count] for count in rows],
        length_per_key=np.diff(starts).tolist(),
        offset_per_key=starts.tolist(),
    )


def _as_tensors(name: str, x: Ragged) -> Ragged:
    specs.ragged(name, x, NUMBERS, levels=1)
    return x if x.device and x.weights is None else x.to(x.device or "cpu")
