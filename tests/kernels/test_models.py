"""A model that calls the ops trains alike eagerly, compiled and under autocast."""

import pytest
import torch
from torch import nn

from jagtree import kernels
from jagtree.kernels import Pipeline, Ragged, RaggedBatch


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Parameter(torch.randn(16, 4))
        self.project, self.matrices = nn.Linear(4, 4), nn.Linear(4, 16)
        self.pipeline = p = Pipeline()
        p.output("recent", p.cutoff(p.input("x"), 2, drop="left").to_dense())

    def forward(self, ids, weights, offsets):
        clicks = Ragged(ids, offsets, weights * 2)
        cut = kernels.cutoff(clicks, keep=3, drop="left")
        user = kernels.tile(cut.kept, self.table, 3).sum(1) / (4 - cut.padded[:, None])
        crossed = kernels.cross(clicks, cut.kept, buckets=16)
        pairs = crossed.with_values(self.table[crossed.values] * crossed.weights[:, None])
        history = clicks.with_values(self.project(self.table[clicks.values]), None)
        mixed = kernels.bmm_add(history, self.matrices(user).view(clicks.rows, 4, 4), user)
        both = kernels.concat(self.project(user)[:, None], mixed)
        _, rest = kernels.split(both, left=1)
        many = kernels.to_dense({"rest": rest, "pairs": pairs}, 5)
        again = kernels.unpad(kernels.to_dense(rest).tanh(), rest.offsets)
        batch = kernels.cutoff(RaggedBatch(["a"], again.values, offsets), 1)
        recent = kernels.run(self.pipeline, {"x": batch.kept["a"]})["recent"]
        score = many["rest"].sum((1, 2)) + many["pairs"].sum((1, 2)) + recent.sum((1, 2))
        return score / (1 + again.lengths) + batch["a"].dropped + len(again[1:])


def batch_of(*lengths):
    offsets = torch.tensor([0, *lengths]).cumsum(0)
    ids = torch.arange(sum(lengths)) * 7 % 16
    return ids, (ids / 16).requires_grad_(), offsets


def train_step(model, lengths):
    inputs = batch_of(*lengths)
    score = model(*inputs)
    return score, torch.autograd.grad(score.sum(), [inputs[1], *model.parameters()])


@pytest.mark.parametrize("autocast", [False, True])
def test_compiled_equals_eager(autocast):
    torch.compiler.reset()
    model, graphs = Ranker(), []

    def counted(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(model, backend=counted)  # slicing rows breaks its graph
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast, cache_enabled=False):
        for lengths in [(5, 0, 2), (1, 4, 4, 0, 7)][: 1 if autocast else 2]:
            torch.testing.assert_close(train_step(compiled, lengths), train_step(model, lengths))
    assert graphs


def test_autocast_stays_close_to_float32(backend):
    model = Ranker()
    exact = train_step(model, (5, 0, 2))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(train_step(model, (5, 0, 2)), exact, atol=0.1, rtol=0.05)
