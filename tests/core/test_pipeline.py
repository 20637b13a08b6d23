"""Mistakes show when the graph is built, and name their node."""

from pathlib import Path

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Ragged

MISTAKES = {
    "node %5 (cross): y has dtype float32; expected integers": lambda p, v: p.cross(
        v.ids, v.vectors
    ),
    "node %5 (cross): x has 2 levels; expected 1": lambda p, v: p.cross(v.lists, v.ids),
    "node %5 (cutoff): x is dense; expected a Ragged": lambda p, v: p.cutoff(v.table, 1),
    "node %5 (cutoff): keep has dtype float32; expected": lambda p, v: p.cutoff(v.ids, v.table),
    "node %5 (cutoff): drop is 'up'; expected 'left'": lambda p, v: p.cutoff(v.ids, 1, "up"),
    "node %5 (to_dense): fill is 0.5, which int64": lambda p, v: p.to_dense(v.ids, fill=0.5),
    "node %5 (to_dense): widths is [1]; expected one width": lambda p, v: p.to_dense(v.lists, [1]),
    "node %5 (to_dense): x has dtype string": lambda p, v: p.to_dense(v.words),
    "node %6 (to_dense): x has several parts; pick one of .kept, .dropped, .padded": (
        lambda p, v: p.to_dense(p.cutoff(v.ids, 1))
    ),
    "node %7 (hash_strings): x has dtype int64; expected string": lambda p, v: p.hash_strings(
        p.cutoff(p.hash_strings(v.words), 1).kept
    ),
    "node %5 (bmm_add): dense has shape (None, 4); expected [rows, K, N]": (
        lambda p, v: p.bmm_add(v.vectors, v.table)
    ),
    "node %6 (bmm_add): K in x and dense differ: 8 and 3": lambda p, v: p.bmm_add(
        v.vectors, p.tile(v.ids, v.table, 3)
    ),
    "node %6 (concat): the item shapes of left and right differ: (4,) and (8,)": (
        lambda p, v: p.concat(p.tile(v.ids, v.table, 1), v.vectors)
    ),
    "node %5 (make_ragged): offsets has dtype float32": lambda p, v: p.make_ragged([1], v.table),
    "node %5 (make_ragged): weights has dtype int64": lambda p, v: p.make_ragged([1], v.ids, [1]),
    "node %5 (modulo): x is a Value of another pipeline": lambda p, v: p.modulo(
        Pipeline().input("x"), 2
    ),
    "node %5 (tile): table needs a gradient; make it a dense input": lambda p, v: p.tile(
        v.ids, torch.ones(2, requires_grad=True), 1
    ),
    "node %5 (input): there is already an input named 'ids'": lambda p, v: p.input("ids"),
    "node %5 (input): dtype is 'complex64'; expected one of": lambda p, v: p.input(
        "z", "complex64"
    ),
    "node %5 (input): a dense input has no levels": lambda p, v: p.input("z", levels=1, dense=True),
    "keep['b'] is missing": lambda p, v: p.cutoff({"a": v.ids, "b": v.ids}, {"a": 1}),
    "output 'o': of a cutoff, pick .kept": lambda p, v: p.output("o", p.cutoff(v.ids, 1)),
    "output 'o': 3 is not a Value of this pipeline": lambda p, v: p.output("o", 3),
    "output 'o': expected a name that no other": lambda p, v: [p.output("o", v.ids) for _ in "12"],
}


class Declared:
    def __init__(self, p):
        self.ids = p.input("ids", "int64", levels=1, shape=())
        self.lists = p.input("lists", "int64", levels=2)
        self.vectors = p.input("vectors", "float32", levels=1, shape=[8])
        self.words = p.input("words", str)
        self.table = p.input("table", torch.float32, dense=True, shape=[None, 4])


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    p = Pipeline()
    with pytest.raises(InvalidArgumentError) as caught:
        MISTAKES[message](p, Declared(p))
    assert message in str(caught.value)


def test_a_refused_node_is_not_added():
    p = Pipeline()
    with pytest.raises(InvalidArgumentError):
        p.modulo(p.input("x"), 0)
    assert (len(p.nodes), len(p.results)) == (1, 1)


def test_constants_are_copied():
    p, table = Pipeline(), np.ones(3)
    p.tile(p.input("x"), table, 1)
    table[:] = 0
    assert p.nodes[1].table.tolist() == [1, 1, 1]


def test_a_call_on_many_features_adds_a_node_for_each():
    p = Pipeline()
    cuts = p.cutoff({name: p.input(name) for name in "ab"}, {"b": 2, "a": 1}, drop="left")
    assert {name: cut.kept.spec.max_len for name, cut in cuts.items()} == {"a": 1, "b": 2}
    assert [node.drop for node in p.nodes[2:]] == ["left", "left"]


@pytest.mark.parametrize("suffix", ["json", "pb"])
def test_a_pipeline_that_release_0_1_saved_runs_unchanged(suffix):
    p = Pipeline.load(Path(__file__).with_name(f"pipeline_format1.{suffix}"))
    clicks, tags = Ragged.from_lists([[1, 2, 3], [4]]), Ragged.from_lists([["a"], []])
    out = kernels.run(p, {"clicks": clicks, "tags": tags, "price": [3.6, 0.1]})
    assert out["history"].tolist() == [[2, 3], [4, -1]]
    assert out["crossed"].to_lists() == [[475, 782], []]
    assert (out["band"].tolist(), out["vectors"].tolist()) == ([2, 0], [[0.5], [2.0]])
    assert p.to_bytes() == Path(__file__).with_name("pipeline_format1.pb").read_bytes()
