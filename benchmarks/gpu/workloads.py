"""What is timed, beside the ways to do it in torch alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.gpu.inputs import DEEP, binary_tree, dice, heavy_tailed, numbers, ragged, sized

LAYERS = sized(22, 3)
COPY_SHARE, COMPUTED_SHARE = 0.8, 0.4
"""Targets, as shares of a device-to-device copy's bandwidth."""


class Workload(NamedTuple):
    call: Callable
    """Takes the library or a client, then the arguments."""
    arguments: tuple
    share: float | None = None
    bytes_read: int = 0
    """What counts towards the share, besides the output."""
    rivals: Callable = lambda *arguments: []
    """From the arguments on the device: torch calls that give the result's values."""


def _places(lengths, total):
    """Each item's row, and its place in that row."""
    row = torch.repeat_interleave(lengths, output_size=total)
    return row, torch.arange(total, device=row.device) - (lengths.cumsum(0) - lengths)[row]


def _to_dense(rows, longest, dtype, *item):
    def rivals(x):
        values, offsets, shape = x.values, x.offsets[0], (rows, longest, *item)
        pad = torch.ops.aten._jagged_to_padded_dense_forward
        return [
            lambda: pad(values.view(len(values), -1), [offsets], [longest]).view(shape),
            lambda: values.new_zeros(shape).index_put_(
                _places(offsets.diff(), len(values)), values
            ),
        ]

    x = ragged(heavy_tailed(rows, longest), dtype, *item)
    return Workload(
        lambda api, x: api.to_dense(x, longest), (x,), COPY_SHARE, x.values.nbytes, rivals
    )


def _unpad(rows, longest, width):
    def rivals(dense, x):
        unpad, [offsets] = torch.ops.aten._padded_dense_to_jagged_forward, x.offsets
        return [
            lambda: unpad(dense, [offsets], total),
            lambda: dense[_places(offsets.diff(), total)],
        ]

    x = ragged(heavy_tailed(rows, longest), "int8")
    arguments, total = (numbers("float32", rows, longest, width), x), x.layout.size
    read = total * width * 4
    return Workload(lambda api, *both: api.unpad(*both), arguments, COPY_SHARE, read, rivals)


def _cutoff(rows, dtype):
    def rivals(x):
        def select():
            row, place = _places(offsets.diff().clamp(max=50), kept)
            return x.values[offsets[row] + place]

        offsets = x.offsets[0]
        return [select]

    lengths = dice.poisson(60, rows)
    x, kept = ragged(lengths, dtype), int(np.minimum(lengths, 50).sum())
    read = kept * x.values.itemsize
    return Workload(lambda api, x: api.cutoff(x, 50), (x,), COPY_SHARE, read, rivals)


def _concat(rows, longest, width):
    def rivals(left, right):
        def scatter():
            out = left.values.new_empty(len(left.values) + len(right.values), width)
            for x, own, before in ((left, lefts, rights), (right, rights, lefts[1:])):
                row, place = _places(own.diff(), len(x.values))
                out.index_copy_(0, own[row] + before[row] + place, x.values)
            return out

        [lefts], [rights] = left.offsets, right.offsets
        return [scatter]

    sides = [ragged(heavy_tailed(rows, longest), "float32", width) for _ in range(2)]
    read = sum(side.values.nbytes for side in sides)
    return Workload(lambda api, *sides: api.concat(*sides), sides, COPY_SHARE, read, rivals)


def _split(rows, longest, width):
    lengths = heavy_tailed(rows, longest)
    arguments = (x := ragged(lengths, "float32", width)), ragged(lengths // 3, "int8")
    return Workload(lambda api, *both: api.split(*both), arguments, COPY_SHARE, x.values.nbytes)


def _tile(rows, longest, width):
    def rivals(x, table):
        def embed():
            indices = x.values.new_full((rows, longest), entries)
            indices.index_put_(_places(offsets.diff(), len(x.values)), x.values)
            return torch.embedding(with_zeros, indices)

        [offsets] = x.offsets
        with_zeros = torch.nn.functional.pad(table, (0, 0, 0, 1))
        return [embed]

    entries = sized(500_000, 50)
    x, table = (
        ragged(heavy_tailed(rows, longest), below=entries),
        numbers("float32", entries, width),
    )
    read = x.layout.size * width * 4
    return Workload(
        lambda api, *both: api.tile(*both, longest), (x, table), COPY_SHARE, read, rivals
    )


def _bmm_add(rows, longest, width, dtype):
    def rivals(x, dense, bias):
        def padded_product():
            return torch.baddbmm(bias[:, None], padded, dense)[places]

        places = _places(x.lengths, len(x.values))
        padded = x.values.new_zeros(rows, longest, width).index_put_(places, x.values)
        return [padded_product]

    x = ragged(heavy_tailed(rows, longest), dtype, width)
    arguments = x, numbers(dtype, rows, width, width), numbers(dtype, rows, width)
    return Workload(lambda api, *arguments: api.bmm_add(*arguments), arguments, rivals=rivals)


def _cross(rows, *means):
    sides = [ragged(dice.poisson(mean, rows), below=2**62) for mean in means]
    return Workload(lambda api, x, y: api.cross(x, y), sides, COMPUTED_SHARE)


def _sample(rows):
    items, counts = numbers("int64", rows, below=2**LAYERS), sized(DEEP, [0, 1, 2])

    def call(api, items):
        return api.sample(items, counts, dtype="int32", step=0).nodes

    return Workload(call, (items,), COMPUTED_SHARE)


def _map(op, dtype, option):
    values = numbers(dtype, sized(2**24, 50), below=2**62)
    return Workload(lambda api, x: getattr(api, op)(x, option), (values,), None, values.nbytes)


def tree():
    return binary_tree(LAYERS)


_FLOATS = sized((2048, 512, 64), (3, 9, 4))
_IDS = sized(2**17, 5)
# What a model or a service spends most on comes first, in case the run is cut short.
WORKLOADS = {
    "concat": lambda: _concat(*_FLOATS),
    "to_dense, floats": lambda: _to_dense(*_FLOATS[:2], "float32", _FLOATS[2]),
    "bmm_add, bfloat16": lambda: _bmm_add(*_FLOATS[:2], 2 * _FLOATS[2], "bfloat16"),
    "cutoff, int64": lambda: _cutoff(2 * _IDS, "int64"),
    "sample, deep": lambda: _sample(sized(65_536, 5)),
    "cross, 8 x 30": lambda: _cross(sized(65_536, 2), 8, sized(30, 3)),
    "split": lambda: _split(*_FLOATS),
    "to_dense, ids": lambda: _to_dense(_IDS, 200, "int64"),
    "cutoff, int32": lambda: _cutoff(2 * _IDS, "int32"),
    "unpad": lambda: _unpad(_FLOATS[0] // 2 + 1, *_FLOATS[1:]),
    "tile": lambda: _tile(*_FLOATS),
    "bmm_add, float32": lambda: _bmm_add(*_FLOATS, "float32"),
    "modulo": lambda: _map("modulo", "int64", 1_000_003),
    "bucketize": lambda: _map("bucketize", "float32", np.linspace(-3, 3, 100)),
}
