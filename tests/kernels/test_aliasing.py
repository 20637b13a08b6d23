"""A result shares memory with no input, no constant and no other result."""

from itertools import combinations

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.core.strings import Strings
from jagtree.kernels import Pipeline, Ragged, RaggedBatch
from jagtree.trees import build_by_category


def arrays_in(value):
    if isinstance(value, Ragged):
        return arrays_in((value.values, value.weights))
    if isinstance(value, tuple):
        return [array for each in value for array in arrays_in(each)]
    if isinstance(value, Strings):
        return [value.data]
    return [np.asarray(value)] if hasattr(value, "shape") else []


def require_apart(*values):
    assert not any(np.shares_memory(*pair) for pair in combinations(arrays_in(values), 2))


def weighted(kind=np.asarray):
    return Ragged(kind(np.arange(4)), [0, 3, 4], kind(np.ones(4, np.float32)))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_the_outputs_of_a_pipeline(optimize, kind):
    p = Pipeline()
    x, words, dense = p.input("x"), p.input("words"), p.input("dense", dense=True)
    sparse, halves, cut = p.to_sparse(x), p.split(x, left=1), p.cutoff(x, 2)
    outputs = [x, words, dense, p.make_ragged(dense, x), p.make_ragged(np.arange(4), x)]
    outputs += [p.modulo(x, 5), p.modulo(x, 5), p.modulo(x, 7), p.weights_of(x), p.modulo(dense, 2)]
    outputs += [sparse.values, sparse, halves, halves.left, cut.kept, cut.dropped, cut.to_dense()]
    outputs += [p.bucketize(cut.kept, [1]), p.weights_of(cut.kept), p.modulo(weighted(), 3)]
    for number, value in enumerate(outputs * 2):
        p.output(str(number), value)
    inputs = {"x": weighted(kind), "words": Ragged(["a"], [0, 1]), "dense": kind(np.arange(4))}
    first, second = (kernels.run(p, inputs, optimize=optimize) for _ in range(2))
    require_apart(*inputs.values(), *first.values(), *second.values())
    assert first["5"].to_lists() == first["6"].to_lists() == [[0, 1, 2], [3]]


def test_a_copied_output_passes_its_gradient_on():
    p = Pipeline()
    x = p.input("x")
    for name in "ab":
        p.output(name, p.weights_of(x))
    weights = torch.ones(2, requires_grad=True)
    out = kernels.run(p, {"x": Ragged(torch.arange(2), [0, 2], weights)})
    (out["a"].values + 2 * out["b"].values).sum().backward()
    assert weights.grad.tolist() == [3, 3]


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_single_calls(kind):
    x = weighted(kind)
    vectors = x.with_values(kind(np.ones((4, 1))))
    results = [
        kernels.modulo(x, 2),
        kernels.bucketize(x, [1]),
        kernels.hash_strings(x.with_values(list("abcd"))),
        kernels.bmm_add(vectors, np.ones((2, 1, 1))),
        kernels.ancestors(build_by_category(range(4), [0] * 4), x).nodes,
        RaggedBatch.from_features({"only": x}).packed,
    ]
    require_apart(x, *results)
    assert all(result.weights.tolist() == [1] * 4 for result in results)


def test_writing_to_offsets_changes_no_later_reading():
    x = Ragged(torch.arange(4), [0, 3, 4])
    x.offsets[0][1] = 1
    assert x.offsets[0].tolist() == x.to_nested().offsets().tolist() == [0, 3, 4]
