"""Calls of every op in many types, sizes and alignments, for tests of what gets compiled."""

import numpy as np
import torch

from jagtree.core import ops
from jagtree.core.arrays import cast, to_device
from jagtree.core.dtypes import FLOATS, INTEGERS, NUMBERS
from jagtree.core.offsets import offsets_of
from jagtree.core.ragged import Ragged
from jagtree.core.tdm.lookups import NodeQuery
from jagtree.core.tdm.sampling import Draw, Sample, as_items, columns_for
from jagtree.core.tree import Tree
from jagtree.core.wire.incoming import receive
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.writer import Writer
from jagtree.kernels.budget import UNLIMITED
from jagtree.kernels.executor import execute
from jagtree.kernels.functions.checks import checked_indices, checked_offsets
from jagtree.kernels.tdm import on_device
from jagtree.kernels.tdm.sampler import draw
from jagtree.server.gpu_context import GpuContext
from jagtree.v1.service_pb2 import RunResponse

# Triton would specialise on 1, on multiples of 16 and on whether a number fits 32 bits.
LENGTHS = ([1], [16] * 16, [0, 3, 0, 700, 2])
NUMBERS_OF_EVERY_WIDTH = (1, 16, 1000, 2**31, 2**32 + 5, 2**63)


def as_served(device, work):
    """What a caller gets of `work(context)`, run as a server with a GPU runs it."""
    context, writer, response = GpuContext(device, UNLIMITED), Writer(), RunResponse()
    writer.download = context.download
    writer.value(response.result, work(context))
    header, payload = receive(RunResponse, writer.payload.whole(response))
    return Reader(payload).value(header.result)


def varied(context):
    """What a server may be asked."""
    for lengths in LENGTHS:
        for skipped in (0, 1):
            for op in _ops(context.device, offsets_of(lengths), skipped):
                execute(op, context)
    for scale, items in ((1, [5, 9, 2]), (2**33, [0, 1, 2]), (3, ["x", "y", "z"])):
        tree = Tree.from_parents(np.arange(6) * scale, [-1, 0, 0, 1, 1, 1], items, [2, 3, 4])
        for rows, negatives, first_row in ((1, 0, 0), (16, 1, 1), (99, [1, 2], 2**40)):
            columns = columns_for(tree.layer_sizes, negatives, rows != 16)
            chosen = as_items((items * rows)[:rows])
            call = Sample(chosen, columns, Draw(rows, 0, (0,)), first_row=first_row)
            for dtype in ("int64", "int32")[: 1 if scale > 3 else 2]:
                draw(context, tree, call, dtype)


def _ops(device, offsets, skipped):
    def array(dtype, *shape):
        """A view that starts `skipped` elements into its memory."""
        flat = cast(np.arange(np.prod(shape) + skipped) % 2, dtype)
        return (flat if device is None else to_device(flat, device))[skipped:].reshape(shape)

    def ragged(dtype, *item, weights=None):
        return Ragged(array(dtype, total, *item), offsets, weights and array(weights, total))

    rows, total = len(offsets) - 1, offsets[-1]
    for dtype in NUMBERS:
        for item in ((), (3,), (16,)):
            x = ragged(dtype, *item)
            yield from (ops.Cutoff(x, 2), ops.ToDense(x, 16, fill=1), ops.Concat(x, x))
            yield ops.Tile(ragged("int32"), array(dtype, 2, *item), 3)
        yield from (ops.FromDense(array(dtype, rows, 16)), ops.ToSparse(ragged(dtype)))
        yield ops.Split(ragged(dtype), left=0)
        yield ops.Cutoff(ragged(dtype), np.arange(rows), np.arange(rows) > 0)
        yield ops.Unpad(array(dtype, rows, 700), offsets)
    yield ops.Cutoff({"a": ragged("int64"), "b": ragged("int64"), "c": ragged("int8")}, 1)
    yield ops.TopkIndex(offsets, *np.zeros((2, rows), np.int8), array("int32", rows, 3))
    for dtype in (*INTEGERS, *FLOATS):
        yield from (ops.Bucketize(ragged(dtype), np.arange(count)) for count in (0, 1, 16))
    for dtype, n in zip(INTEGERS, NUMBERS_OF_EVERY_WIDTH):
        yield ops.Modulo(ragged(dtype), n)
    for weights, n in zip((None, None, *FLOATS), NUMBERS_OF_EVERY_WIDTH):
        yield ops.Cross(ragged("int64", weights=weights), ragged("int32"), buckets=n)
    yield ops.Cross(ragged("int64"), ragged("int64"), "first", rows=np.zeros(rows, int))
    for dtype in FLOATS:
        for inner, columns in ((1, 1), (16, 16), (24, 70)):
            dense, bias = array(dtype, rows, inner, columns), array(dtype, rows, columns)
            yield from (ops.BmmAdd(ragged(dtype, inner), dense, b) for b in (None, bias))


def _tree_calls(context):
    """Every way to find an id: by search or by subtraction, with or without a table."""
    for ids, items, dtype in (
        ([0, 1, 2], [0, 1], torch.int64),
        ([0, 2, 1], [0, 5], torch.int32),
        ([0, 1, 2**40], [0, 5], torch.uint64),
    ):
        tree = Tree.from_parents(ids, [-1, 0, 0], items, [1, 2])
        given = torch.zeros(3, dtype=dtype, device=context.device)
        call = Sample(given, columns_for(tree.layer_sizes, 1), Draw(0, 0, (0,)))
        on_device.sample(context, tree, call)
        on_device.ancestors(context, tree, call)
        on_device.children(context, tree, NodeQuery.of(given, "error", on_device=True))


def training(context):
    """What only a model asks for: gradients, TF32, checks on the GPU, and tree calls there."""
    _tree_calls(context)
    offsets = np.array([0, 1, 3])
    for dtype in (np.int32, np.int64):
        checked_offsets(context, offsets.astype(dtype), 3, 0, 3, "offsets")
        checked_indices(context, offsets.astype(dtype), 4, "indices")
        out, given, bounds = map(torch.tensor, (offsets, offsets.astype(dtype), offsets))
        context.backend.check_and_pad(out, given, bounds, 1, False, 4, "indices")

    def backward(out):
        out.backward(torch.ones_like(out))

    def product(dtype, size):
        x, dense = leaf(dtype, 3, size), leaf(dtype, 2, size, size)
        bias = leaf(dtype, 2, size)
        backward(execute(ops.BmmAdd(Ragged(x, offsets), dense, bias), context).values)

    def leaf(dtype, *shape):
        return torch.ones(shape, dtype=getattr(torch, dtype), requires_grad=True)

    ids = Ragged(torch.tensor([0, 1, 1]), offsets)
    for dtype in FLOATS:
        backward(execute(ops.Tile(ids, leaf(dtype, 2, 4), 2), context))
        backward(execute(ops.ToDense(ids.with_values(leaf(dtype, 3, 4))), context))
        weighted = ids.with_values(ids.values, leaf(dtype, 3))
        backward(execute(ops.Cross(weighted, ids), context).weights)
        product(dtype, 3)
        product(dtype, 8)
    torch.set_float32_matmul_precision("high")
    product("float32", 3)
    product("float32", 8)
    torch.set_float32_matmul_precision("highest")
