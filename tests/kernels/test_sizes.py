"""Sizes at which the kernels of other libraries overflow, fail to launch or go quadratic."""

import ctypes
import mmap
import tracemalloc

import numpy as np
import pytest

from jagtree import kernels
from jagtree.kernels import Ragged
from jagtree.kernels.cpu import copy, cross, ids, matmul, positions
from jagtree.kernels.jit import parallel
from tests import oracles
from tests.kernels.cases import read_only, unaligned
from tests.kernels.effort import scaled

SHAPES = {
    "no rows": [],
    "all empty": [0] * 5,
    "70,000 rows": [0, 1, 0, 2, 0] * 14_000,
    "a row of 100,000": [2, 100_000, 0, 1],
}


@pytest.fixture(params=SHAPES.values(), ids=SHAPES)
def x(request):
    offsets = np.cumsum([0, *request.param])
    return Ragged(np.arange(offsets[-1]) % 60_001 + 1, offsets)


def test_copies(backend, x):
    rows, longest = x.to_lists(), int(x.lengths.max(initial=0))
    keep = longest * 2 // 3
    kept = kernels.cutoff(x, keep, "left").kept
    assert kept.to_lists() == oracles.cutoff(rows, 1, keep, "left")[0]
    both = kernels.concat(kept, x)
    assert both.to_lists() == oracles.concat(kept.to_lists(), rows)
    assert kernels.split(both, kept).right.to_lists() == rows
    dense = kernels.to_dense(x, fill=-1, pad="left")
    assert dense.tolist() == oracles.to_dense(rows, [longest], -1, pad="left")
    assert kernels.unpad(dense, x, "left").to_lists() == rows
    assert kernels.to_sparse(x).indices.T.tolist() == [[*at] for at, _ in oracles.to_sparse(rows)]


def test_tile_and_from_dense(everywhere, x):
    rows, table = x.to_lists(), -np.arange(60_002, dtype=np.int32)
    width = int(x.lengths.max(initial=0))
    tiled = kernels.tile(x, table, width)
    assert tiled.tolist() == oracles.tile(rows, table.tolist(), width, 0)
    some = scaled(x.rows, 500)
    assert kernels.from_dense(-tiled[:some]).to_lists() == rows[:some]


@pytest.mark.parametrize("order", [1, -1], ids=["as x", "as y"])
def test_cross(backend, x, order):
    x = x[: scaled(x.rows, 2000)]
    rows, one = [[(id_, 1) for id_ in row] for row in x.to_lists()], Ragged([7, 7], [0, 2])
    sides, paired = (x, one), (rows, [[(7, 2)]] * x.rows)
    out, expected = (
        kernels.cross(*sides[::order], rows="broadcast"),
        oracles.cross(*paired[::order]),
    )
    assert out.lengths.tolist() == list(map(len, expected))
    assert list(zip(out.values.tolist(), out.weights.tolist())) == [p for r in expected for p in r]


def test_a_cross_of_empty_rows_peaks_within_three_times_its_input_and_output():
    x = Ragged([7], np.arange(1_000_001).clip(max=1))
    kernels.cross(x[:1], x[:1])  # so that compiling is not counted
    tracemalloc.start()
    try:
        kernels.cross(x, x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    given, made = 2 * x.layout.nbytes, x.layout.nbytes
    assert given + peak <= 3 * (given + made)


def test_bmm_add(backend, x):
    x = x[: scaled(x.rows, 100)]
    x = kernels.cutoff(x, scaled(100_000, 1000)).kept
    scales = np.arange(x.rows, dtype=np.float64)
    out = kernels.bmm_add(
        x.with_values(x.values[:, None] * 1.0), scales[:, None, None], scales[:, None]
    )
    assert out.to_lists() == [[[r * v + r] for v in row] for r, row in enumerate(x.to_lists())]


def test_a_long_row_broadcast_over_empty_rows_is_not_walked_for_each():
    """Were it, this would take 10**12 steps and run into the suite's timeout."""
    x = Ragged(np.arange(10**6), [0, 10**6])
    y = Ragged([1], np.append(np.zeros(10**6, np.int64), 1))
    assert kernels.cross(x, y, rows="broadcast").lengths[-2:].tolist() == [0, 10**6]


def test_one_giant_row_is_shared_between_threads(monkeypatch):
    shares, kernel = [], copy._copy_rows

    def recorded(start, stop, *arguments):
        shares.append(stop - start)
        kernel(start, stop, *arguments)

    monkeypatch.setattr(copy, "_copy_rows", recorded)
    monkeypatch.setattr(parallel._pool, "threads", 4)
    values = np.arange(4_000_000)
    kept = kernels.cutoff(Ragged(values, [0, len(values)]), len(values) - 1, "left").kept
    assert np.array_equal(kept.values, values[1:])
    assert max(shares) <= len(values) // 4


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_copies_that_bypass_the_cache(everywhere, monkeypatch, dtype):
    monkeypatch.setattr(copy, "_STREAMED_BYTES", 0)
    offsets = np.cumsum([0, 1, 700, 0, 255, 256, 257, 33, 1001])
    x = Ragged(unaligned((np.arange(offsets[-1]) % 100).astype(dtype)), offsets)
    dense = kernels.to_dense(x, 999, fill=-2, pad="left")
    assert dense.tolist() == oracles.to_dense(x.to_lists(), [999], -2, pad="left")


def test_a_short_run_at_the_end_of_memory_is_not_read_beyond():
    """Short runs are copied as whole lines. A read of the locked page would end the process."""
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    locked = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(locked, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    values = pages[mmap.PAGESIZE - 100 : mmap.PAGESIZE]
    values[:] = range(100)
    dense = kernels.to_dense(Ragged(values, np.arange(101)), 200)
    assert dense[:, 0].tolist() == list(range(100))
    assert not dense[:, 1:].any()


def test_read_only_and_unaligned_inputs_compile_nothing_new():
    def call_with(form):
        x = Ragged(form(np.arange(2)), [0, 2], form(np.ones(2, np.float32)))
        kernels.cross(x, x, buckets=5)
        kernels.bucketize(kernels.modulo(x, 2).with_values(x.values), form(np.arange(2)))
        kernels.from_dense(kernels.tile(x, form(np.arange(2)), 2))
        kernels.from_dense(form(np.ones((2, 2))))
        kernels.topk_index(x, [0], [0], form(np.zeros((1, 2), np.int64)), form(np.arange(1)))
        kernels.bmm_add(Ragged(form(np.ones((1, 2))), [0, 1]), form(np.ones((1, 2, 2))))
        found = [each for m in (copy, cross, ids, matmul, positions) for each in vars(m).values()]
        return [len(each.signatures) for each in found if hasattr(each, "signatures")]

    assert call_with(np.copy) == call_with(read_only) == call_with(unaligned)


@pytest.mark.slow
def test_more_than_2_31_output_elements(backend):
    rows, width = 2**15 + 1, 2**16
    values = (np.arange(rows) % 100 + 1).astype(np.int8)
    dense = kernels.to_dense(
        Ragged(values, np.arange(rows + 1, dtype=np.int32)), width, -1, pad="left"
    )
    assert dense.size > 2**31
    assert np.array_equal(dense[:, -1], values)
    assert dense[:, :-1].min() == dense[:, :-1].max() == -1

    # Offsets that came as int32 widen when the result outgrows them.
    both = kernels.concat(Ragged(values[:0], np.zeros(rows + 1, np.int32)), dense)
    assert (both.offsets[0].dtype, both.offsets[0][-1]) == (np.int64, dense.size)
    assert np.array_equal(kernels.cutoff(both, 1, "left").kept.values, values)
