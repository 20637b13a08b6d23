"""No tracer may record a result as a constant."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError
from jagtree.kernels import Pipeline, Ragged
from jagtree.trees import build_by_category
from tests import emulator

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

TREE = build_by_category(range(4), [0] * 4)
X = Ragged(np.arange(3), [0, 1, 3])
PIPELINE = Pipeline()
PIPELINE.output("ids", PIPELINE.modulo(PIPELINE.input("ids", dense=True), 5))


class Module(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, ids):
        return self.call(ids)


TRACERS = {
    "jit.trace": torch.jit.trace,
    "make_fx": lambda call, example: make_fx(call)(example),
    "make_fx, symbolic": lambda call, example: make_fx(call, tracing_mode="symbolic")(example),
    "make_fx, pre-dispatch": lambda call, example: make_fx(call, pre_dispatch=True)(example),
    "export": lambda call, example: torch.export.export(Module(call), (example,)).module(),
}
OPS = {
    "an op": lambda ids: kernels.modulo(ids, 5),
    "an op on nothing": lambda ids: kernels.modulo(ids[:0], 5),
    "values": lambda ids: kernels.to_dense(X.with_values(ids)),
    "a table": lambda ids: kernels.tile(X, ids, 2),
    "a pipeline": lambda ids: kernels.run(PIPELINE, {"ids": ids})["ids"],
}
READ_ON_THE_HOST = {
    "offsets of NumPy values": lambda ids: Ragged(np.arange(3), ids).lengths,
    "a number": lambda ids: kernels.cutoff(X, ids[1]).kept.values,
    "a list of tensors": lambda ids: kernels.modulo([1, ids[1]], 5),
    "lists": lambda ids: X.with_values(ids).to_lists(),
    "strings": lambda ids: kernels.cutoff(Ragged([*"abc"], [0, 3], ids * 1.0), 1).kept.weights,
    "a sample": lambda ids: kernels.sample(TREE, ids, 1).nodes,
    "children": lambda ids: kernels.children(TREE, ids).nodes,
}


# torch runs the emulator's dispatch mode before make_fx's, which then never sees the op.
sees_real_ops = pytest.mark.skipif(emulator.REQUESTED, reason="the emulator hides ops from make_fx")


@pytest.mark.parametrize(
    "tracer", [pytest.param(k, marks=sees_real_ops) if k == "make_fx" else k for k in TRACERS]
)
@pytest.mark.parametrize("name", OPS | READ_ON_THE_HOST)
def test_a_call_on_traced_tensors_follows_them_or_raises(tracer, name, backend):
    call, example = (OPS | READ_ON_THE_HOST)[name], torch.tensor([0, 1, 3])
    call(example)
    if name in OPS and tracer != "jit.trace":
        assert torch.equal(TRACERS[tracer](call, example)(example + 3), call(example + 3))
    else:
        with pytest.raises(InvalidArgumentError, match="cannot be traced"):
            TRACERS[tracer](call, example)


def test_a_call_on_constants_can_be_traced():
    traced = make_fx(lambda ids: ids + torch.from_numpy(kernels.modulo([7], 5)))(torch.tensor([1]))
    assert traced(torch.tensor([10])).tolist() == [12]


@sees_real_ops
def test_the_backward_of_an_eager_call_can_be_traced(backend):
    values = torch.ones(3, requires_grad=True)
    dense = kernels.to_dense(X.with_values(values))
    traced = make_fx(lambda g: torch.autograd.grad(dense, values, g)[0])(torch.ones(2, 2))
    assert traced(torch.tensor([[1.0, 2.0], [3.0, 4.0]])).tolist() == [1, 3, 4]


def test_a_forward_mode_tangent_is_not_dropped(backend):
    with forward_ad.dual_level(), pytest.raises(InvalidArgumentError, match="forward-mode"):
        kernels.to_dense(X.with_values(forward_ad.make_dual(torch.ones(3), torch.ones(3))))


@pytest.mark.parametrize("transform", [torch.func.functionalize, torch.func.vmap])
def test_a_torch_func_transform_raises(transform):
    with pytest.raises(InvalidArgumentError, match=r"torch\.func"):
        transform(lambda ids: kernels.modulo(ids + 1, 5))(torch.ones(2, 2, dtype=torch.int64))
