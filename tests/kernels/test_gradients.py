"""Every op that moves floats has a gradient, and a call that needs none never meets autograd."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from jagtree import kernels
from jagtree.kernels import Pipeline, Ragged, RaggedBatch
from tests.kernels.effort import INTERPRETED
from tests.shared import ROOT

ROWS = [0, 3, 3, 4, 6]
NESTED = [[0, 3, 3, 4], ROWS]
IDS = Ragged(torch.tensor([1, 1, 0, 2, 3, 1]), ROWS)
OTHER_IDS = Ragged(torch.tensor([4, 5, 5, 4, 7]), [0, 2, 3, 3, 5])


def columns(*results):
    return [each for x in results for each in (x.values, x.weights) if each is not None]


def mixed(a, b, c):
    return {"a": Ragged(a, ROWS), "b": Ragged(b, NESTED), "c": Ragged(c, [0, 0, 6])}


def crossed(**options):
    def cross(wx, wy):
        x, y = IDS.with_values(IDS.values, wx), OTHER_IDS.with_values(OTHER_IDS.values, wy)
        return [kernels.cross(x, y, **options).weights]

    return cross, [(6,), (5,)]


def through_a_pipeline(a, b, weights):
    p = Pipeline()
    offsets = p.input("offsets", dense=True)
    for name in "ab":
        x = p.make_ragged(p.input(name, dense=True), offsets)
        p.output(name, p.cutoff(x, 2, "left", "left").to_dense())
    p.output("weights", p.to_dense(p.weights_of(p.cross(p.input("ids"), OTHER_IDS))))
    ids = IDS.with_values(IDS.values, weights)
    return list(kernels.run(p, {"a": a, "b": b, "offsets": ROWS, "ids": ids}).values())


ITEMS, WEIGHTS = (6, 2), (6,)
CASES = {
    "cutoff": (
        lambda v, w: columns(kernels.cutoff(Ragged(v, ROWS, w), [2, 1, 0, 5], "left").kept),
        [ITEMS, WEIGHTS],
    ),
    "cutoff of lists": (
        lambda v, w: columns(kernels.cutoff(Ragged(v, NESTED, w), 2, "left", "left").kept),
        [ITEMS, WEIGHTS],
    ),
    "cutoff of a mapping": (
        lambda *v: columns(*kernels.cutoff(mixed(*v), {"a": 1, "b": 2, "c": 4}).kept.values()),
        [ITEMS] * 3,
    ),
    "cutoff of a batch": (
        lambda v, w: columns(*kernels.cutoff(RaggedBatch(["a", "b"], v, ROWS, w), 1).kept.values()),
        [ITEMS, WEIGHTS],
    ),
    "weights of ids": (
        lambda w: [kernels.cutoff(kernels.modulo(Ragged(IDS.values, ROWS, w), 2), 2).kept.weights],
        [WEIGHTS],
    ),
    "weights of strings": (
        lambda w: [kernels.cutoff(Ragged(list("abcdef"), ROWS, w), 2).kept.weights],
        [WEIGHTS],
    ),
    "to_dense": (lambda v: [kernels.to_dense(Ragged(v, ROWS), 2, 1.5, "left", "left")], [ITEMS]),
    "to_dense of lists": (lambda v: [kernels.to_dense(Ragged(v, NESTED), [2, 2])], [ITEMS]),
    "to_dense of a mapping": (
        lambda *v: list(kernels.to_dense(mixed(*v), 2).values()),
        [ITEMS] * 3,
    ),
    "from_dense": (
        lambda d: columns(kernels.from_dense(d * torch.tensor([[1, 0, 1], [1, 0, 0]]))),
        [(2, 3)],
    ),
    "unpad": (lambda d: columns(kernels.unpad(d, ROWS, "left")), [(4, 3, 2)]),
    "unpad of lists": (lambda d: columns(kernels.unpad(d, NESTED)), [(3, 3, 3)]),
    "to_sparse": (lambda v, w: columns(kernels.to_sparse(Ragged(v, NESTED, w))), [ITEMS, WEIGHTS]),
    "tile": (lambda table: [kernels.tile(IDS, table, 2, "left")], [(5, 3)]),
    "tile of a mapping": (
        lambda table: list(kernels.tile({"a": IDS, "b": OTHER_IDS}, table, 2).values()),
        [(8, 2)],
    ),
    "concat": (
        lambda a, w, b: columns(kernels.concat(Ragged(a, ROWS, w), Ragged(b, [0, 1, 3, 5, 6]), 1)),
        [ITEMS, WEIGHTS, ITEMS],
    ),
    "concat with dense": (
        lambda a, b: columns(kernels.concat(Ragged(a, ROWS), b, 1)),
        [ITEMS, (4, 2, 2)],
    ),
    "concat of lists": (
        lambda a, b: columns(kernels.concat(Ragged(a, NESTED), Ragged(b, NESTED))),
        [ITEMS, ITEMS],
    ),
    "split": (
        lambda v, w: columns(*kernels.split(Ragged(v, [0, 4, 6], w), [0, 2, 2], prefix=1)),
        [ITEMS, WEIGHTS],
    ),
    "bmm_add": (
        lambda v, dense, bias: columns(kernels.bmm_add(Ragged(v, ROWS), dense, bias)),
        [ITEMS, (4, 2, 3), (4, 3)],
    ),
    "bmm_add without bias": (
        lambda v, dense: columns(kernels.bmm_add(Ragged(v, ROWS), dense)),
        [ITEMS, (4, 2, 1)],
    ),
    "cross": crossed(),
    "cross keeping the first": crossed(duplicates="first"),
    "cross by index": crossed(rows=[3, 0, 1, 0]),
    "cross on one side": (
        lambda w: [kernels.cross(IDS[:3], Ragged([4, 4, 5], [0, 3], w), rows="broadcast").weights],
        [(3,)],
    ),
    "pipeline": (through_a_pipeline, [ITEMS, ITEMS, WEIGHTS]),
}
every_case = pytest.mark.parametrize(("function", "shapes"), CASES.values(), ids=CASES)


def leaves(shapes, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


@every_case
def test_gradcheck(backend, function, shapes):
    def flat(*inputs):
        return torch.cat([out.reshape(-1) for out in function(*inputs)])

    # Atomic sums on a GPU have no fixed order.
    assert gradcheck(flat, leaves(shapes), fast_mode=INTERPRETED, nondet_tol=1e-12)
    assert INTERPRETED or gradgradcheck(flat, leaves(shapes), fast_mode=True, nondet_tol=1e-12)


@every_case
def test_transposed_and_expanded_gradients(backend, function, shapes):
    inputs = leaves(shapes)
    outputs = function(*inputs)
    transposed = [torch.randn(*out.shape[::-1], 2, dtype=out.dtype) for out in outputs]
    transposed = [each.permute(*reversed(range(each.ndim)))[0] for each in transposed]
    expanded = [torch.tensor(2.5, dtype=out.dtype).expand(out.shape) for out in outputs]
    for incoming in (transposed, expanded):
        plain = [each.contiguous() for each in incoming]
        torch.testing.assert_close(
            torch.autograd.grad(outputs, inputs, incoming, retain_graph=True),
            torch.autograd.grad(outputs, inputs, plain, retain_graph=True),
        )


@every_case
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_under_autocast(backend, function, shapes, dtype):
    halves = leaves(shapes, dtype)
    doubles = [each.detach().double().requires_grad_() for each in halves]
    sum(out.sum() for out in function(*doubles)).backward()
    with torch.autocast("cpu", torch.bfloat16):
        loss = sum(out.sum() for out in function(*halves))
    loss.backward()
    for half, double in zip(halves, doubles):
        torch.testing.assert_close(half.grad, double.grad.to(dtype), atol=0.03, rtol=0.03)


@pytest.mark.parametrize("rows", [0, 3])
def test_gradients_of_nothing_are_zeros(backend, rows):
    values, dense, bias, table = inputs = leaves([(0, 2), (rows, 2, 2), (rows, 2), (4, 2)])
    x = kernels.bmm_add(Ragged(values, [0] * (rows + 1)), dense, bias)
    tiled = kernels.tile(Ragged([], x.offsets), table, 2)
    (kernels.to_dense(kernels.concat(x, tiled), 3).sum()).backward()
    assert all(torch.equal(each.grad, torch.zeros_like(each)) for each in inputs)


def test_bmm_add_gradients_over_many_tiles(everywhere):
    offsets = [0, 150, 150, 153]
    values, dense, bias, incoming = inputs = leaves([(153, 70), (3, 70, 67), (3, 67), (153, 67)])
    ours = kernels.bmm_add(Ragged(values, offsets), dense, bias).values
    plain = torch.cat([values[offsets[r] : offsets[r + 1]] @ dense[r] + bias[r] for r in range(3)])
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs[:3], incoming) for y in (ours, plain))
    )


def test_tile_sums_half_gradients_in_float32(everywhere):
    table = torch.zeros(3, 1, dtype=torch.bfloat16, requires_grad=True)
    kernels.tile(Ragged(np.arange(1024) % 2 * 2, [0, 1024]), table, 1024).sum().backward()
    assert table.grad.tolist() == [[512], [0], [512]]


def test_a_first_look_under_no_grad_loses_no_gradient():
    (values,) = leaves([(6,)])
    batch = RaggedBatch(["a", "b"], values, ROWS)
    with torch.no_grad():
        assert batch["a"].rows == 2
    batch["b"].values.sum().backward()
    assert values.grad.tolist() == [0, 0, 0, 1, 1, 1]


def test_a_result_can_be_changed_in_place():
    (values,) = leaves([(6,)])
    kernels.to_dense(Ragged(values, ROWS), 2).mul_(3).sum().backward()
    assert values.grad.tolist() == [3, 3, 0, 3, 3, 3]


def test_calls_without_gradients_import_neither_torch_nor_autograd():
    script = """
import sys
from jagtree import kernels
x = kernels.Ragged.from_lists([[1, 0], [1]], [[1.0, 2.0], [3.0]])
kernels.to_dense(kernels.cross(x, kernels.cutoff(x, 1).kept))
assert "torch" not in sys.modules

import torch
from tests.kernels.test_gradients import CASES, leaves
for function, shapes in CASES.values():
    outputs = function(*[leaf.detach() for leaf in leaves(shapes)])
    with torch.no_grad():
        outputs += function(*leaves(shapes))
    assert all(out.grad_fn is None for out in outputs)
assert "jagtree.kernels.autograd" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
