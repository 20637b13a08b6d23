"""to_dense and unpad, and the ops that can be composed from them, equal FBGEMM's."""

import pytest
import torch

from jagtree import kernels
from jagtree.kernels import Ragged

pytest.importorskip("fbgemm_gpu", reason="needs FBGEMM, which only the peers' environment has")
fbgemm = torch.ops.fbgemm

pytestmark = pytest.mark.parametrize("seed", range(24))


def random_ragged(seed, levels=1, shortest=0, dtype=torch.float32, item=(3,)):
    """Seeds that are equal modulo 24 give the same number of rows."""
    torch.manual_seed(seed)
    offsets, count = [], 1 + seed % 24
    for _ in range(levels):
        ends = torch.randint(shortest, 9, (count,)).cumsum(0)
        offsets.append(torch.cat([ends.new_zeros(1), ends]))
        count = int(ends[-1])
    values = (torch.randn(count, *item) * 100).to(dtype)
    return Ragged(values.requires_grad_(dtype.is_floating_point), offsets)


def pad(x, *widths, fill=0):
    return fbgemm.jagged_to_padded_dense(x.values, list(x.offsets), list(widths), fill)


def unpad(dense, lengths):
    return fbgemm.dense_to_jagged(dense, [fbgemm.asynchronous_complete_cumsum(lengths)])[0]


def columns(dense, picks):
    """`dense[row, picks[row]]` for each row."""
    return dense[torch.arange(len(dense))[:, None], picks.clamp(0, dense.shape[1] - 1)]


def require_equal(ours, theirs, *inputs, tolerance=0):
    """In value, and in the gradient of each input."""
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)
    if ours.requires_grad:
        incoming = torch.randn_like(ours)
        gradients = [torch.autograd.grad(out, inputs, incoming) for out in (ours, theirs)]
        torch.testing.assert_close(*gradients, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("item", [(), (5,)])
def test_to_dense(seed, dtype, item):
    x = random_ragged(seed, 1 + seed % 3, dtype=dtype, item=item)
    widths = torch.randint(1, 11, (x.levels,)).tolist()
    require_equal(kernels.to_dense(x, widths, fill=-2), pad(x, *widths, fill=-2), x.values)


def test_unpad(seed):
    x = random_ragged(seed, 1 + seed % 3)
    dense = torch.randn(x.rows, *[9] * x.levels, 4, requires_grad=True)
    theirs = fbgemm.dense_to_jagged(dense, list(x.offsets))[0]
    require_equal(kernels.unpad(dense, x.offsets).values, theirs, dense)


@pytest.mark.parametrize("drop", ["left", "right"])
def test_cutoff(seed, drop):
    x, keep = random_ragged(seed), 1 + seed % 7
    kept = x.lengths.clamp(max=keep)
    picks = torch.arange(keep) + (x.lengths - kept)[:, None] * (drop == "left")
    theirs = unpad(columns(pad(x, 8), picks), kept)
    require_equal(kernels.cutoff(x, keep, drop).kept.values, theirs, x.values)


def test_concat(seed):
    prefix = seed % 3
    left, right = random_ragged(seed), random_ragged(seed + 24, shortest=prefix)
    padded = pad(right, 8)
    joined = torch.cat([padded[:, :prefix], pad(left, 8), padded[:, prefix:]], 1)
    place, n = torch.arange(16), left.lengths[:, None]
    picks = torch.where(place < prefix + n, place, place + 8 - n)
    theirs = unpad(columns(joined, picks), left.lengths + right.lengths)
    require_equal(kernels.concat(left, right, prefix).values, theirs, left.values, right.values)


def test_split(seed):
    x = random_ragged(seed)
    left = (x.lengths * torch.rand(x.rows)).long()
    halves = kernels.split(x, fbgemm.asynchronous_complete_cumsum(left))
    require_equal(halves.left.values, unpad(pad(x, 8), left), x.values)
    theirs = unpad(columns(pad(x, 8), torch.arange(8) + left[:, None]), x.lengths - left)
    require_equal(halves.right.values, theirs, x.values)


def test_tile(seed):
    x = random_ragged(seed)
    ids, table = torch.randint(10, (len(x.values),)), torch.randn(10, 4, requires_grad=True)
    theirs = pad(x.with_values(table[ids]), 5)
    require_equal(kernels.tile(x.with_values(ids), table, 5), theirs, table, tolerance=1e-5)


def test_bmm_add(seed):
    x = random_ragged(seed)
    dense = torch.randn(x.rows, 3, 5, requires_grad=True)
    bias = torch.randn(x.rows, 5, requires_grad=True)
    theirs = unpad(torch.baddbmm(bias[:, None], pad(x, 8), dense), x.lengths)
    ours = kernels.bmm_add(x, dense, bias).values
    require_equal(ours, theirs, x.values, dense, bias, tolerance=1e-3)
