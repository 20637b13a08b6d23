"""Calls whose cost on the host is timed, and the one bare Triton launch that they are held to."""

from functools import partial

import torch
import triton
import triton.language as tl

from benchmarks.gpu.inputs import dice, heavy_tailed, sized
from jagtree import kernels
from jagtree.core.offsets import offsets_of
from jagtree.kernels import Ragged, RaggedBatch

ROWS, LONGEST, WIDTH = sized((128, 1024, 256), (2, 32, 8))


@triton.jit
def _concat(out, left, right, lefts, rights, width, WIDTH: tl.constexpr):
    item, row, column = tl.program_id(0), tl.program_id(1), tl.arange(0, WIDTH)
    left_start, right_start = tl.load(lefts + row), tl.load(rights + row)
    count = tl.load(lefts + row + 1) - left_start
    if item < count + tl.load(rights + row + 1) - right_start:
        source = tl.where(
            item < count, left + left_start * width, right + (right_start - count) * width
        )
        target = out + (left_start + right_start + item) * width
        tl.store(target + column, tl.load(source + item * width + column))


def _rows(device, lengths, dtype, *item):
    offsets = torch.from_numpy(offsets_of(lengths)).to(device)
    return Ragged(
        torch.zeros(lengths.sum(), *item, dtype=dtype, device=device), offsets, max_len=LONGEST
    )


def never_waiting(device):
    """The bare launch, and each op that never waits."""
    lengths, few = heavy_tailed(ROWS, LONGEST), dice.integers(1, 20, ROWS)
    left, right = (_rows(device, each, torch.bfloat16, WIDTH) for each in (lengths, few))
    ids, [lefts], [rights] = _rows(device, lengths, torch.int64), left.offsets, right.offsets
    joined, dense = kernels.concat(left, right), kernels.to_dense(left, LONGEST)
    matrices, values, others = dense[:, :WIDTH].contiguous(), left.values, right.values

    def bare():
        out = torch.empty((len(values) + len(others), WIDTH), dtype=values.dtype, device=device)
        _concat[LONGEST + 40, ROWS](out, values, others, lefts, rights, WIDTH, WIDTH=WIDTH)

    return bare, {
        "Ragged": partial(Ragged, values, lefts),
        "to_dense": partial(kernels.to_dense, left, LONGEST),
        "unpad": partial(kernels.unpad, dense, left),
        "concat": partial(kernels.concat, left, right),
        "split": partial(kernels.split, joined, left),
        "bmm_add": partial(kernels.bmm_add, left, matrices),
        "tile": partial(kernels.tile, ids, others, LONGEST),
        "cutoff": partial(kernels.cutoff, left, LONGEST // 2),
    }


def packed_cutoff(device, rows):
    x = _rows(device, dice.poisson(sized(60, 2), 100 * rows), torch.int64)
    batch = RaggedBatch([str(name) for name in range(100)], x.values, x.layout)
    return partial(kernels.cutoff, batch, 50)
