"""Calls whose results on Triton must be those on Numba. Together they launch every kernel."""

from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

from benchmarks.gpu.compare import TOLERANCES, arrays_in, require_same
from benchmarks.gpu.inputs import (
    binary_tree,
    dice,
    heavy_tailed,
    moved,
    numbers,
    one_giant,
    ragged,
    sized,
    uneven_tree,
)
from jagtree import kernels
from jagtree.core.arrays import to_host
from jagtree.core.dtypes import FLOATS
from jagtree.core.ragged import Ragged
from jagtree.kernels import context

ROWS, LONGEST = sized(3000, 5), sized(300, 9)


class Check(NamedTuple):
    name: str
    call: Callable
    arguments: tuple
    tolerances: dict | None = None

    def run(self, device):
        expected = self.call(*moved(self.arguments, torch.clone))
        with _poisoned_outputs(), kernels.backend("triton"):
            found = self.call(*moved(self.arguments, lambda tensor: tensor.to(device, copy=True)))
        require_same(found, expected, self.tolerances)


def _poisoned_outputs():
    allocate = context.allocate

    def poisoned(shape, dtype, device):
        out = allocate(shape, dtype, device)
        if device is not None:
            out.view(-1).view(torch.uint8).fill_(0xFF)
        return out

    return mock.patch.object(context, "allocate", poisoned)


def checks():
    for group in (_copies, _ids, _crosses, _sums, _samples, _circumstances):
        yield from group()


def _copies():
    lengths = heavy_tailed(ROWS, LONGEST)
    kinds = [("bool",), ("int8", 3), ("bfloat16",), ("float32",), ("int64",), ("float32", 64)]
    for dtype, *item in kinds:
        x, label = ragged(lengths, dtype, *item), f"{dtype}{item or ''}"
        other, table = (
            ragged(one_giant(ROWS, LONGEST * 100), dtype, *item),
            numbers(dtype, 100, *item),
        )
        yield Check(f"cutoff {label}", partial(kernels.cutoff, keep=4, drop="left"), (x,))
        yield Check(f"to_dense {label}", partial(kernels.to_dense, fill=1, pad="left"), (x,))
        yield Check(f"from_dense {label}", lambda x: kernels.from_dense(kernels.to_dense(x)), (x,))
        yield Check(f"concat {label}", kernels.concat, (x, other))
        yield Check(f"tile {label}", kernels.tile, (ragged(lengths), table, 7))
    x = ragged(lengths + 2, "float16", 8, weights="float32")
    lists = Ragged.from_lists([[[1, 2], []], [], [[3], [4, 5, 6], [7]]]).to("cpu")
    features = {str(number): ragged(dice.poisson(6, ROWS)) for number in range(sized(100, 3))}
    yield Check("split", partial(kernels.split, left=1, prefix=1), (x,))
    yield Check("unpad", kernels.unpad, (numbers("int16", ROWS, LONGEST + 2), x))
    yield Check("to_sparse", kernels.to_sparse, (x,))
    yield Check("cutoff of lists", kernels.cutoff, (lists, 2))
    yield Check("cutoff of many features", kernels.cutoff, (features, 5))
    yield Check("to_dense of empty rows", kernels.to_dense, (ragged([0] * 9), 3, 2**63 - 1))
    yield Check("tile of long items", kernels.tile, (ragged([2, 0]), numbers("int8", 100, 1027), 3))
    none, topk = np.zeros(ROWS, np.int64), numbers("int64", ROWS, 3, below=LONGEST)
    yield Check("topk_index", kernels.topk_index, (x, none, none, topk))
    yield Check("to_dense of lists", kernels.to_dense, (lists,))
    yield Check("concat of lists", kernels.concat, (lists, lists))


def _ids():
    ids = torch.from_numpy(dice.integers(-(2**63), 2**63, ROWS * LONGEST))
    for n in (1, 1000, 2**32 + 15, 2**63):
        yield Check(f"modulo {n}", kernels.modulo, (ids, n))
    for dtype in ("int64", "float32", "float64"):
        bounds = np.sort(dice.normal(size=37) * (50 if dtype == "int64" else 1))
        yield Check(f"bucketize {dtype}", kernels.bucketize, (numbers(dtype, len(ids)), bounds))
    yield Check("hash_strings", kernels.hash_strings, (["", "a", "jagged é"],))


def _crosses():
    y = ragged(dice.poisson(sized(30, 4), ROWS))
    for rows, lengths in (
        ("short", dice.poisson(8, ROWS)),
        ("long", one_giant(ROWS, sized(5000, 200))),
    ):
        for weights, duplicates in ((None, "sum"), ("float32", "first"), ("float64", "sum")):
            call = partial(kernels.cross, duplicates=duplicates)
            x = ragged(lengths, weights=weights, below=20)
            yield Check(f"cross of {rows} rows, {weights} weights", call, (x, y), TOLERANCES)
    yield Check(
        "cross into buckets", partial(kernels.cross, rows="broadcast", buckets=97), (y[:1], y)
    )


