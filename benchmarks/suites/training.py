"""The sequence ops at training batch sizes, from tensors to tensors, beside FBGEMM and torch.

Making a Ragged, or an index, from values and offsets is timed; `to_dense` also without that.
"""

import fbgemm_gpu  # noqa: F401 (registers its ops)
import torch

from benchmarks.inputs import random
from benchmarks.measure import compare, require_same
from jagtree import kernels
from jagtree.kernels import Ragged

fbgemm = torch.ops.fbgemm
BATCHES, LONGEST, WIDTH = (32, 128, 512), 50, 32


def rows():
    for batch in BATCHES:
        left, right = _side(batch), _side(batch)
        ahead = 2 if batch == BATCHES[-1] else 1
        yield from _to_dense_rows(batch, *left)
        yield _concat_row(batch, ahead, *left, *right)
        yield _split_row(batch, ahead, left[1], right[1])
        yield _bmm_row(batch, ahead, *left)


def _side(batch):
    offsets = torch.tensor([0, *random.integers(0, LONGEST + 1, batch).cumsum()])
    return torch.rand(int(offsets[-1]), WIDTH, requires_grad=True), offsets


def _row(op, batch, target, leaves, ours, peers):
    """Each contender gives a tuple of outputs. With `leaves`, their gradients are taken too."""
    gradients = [torch.rand_like(each) for each in ours()]

    def step(forward):
        if not leaves:
            return forward
        return lambda: (*(out := forward()), *torch.autograd.grad(out, leaves, gradients))

    ours, peers = step(ours), {name: step(peer) for name, peer in peers.items()}
    for results in zip(ours(), *[peer() for peer in peers.values()], strict=True):
        require_same(*results, tolerance=1e-5)
    work = f"{op}, {batch} x {LONGEST} x {WIDTH} floats{', with gradients' if leaves else ''}"
    return compare(work, ours, peers, at_least=target)


def _to_dense_rows(batch, leaf, offsets):
    pad, target = fbgemm.jagged_to_padded_dense, 1 if batch >= 128 else 0.67
    for values, leaves in ((leaf.detach(), ()), (leaf, (leaf,))):
        peers = {"FBGEMM": lambda v=values: (pad(v, [offsets], [LONGEST], 0),)}

        def from_tensors(values=values):
            return (kernels.to_dense(Ragged(values, offsets), LONGEST),)

        def from_ragged(x=Ragged(values, offsets)):  # noqa: B008
            return (kernels.to_dense(x, LONGEST),)

        yield _row("to_dense", batch, target, leaves, from_ragged, peers)
        yield _row("Ragged and to_dense", batch, target, leaves, from_tensors, peers)


def _places(lefts, rights, left_size, right_size):
    """Where each side's items go in the joined rows."""
    return [
        torch.arange(size) + before.repeat_interleave(own.diff(), output_size=size)
        for own, before, size in ((lefts, rights[:-1], left_size), (rights, lefts[1:], right_size))
    ]


def _concat_row(batch, target, left, lefts, right, rights):
    turns = torch.arange(2 * batch).view(2, batch).T.flatten()

    def scattered():
        to_left, to_right = _places(lefts, rights, len(left), len(right))
        out = torch.empty(len(left) + len(right), WIDTH)
        return (out.index_copy_(0, to_left, left).index_copy_(0, to_right, right),)

    def selected():
        lengths = torch.cat([lefts.diff(), rights.diff()])
        return (fbgemm.jagged_index_select(torch.cat([left, right]), lengths, turns)[0],)

    def ours():
        return (kernels.concat(Ragged(left, lefts), Ragged(right, rights)).values,)

    peers = {"torch index_copy": scattered, "FBGEMM": selected}
    return _row("concat", batch, target, (left, right), ours, peers)


def _split_row(batch, target, lefts, rights):
    offsets, sizes = lefts + rights, (int(lefts[-1]), int(rights[-1]))
    joined = torch.rand(sum(sizes), WIDTH, requires_grad=True)

    def selected():
        return [joined.index_select(0, each) for each in _places(lefts, offsets - lefts, *sizes)]

    def selected_once():
        return joined.index_select(0, torch.cat(_places(lefts, offsets - lefts, *sizes))).split(
            sizes
        )

    def ours():
        return [half.values for half in kernels.split(Ragged(joined, offsets), lefts)]

    peers = {"torch index_select": selected, "torch index_select, split": selected_once}
    return _row("split", batch, target, (joined,), ours, peers)


def _bmm_row(batch, target, values, offsets):
    dense = torch.rand(batch, WIDTH, WIDTH, requires_grad=True)
    bias = torch.rand(batch, WIDTH, requires_grad=True)

    def padded():
        rows = fbgemm.jagged_to_padded_dense(values, [offsets], [LONGEST], 0)
        products = torch.baddbmm(bias[:, None], rows, dense)
        return (fbgemm.dense_to_jagged(products, [offsets], len(values))[0],)

    def jagged():
        products = fbgemm.jagged_dense_bmm(values, offsets, dense, LONGEST)[0]
        return (products + bias.repeat_interleave(offsets.diff(), 0),)

    def ours():
        return (kernels.bmm_add(Ragged(values, offsets), dense, bias).values,)

    peers = {"padded torch.bmm": padded, "FBGEMM": jagged}
    return _row("bmm_add", batch, target, (values, dense, bias), ours, peers)
