"""The sequence ops beside FBGEMM and torch."""

from functools import partial

import fbgemm_gpu  # noqa: F401 (registers its ops)
import torch

from benchmarks import inputs
from benchmarks.inputs import random
from benchmarks.measure import compare, require_same
from jagtree import kernels

fbgemm = torch.ops.fbgemm
ROWS, LONGEST, WIDTH = 1024, 512, 64
SHAPE = "1,024 x 512 x 64 floats"


def rows():
    ids = inputs.ids(inputs.heavy_tailed(4096, 200)).to("cpu")
    left, right = (
        inputs.vectors(inputs.heavy_tailed(ROWS, LONGEST), WIDTH).to("cpu") for _ in "lr"
    )
    yield from _padding_rows("4,096 x 200 ids", ids, 200, 4)
    yield from _padding_rows(SHAPE, left, LONGEST, 3)
    yield from _joining_rows(left, right)
    yield _bmm_row(left)
    yield _tile_row()
    yield _topk_row()


def _against_a_copy(work, ours, *outputs):
    arrays = [output.numpy() for output in outputs]
    if sum(array.nbytes for array in arrays) > 16e6:
        yield compare(work, ours, {"a plain copy": lambda: [a.copy() for a in arrays]}, at_most=1.3)


def _pad(values, offsets, width):
    flat = values[:, None] if values.ndim == 1 else values
    dense = fbgemm.jagged_to_padded_dense(flat, [offsets], [width], 0)
    return dense[..., 0] if values.ndim == 1 else dense


def _padding_rows(shape, x, width, target):
    [offsets] = x.offsets
    ours = partial(kernels.to_dense, x, [width])
    peers = {
        "FBGEMM": partial(fbgemm.jagged_to_padded_dense, x.values, [offsets], [width], 0),
        "torch": partial(
            torch.ops.aten._jagged_to_padded_dense_forward, x.values, [offsets], [width], 0
        ),
    }
    require_same(dense := ours(), *[peer() for peer in peers.values()])
    yield compare(f"to_dense, {shape}", ours, peers, at_least=target)
    yield from _against_a_copy(f"to_dense, {shape}", ours, dense)

    ours, total = partial(kernels.unpad, dense, x), len(x.values)
    three_axes = dense.reshape(len(x), width, -1)
    peers = {
        "FBGEMM": lambda: fbgemm.dense_to_jagged(three_axes, [offsets], total)[0].view_as(x.values),
        "torch": lambda: torch.ops.aten._padded_dense_to_jagged_forward(
            three_axes, [offsets], total
        ).view_as(x.values),
    }
    require_same(ours().values, *[peer() for peer in peers.values()])
    yield compare(f"unpad, {shape}", ours, peers, at_least=1)
    yield from _against_a_copy(f"unpad, {shape}", ours, x.values)


def _joining_rows(left, right):
    masks = [torch.arange(LONGEST) < side.lengths[:, None] for side in (left, right)]
    both = torch.cat(masks, 1)
    is_left = torch.cat([masks[0], torch.zeros_like(masks[1])], 1)[both]
    places = [is_left.nonzero()[:, 0], (~is_left).nonzero()[:, 0]]  # made beforehand, for torch
    order = torch.cat(places).argsort()
    sides = [(x.values, x.offsets[0]) for x in (left, right)]

    def padded():
        return torch.cat([_pad(*side, LONGEST) for side in sides], 1)[both]

    def scattered():
        out = torch.empty(len(order), WIDTH)
        return out.index_copy_(0, places[0], left.values).index_copy_(0, places[1], right.values)

    ours = partial(kernels.concat, left, right)
    peers = {
        "FBGEMM, pad and mask": padded,
        "torch index_select": lambda: torch.cat([left.values, right.values]).index_select(0, order),
        "torch index_copy": scattered,
    }
    joined = ours()
    require_same(joined.values, *[peer() for peer in peers.values()])
    yield compare(f"concat, {SHAPE} a side", ours, peers, at_least=2)
    yield from _against_a_copy(f"concat, {SHAPE} a side", ours, joined.values)

    def selected():
        return [joined.values.index_select(0, side) for side in places]

    ours = partial(kernels.split, joined, left)
    for half, theirs in zip(ours(), selected(), strict=True):
        require_same(half.values, theirs)
    yield compare(f"split, {SHAPE} a side", ours, {"torch index_select": selected}, at_least=2)
    yield from _against_a_copy(f"split, {SHAPE} a side", ours, left.values, right.values)


def _with_gradients(forward, leaves, gradient):
    def step():
        out = forward()
        return out, *torch.autograd.grad(out, leaves, gradient)

    return step


def _training_row(work, leaves, ours, peers):
    gradient = torch.rand_like(ours())
    ours = _with_gradients(ours, leaves, gradient)
    peers = {name: _with_gradients(peer, leaves, gradient) for name, peer in peers.items()}
    for results in zip(ours(), *[peer() for peer in peers.values()], strict=True):
        require_same(*results, tolerance=1e-4)
    return compare(f"{work}, with gradients", ours, peers, at_least=2)


def _bmm_row(x):
    [offsets], values = x.offsets, x.values.clone().requires_grad_()
    dense = torch.rand(ROWS, WIDTH, WIDTH, requires_grad=True)
    bias = torch.rand(ROWS, WIDTH, requires_grad=True)

    def padded():
        products = torch.baddbmm(bias[:, None], _pad(values, offsets, LONGEST), dense)
        return fbgemm.dense_to_jagged(products, [offsets], len(values))[0]

    def jagged():
        products = fbgemm.jagged_dense_bmm(values, offsets, dense, LONGEST)[0]
        return products + bias.repeat_interleave(x.lengths, 0)

    def ours():
        return kernels.bmm_add(x.with_values(values), dense, bias).values

    peers = {"padded torch.bmm": padded, "FBGEMM": jagged}
    return _training_row(f"bmm_add, {SHAPE}", (values, dense, bias), ours, peers)


def _tile_row(entries=100_000):
    x = inputs.ids(inputs.heavy_tailed(ROWS, LONGEST), entries).to("cpu")
    table = torch.rand(entries, WIDTH)
    table[0] = 0  # torch pads with this row, which no index names
    table.requires_grad_()
    [offsets] = x.offsets

    def theirs():
        return torch.embedding(table, _pad(x.values, offsets, LONGEST), padding_idx=0)

    ours = partial(kernels.tile, x, table, LONGEST)
    return _training_row(f"tile, {SHAPE}", (table,), ours, {"torch.embedding": theirs})


def _topk_row(keep=100):
    x = inputs.ids(inputs.heavy_tailed(16_384, 400)).to("cpu")
    cut = kernels.cutoff(x, keep, drop="left")
    dropped, padded, [offsets] = cut.dropped, cut.padded, x.offsets
    topk = torch.from_numpy(random.integers(0, keep, (len(x), 32)))

    def theirs():
        is_kept = topk < (keep - padded)[:, None]
        return (topk + (offsets[:-1] + dropped)[:, None])[is_kept], is_kept.sum(1).cumsum(0)

    ours = partial(kernels.topk_index, x, dropped, padded, topk, drop="left")
    require_same(ours().values, theirs()[0])
    require_same(ours().offsets[0][1:], theirs()[1])
    return compare("topk_index, 16,384 x 32", ours, {"torch": theirs}, at_least=1)
