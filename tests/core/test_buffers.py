from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from jagtree.core import buffers

SHAPE, INT64 = (512, 100), np.dtype(np.int64)


def test_memory_that_was_let_go_is_used_again():
    address = buffers.empty(SHAPE, INT64).ctypes.data
    again = buffers.empty((510, 100), INT64)
    assert again.ctypes.data == address
    assert again.flags.writeable
    assert again.flags.aligned


@pytest.mark.parametrize(
    "keep",
    [
        lambda array: array,
        lambda array: array[3:5].T,
        lambda array: array.reshape(-1).view(np.uint64)[::2],
        lambda array: torch.from_numpy(array)[7],
        lambda array: array.data,
    ],
)
def test_memory_that_anything_still_refers_to_is_not(keep):
    kept = keep(buffers.filled(SHAPE, np.array(7)))
    others = [buffers.filled(SHAPE, np.array(0)) for _ in range(40)]
    assert (np.asarray(kept) == 7).all()
    assert len({other.ctypes.data for other in others}) == 40


def test_threads_never_share_a_block():
    def hold(number):
        array = buffers.filled(SHAPE, np.array(number))
        return all((array == number).all() for _ in range(3))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(hold, range(2000)))


def test_what_is_kept_is_bounded():
    arrays = [buffers.empty((2**23,), INT64) for _ in range(8)]
    del arrays
    assert 0 < sum(map(len, buffers._free.values())) <= buffers.kept_bytes
