"""Any op's result can go into any other op, also while only the GPU knows its size."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

from jagtree import kernels
from jagtree.kernels import Pipeline, Ragged, RaggedBatch, concat, cutoff, split, to_dense
from jagtree.kernels.ops import plain as short_ways
from tests.plain import plain

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.emulated)]


def batch_of(x):
    return RaggedBatch.from_features({"a": x, "b": x.with_values(x.values + 1)})


def ones(x, *shape, dtype=torch.float32):
    return torch.ones(x.rows, *shape, dtype=dtype, device=x.device)


def table(x):
    return torch.arange(18.0, device=x.device).view(9, 2)


def piped(x):
    p = Pipeline()
    a, b = p.input("a"), p.input("b")
    p.output("joined", p.cutoff(p.concat(a, b), 3).kept)
    p.output("same", a)
    p.output("a", p.cutoff(a, 1).to_dense())
    p.output("b", p.cutoff(b, 1).to_dense())
    return kernels.run(p, {"a": x, "b": x})


def last_positions(x):
    cut = cutoff(x, 1, "left")
    columns = ones(x, 2, dtype=torch.int64) - 1
    return kernels.topk_index(x, cut.dropped, cut.padded, columns, drop="left")


FIRST = {
    "as made": lambda x: x,
    "bounded, int32": lambda x: Ragged(x.values, x.offsets[0].int(), x.weights, max_len=9),
    "kept": lambda x: cutoff(x, 2, "left").kept,
    "nothing kept": lambda x: cutoff(x, 0).kept,
    "kept twice": lambda x: cutoff(cutoff(x, 3).kept, 2, "left").kept,
    "a feature": lambda x: batch_of(x)["b"],
    "a kept feature": lambda x: cutoff(batch_of(x), {"a": 1, "b": 2}).kept["b"],
    "a feature's cut": lambda x: cutoff({"a": x, "b": x.copy()}, 2)["b"].kept,
    "a half": lambda x: split(concat(x, x), x).right,
    "unpadded": lambda x: kernels.unpad(to_dense(x, 4), cutoff(x, 2).kept),
}
SECOND = {
    "to_dense": lambda x: (to_dense(x, 3, 0, "left", "left"), to_dense(x, "longest")),
    "to_dense of many": lambda x: to_dense({"a": x, "b": x}, 2),
    "cutoff": lambda x: (cutoff(x, 1, "left"), cutoff(x, 3, pad="left").to_dense(9)),
    "cutoff of many": lambda x: cutoff({"a": x, "b": x}, 1).kept,
    "concat": lambda x: (concat(x, x), concat(x, ones(x, 2, dtype=torch.int64), 1)),
    "split": lambda x: (split(x, cutoff(x, 1).kept), split(concat(x, x), x, x)),
    "unpad": lambda x: kernels.unpad(ones(x, 9, 2).cumsum(1), x, "left"),
    "tile": lambda x: (kernels.tile(x, table(x), 2, "left"), kernels.tile({"a": x}, table(x), 2)),
    "bmm_add": lambda x: kernels.bmm_add(x.with_values(table(x)[x.values]), ones(x, 2, 3)),
    "cross": lambda x: kernels.cross(x, x),
    "ids": lambda x: (kernels.modulo(x, 3), kernels.bucketize(x, [2, 3])),
    "to_sparse": kernels.to_sparse,
    "topk_index": last_positions,
    "a pipeline": piped,
    "made anew": lambda x: (Ragged.from_lengths(x.values, x.lengths), batch_of(x)["a"], x[1:3]),
    "copies": lambda x: (x.copy(), copy.copy(x), pickle.loads(pickle.dumps(x.to("cpu")))),
    "conversions": lambda x: (x.numpy(), x.to_arrow().to_pylist(), repr(x)),
    "nested": lambda x: Ragged.from_nested(x.to_nested()),
    "as a pytree": lambda x: (tree_map(torch.clone, x), to_dense(tree_map(lambda t: t.cpu(), x))),
    "beside host arrays": lambda x: (concat(x.numpy(), x), kernels.unpad(np.ones((x.rows, 9)), x)),
}


def made(device, lengths, weighted):
    ids = torch.arange(sum(lengths), device=device) * 7 % 5 + 1
    offsets = torch.tensor([0, *lengths], device=device).cumsum(0)
    return Ragged(ids, offsets, ids / 2 if weighted else None)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("first", FIRST)
@pytest.mark.parametrize(
    ("lengths", "weighted"), [((3, 0, 4, 1), False), ((2, 5), True), ((0, 0), False), ((), False)]
)
def test_it_equals_the_general_path_on_the_cpu(device, first, lengths, weighted, monkeypatch):
    def results(device):
        found = {
            name: second(FIRST[first](made(device, lengths, weighted)))
            for name, second in SECOND.items()
        }
        found["beside host arrays"] = tuple(x.to("cpu") for x in found["beside host arrays"])
        return plain(found)

    found = results(device)
    monkeypatch.setattr(short_ways, "_context_for", lambda x: None)
    assert found == results("cpu")
