"""Offsets and indices on a GPU are checked there. If that is skipped, no kernel strays."""

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError
from jagtree.kernels import Ragged
from tests import emulator

pytestmark = pytest.mark.emulated


def gpu(*numbers):
    return torch.tensor(numbers, device="cuda")


def rows(*offsets, **bounds):
    return Ragged(torch.arange(6, device="cuda"), gpu(*offsets), **bounds)


def topk(dropped, padded, chosen):
    return kernels.topk_index(rows(0, 6), gpu(dropped), gpu(padded), gpu([0]), gpu(chosen))


ASSERTIONS = [
    ("offsets must start at 0", lambda: rows(1, 6)),
    ("offsets must start at 0", lambda: rows(0, 4, 3, 6)),
    ("offsets must start at 0", lambda: rows(0, 5)),
    ("offsets must start at 0", lambda: rows(0, 2**63 - 1, -2, 6)),
    ("offsets must start at 0", lambda: Ragged(gpu(7), [gpu(0, 2), gpu(0, 1)])),
    ("offsets must start at 0", lambda: Ragged.from_lengths(gpu(7), gpu(2, -1))),
    ("within min_len and max_len", lambda: rows(0, 4, 6, max_len=3)),
    ("within min_len and max_len", lambda: rows(0, 4, 6, min_len=3)),
    ("unpad: a row is longer", lambda: kernels.unpad(gpu([1] * 3, [1] * 3), rows(0, 4, 6))),
    ("shorter than the prefix", lambda: kernels.concat(rows(0, 4, 6), rows(0, 6, 6), 1)),
    ("split: the halves", lambda: kernels.split(rows(0, 5, 6), left=2)),
    ("split: the halves", lambda: kernels.split(rows(0, 5, 6), right=2)),
    ("split: the halves", lambda: kernels.split(rows(0, 5, 6), left=1, prefix=1)),
    ("split: the halves", lambda: kernels.split(rows(0, 5, 6), right=1, prefix=2)),
    ("split: the halves", lambda: kernels.split(rows(0, 4, 6), left=1, right=2)),
    ("tile: an index is outside", lambda: kernels.tile(rows(0, 6), gpu(*range(5)), 1)),
    ("tile: an index is outside", lambda: kernels.tile(Ragged(gpu(-1), gpu(0, 1)), gpu(0), 1)),
    ("rows names no row of x", lambda: kernels.cross(rows(0, 6), rows(0, 6), rows=gpu(1))),
    ("rows names no row of offsets", lambda: topk(0, 0, 1)),
    ("does not fit its row", lambda: topk(7, 0, 0)),
    ("does not fit its row", lambda: topk(0, -1, 0)),
]


@pytest.mark.parametrize(("message", "call"), ASSERTIONS)
def test_the_device_asserts(message, call):
    with pytest.raises(RuntimeError, match=f"device-side assert triggered: .*{message}"):
        call()


def test_the_host_still_raises_for_offsets_that_it_has():
    x = Ragged(torch.arange(6, device="cuda"), [0, 6, 6])
    with pytest.raises(InvalidArgumentError, match="row 1 of right has 0 items"):
        kernels.concat(x, x, 1)
    with pytest.raises(InvalidArgumentError, match=r"keep\[1\] is -1"):
        kernels.cutoff(x, gpu(1, -1))


def test_later_writes_to_the_callers_offsets_change_nothing():
    x = Ragged(gpu(1, 2, 3), offsets := gpu(0, 1, 3))
    offsets.fill_(99)
    x.offsets[0].fill_(99)
    assert kernels.to_dense(x, 2).tolist() == [[1, 0], [2, 3]]


@pytest.mark.parametrize("seed", range(12))
def test_with_no_assertions_a_kernel_touches_only_its_own_memory(seed):
    """The emulator raises at any other access. Programs may write over each other, though."""
    dice, size = np.random.default_rng(seed), 700
    wild = [-(2**63), -(2**40), -1, size + 1, 2**31, 2**61 + 5, 2**63 - 1]
    bounds = np.sort(dice.integers(size, size=41))
    bounds[dice.integers(41, size=1 + seed)] = dice.choice([*wild, 0, 9, 500], 1 + seed)
    offsets, table = gpu(*bounds.tolist()), torch.ones(9, 4, device="cuda", requires_grad=True)
    floats = torch.ones(size, 4, device="cuda", requires_grad=True)
    dense = torch.ones(40, 4, 4, device="cuda", requires_grad=True)
    with emulator.assertions_off():
        x = Ragged(floats, offsets)
        ids = Ragged(gpu(*dice.choice([*wild, 1, 2], size).tolist()), offsets)
        good = Ragged.from_lengths(floats[:40], torch.ones(40, dtype=torch.int64, device="cuda"))
        calls = [
            lambda: kernels.to_dense(x, 9, drop="left", pad="left"),
            lambda: kernels.cutoff(x, 9, "left").to_dense(),
            lambda: kernels.unpad(dense, x).values,
            lambda: kernels.concat(x, good, 1).values,
            lambda: kernels.split(x, good, prefix=1).right.values,
            lambda: kernels.bmm_add(x, dense, dense[:, 0]).values,
            lambda: kernels.tile(ids, table, 5),
            lambda: kernels.to_dense(Ragged(floats, [offsets, offsets]), [3, 3]),
            lambda: kernels.cross(ids, ids.with_values(ids.values, floats[:, 0])).weights,
            lambda: kernels.topk_index(
                x, offsets[1:], offsets[1:], offsets[:40, None], offsets[1:]
            ),
        ]
        with emulator.traffic() as traffic:
            for call in calls:
                run_allowing_overlaps(call)
    assert {"_copy_rows", "_move_halves", "_row_products", "_insert"} <= set(traffic.launches)


def run_allowing_overlaps(call):
    try:
        if torch.is_tensor(out := call()):
            out.sum().backward()
    except RuntimeError as error:
        if "two blocks store to one element" not in str(error):
            raise
