"""Pads a remote cutoff in NumPy, since a client has no Numba and a second call costs more."""

import numpy as np

from jagtree.core.arrays import Array, to_device, to_host
from jagtree.core.coerce import as_scalar
from jagtree.core.errors import TooLargeError
from jagtree.core.offsets import expand_ranges
from jagtree.core.ops import ToDense
from jagtree.core.ragged import Features


def pad_kept(op: ToDense) -> Array:
    """`to_dense` of kept rows, which are never longer than their widths."""
    if isinstance(op.x, Features):
        pads = op.pad if isinstance(op.pad, dict) else dict.fromkeys(op.x.names, op.pad)
        return {k: pad_kept(ToDense(op.x[k], fill=op.fill, pad=pad)) for k, pad in pads.items()}
    x, values, layout = op.x, to_host(op.x.values), op.x.layout.host
    widths = [x.max_len, *(layout.longest()[1:] if x.levels > 1 else ())]
    shape = (x.rows, *widths, *values.shape[1:])
    try:
        out = np.empty(shape, values.dtype)
    except (MemoryError, ValueError):
        raise TooLargeError(f"the result would have the shape {shape}, beyond memory") from None
    slots, pad_left = np.arange(x.rows), np.broadcast_to(to_host(op.pad_left), x.rows)
    for level, width in enumerate(widths):
        lengths = layout.lengths(level)
        slots = expand_ranges(slots * width + pad_left * (width - lengths), lengths)
        pad_left = pad_left.repeat(lengths)
    if out.size:
        out[...] = as_scalar("fill", op.fill, x.dtype)
        out.reshape(-1, *values.shape[1:])[slots] = values
    return to_device(out, x.device)
