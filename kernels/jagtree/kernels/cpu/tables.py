"""Reading and adding to the rows of a table, by index."""

import numpy as np

from jagtree.core.arrays import Indices, NDArray
from jagtree.kernels.budget import Budget
from jagtree.kernels.cpu.copy import NANOSECONDS_PER_BYTE, NANOSECONDS_PER_ROW
from jagtree.kernels.jit import kernel, memory, parallel_for, read_only


def gather_rows(out: NDArray, table: NDArray, indices: Indices, budget: Budget) -> None:
    row = out.nbytes // len(out)
    cost = out.nbytes * NANOSECONDS_PER_BYTE + len(out) * NANOSECONDS_PER_ROW
    addresses = memory.addresses_of(out, table)
    parallel_for(
        _gather_rows, len(out), cost, *addresses, len(table), row, read_only(indices), budget=budget
    )


@kernel
def _gather_rows(
    start: int, stop: int, out: int, table: int, entries: int, row: int, indices: Indices
) -> None:
    i = start
    while i < stop:
        end = i + 1
        if np.uint64(indices[i]) >= entries:
            while end < stop and indices[end] < 0:
                end += 1
            memory.zero_bytes(out + i * row, (end - i) * row)
        elif row == 4:  # memcpy of a constant size compiles to one move
            memory.copy_bytes(out + i * 4, table + indices[i] * 4, 4)
        elif row == 8:
            memory.copy_bytes(out + i * 8, table + indices[i] * 8, 8)
        else:
            memory.copy_bytes(out + i * row, table + indices[i] * row, row)
        i = end


def scatter_add_rows(out: NDArray, rows: NDArray, indices: Indices) -> None:
    cost = (out.nbytes + rows.nbytes) * NANOSECONDS_PER_BYTE
    parallel_for(_scatter_add_rows, len(out), cost, out, read_only(rows), read_only(indices))


@kernel
def _scatter_add_rows(start: int, stop: int, out: NDArray, rows: NDArray, indices: Indices) -> None:
    # Each thread owns a range of the output, so sums need no atomics and never change order.
    memory.zero_bytes(out[start:stop].ctypes.data, (stop - start) * out.strides[0])
    for i in range(len(indices)):
        if start <= indices[i] < stop:
            entry = np.uint64(indices[i])
            for column in range(out.shape[1]):
                out[entry, column] += rows[i, column]
