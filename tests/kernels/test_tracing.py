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
CALLS = {
    "an op": lambda ids: kernels.modulo(ids, 5),
    "an op on nothing": lambda ids: kernels.modulo(ids[:0], 5),
    "values": lambda ids: kernels.to_dense(X.with_values(ids)),
    "offsets": lambda ids: Ragged(np.arange(3), ids).lengths,
    "a number": lambda ids: kernels.cutoff(X, ids[1]).kept.values,
    "a list of tensors": lambda ids: kernels.modulo([1, ids[1]], 5),
    "a table": lambda ids: kernels.tile(X, ids, 2),
    "a pipeline": lambda ids: kernels.run(PIPELINE, {"ids": ids})["ids"],
    "a sample": lambda ids: kernels.sample(TREE, ids, 1).nodes,
    "children": lambda ids: kernels.children(TREE, ids).nodes,
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", CALLS)
def test_a_call_on_traced_tensors_raises(tracer, name, backend):
    example = torch.tensor([0, 1, 3])
    CALLS[name](example)
    with pytest.raises(InvalidArgumentError, match="cannot be traced"):
        TRACERS[tracer](CALLS[name], example)


def test_a_call_on_constants_can_be_traced():
    traced = make_fx(lambda ids: ids + torch.from_numpy(kernels.modulo([7], 5)))(torch.tensor([1]))
    assert traced(torch.tensor([10])).tolist() == [12]


def test_a_traced_backward_raises(backend):
    values = torch.ones(3, requires_grad=True)
    dense = kernels.to_dense(X.with_values(values))
    with pytest.raises(InvalidArgumentError, match="cannot be traced"):
        make_fx(lambda gradient: torch.autograd.grad(dense, values, gradient))(torch.ones(2, 2))


def test_a_forward_mode_tangent_is_not_dropped(backend):
    with forward_ad.dual_level(), pytest.raises(InvalidArgumentError, match="forward-mode"):
        kernels.to_dense(X.with_values(forward_ad.make_dual(torch.ones(3), torch.ones(3))))


@pytest.mark.parametrize("transform", [torch.func.functionalize, torch.func.vmap])
def test_a_torch_func_transform_raises(transform):
    with pytest.raises(InvalidArgumentError, match=r"torch\.func"):
        transform(lambda ids: kernels.modulo(ids + 1, 5))(torch.ones(2, 2, dtype=torch.int64))