def _with_gradients(call):
    """Also gives the gradient of each float argument, for one fixed gradient of the result."""

    def both(*arguments):
        leaves = [array for array in arrays_in(arguments) if _is_float(array)]
        for leaf in leaves:
            leaf.requires_grad_()
        out = next(filter(_is_float, arrays_in(call(*arguments))))
        outer = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
        return out, *torch.autograd.grad(out, leaves, outer)

    return both


def _is_float(array):
    return isinstance(array, torch.Tensor) and array.is_floating_point()


def _sums():
    lengths = heavy_tailed(sized(200, 2), sized(300, 9))

    def product(dtype, inner, columns):
        dense, bias = (
            numbers(dtype, len(lengths), inner, columns),
            numbers(dtype, len(lengths), columns),
        )
        return ragged(lengths, dtype, inner), dense, bias

    for dtype in FLOATS:
        x, ids = ragged(lengths, dtype, 5), ragged(lengths, weights=dtype, below=20)
        cases = {
            "to_dense": (kernels.to_dense, x, 6),
            "concat": (kernels.concat, x, numbers(dtype, len(lengths), 2, 5)),
            "tile": (kernels.tile, ragged(lengths), numbers(dtype, 100, 24), 6),
            "cross": (kernels.cross, ids, ragged(lengths // 2)),
            "bmm_add, aligned": (kernels.bmm_add, *product(dtype, sized(136, 8), sized(72, 8))),
            "bmm_add, unaligned": (kernels.bmm_add, *product(dtype, sized(67, 3), sized(129, 5))),
        }
        for name, (call, *arguments) in cases.items():
            yield Check(f"{name}, {dtype} gradients", _with_gradients(call), arguments, TOLERANCES)
    for size in (16, 17):
        call, loose = _tf32()(_with_gradients(kernels.bmm_add)), {torch.float32: 2e-3}
        yield Check(f"bmm_add, TF32, {size} wide", call, product("float32", size, size), loose)


@contextmanager
def _tf32():
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


def _samples():
    layers = sized(18, 3)
    items = numbers("int64", sized(5000, 5), below=2**layers)
    draw = partial(kernels.sample, seed=int(dice.integers(2**63)), first_row=2**32)
    for spacing, dtype in ((1, "int32"), (3, "int32"), (3, "int64")):
        arguments = binary_tree(layers, spacing), items, sized(40, 2), True, dtype
        yield Check(f"sample {dtype}, ids {spacing} apart", draw, arguments)
    tree = uneven_tree(sized(100_000, 30))
    known_or_not = torch.arange(-2, len(tree.item_ids) // 4)
    yield Check(
        "sample, uneven tree", partial(draw, unknown="mask"), (tree, known_or_not, 6, False)
    )
    whole = partial(draw, layers=[layers - 1])
    yield Check("sample, whole layers", whole, (binary_tree(layers), items[:3], 2**layers))

    def masked(call, **options):
        return lambda *arguments: vars(call(*arguments, unknown="mask", **options))

    yield Check("sample, items found there", masked(draw, step=1), (tree, known_or_not, 6))
    yield Check("ancestors", masked(kernels.ancestors), (tree, known_or_not.int()))
    yield Check("children, ids in order", masked(kernels.children), (binary_tree(layers), items))
    yield Check("children, ids searched for", masked(kernels.children), (tree, known_or_not << 32))


def _circumstances():
    x = ragged(heavy_tailed(ROWS, LONGEST), "int64", 4)

    def unaligned(x):
        flat = torch.cat([x.values.new_zeros(1), x.values.view(-1)])
        return kernels.to_dense(x.with_values(flat[1:].view(-1, 4)))

    def overwritten_at_once(x):
        """Were a staging buffer shared, a later call's input would reach an earlier one."""
        values, results = to_host(x.values).copy(), []
        for _ in range(sized(50, 2)):
            values += 1
            results.append(kernels.concat(x.with_values(values), x))
        return results

    def on_a_side_stream(x):
        streams = torch.get_device_module(x.device)
        streams.synchronize()
        with streams.stream(streams.Stream()):
            return kernels.to_dense(x.with_values(x.values.cumsum(0))).cpu()

    yield Check("an unaligned view", unaligned, (x,))
    yield Check("a strided view", lambda x: kernels.to_dense(x.with_values(x.values[:, ::2])), (x,))
    yield Check("NumPy in and out", lambda x: kernels.to_dense(x.numpy()), (x,))
    yield Check("host arrays, overwritten at once", overwritten_at_once, (x,))
    yield Check("a side stream", on_a_side_stream, (x,))
    beyond = partial(kernels.to_dense, widths=sized(2**30 + 1, 1025), fill=1, pad="left")
    yield Check("to_dense past 2**31 elements", beyond, (ragged([5, 0, 700], "int8"),))
