"""The server hands callers' arguments to the ops as they come, and trusts their checks."""

import tracemalloc
from contextlib import suppress
from itertools import combinations, product

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.core import ops
from jagtree.core.dtypes import BFLOAT16
from jagtree.core.errors import JagtreeError, TooLargeError
from jagtree.core.ops import OPS, select_inputs
from jagtree.core.ragged import DenseBatch, Features
from jagtree.core.strings import Strings
from jagtree.kernels import Pipeline, Ragged, RaggedBatch
from jagtree.kernels.budget import Budget
from jagtree.kernels.compiler.plan import Plan
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute

pytestmark = pytest.mark.filterwarnings("error")

HUGE = 2**40
X = Ragged.from_lists([[1, 0, 1], [0]])
MANY = {"a": X, "b": X}
VECTORS = Ragged(np.ones((4, 2)), [0, 3, 4])
HOLLOW = Ragged(np.empty((HUGE, 0)), [0, 1, HUGE])
"""Claims a vast size, and costs its sender nothing."""

ODD = [
    *(None, True, -1, 0, 1, HUGE, 2**63 - 1, 2**63, -(2**70), 10**400, 1.5, np.nan, np.inf, 1j),
    *("", "left", "longest", "broadcast", b"left", "\ud800", ["left", "right"], ((), ())),
    *([], [[]], [None], [1, "a"], [1, 2], (0, 1, 2), [[1], [1, 2]], [[0, 2], [0, 1, 2]]),
    *([HUGE, HUGE], [2**63 - 1] * 2, [2**64, 1], [0, 1, HUGE], [0, 2**62, 2**63 - 1]),
    *([X], [MANY], [np.ones(2), np.ones((2, 2))], ops.Halves(X, X), (X.layout, X.layout)),
    *({}, {"a": 1}, {"a": 1, "b": 2}, {"a": None, "b": [1]}, {"a": X, "b": "c"}, {1: X, "a": X}),
    *({"a": HUGE, "b": 2**63 - 1}, {"a": MANY, "b": {}}, {"a": HOLLOW, "b": HOLLOW}, MANY),
    *(np.array(1), np.array("left"), np.array([]), np.array([1, 0], np.uint64), np.ones(2, bool)),
    *(np.ones((2, 2), np.int8), np.ones((2, 2, 2)), np.ones((1,) * 32), np.zeros(2, "M8[s]")),
    *(np.zeros(shape, BFLOAT16) for shape in [(), 0, 2]),
    *(np.empty(shape) for shape in [(HUGE, 0), (0, HUGE), (2, HUGE, 0), (2, 0, HUGE), (2**59, 0)]),
    *(np.empty(shape, np.int64) for shape in [(HUGE, 0), (0, HUGE), (2, 0)]),
    *(Strings.from_list(["left", "x"]), Strings.from_list([]), np.array([None, X], object)),
    *(torch.ones(2), torch.eye(2).to_sparse(), X.layout, HOLLOW.layout),
    *(X, VECTORS, HOLLOW, Ragged([], [0]), Ragged(np.empty((0, HUGE)), [0, 0, 0])),
    *(Ragged.from_lists([["a"], []]), Ragged.from_lists([[[1], []], []])),
    *(Ragged([1], [[0, 1]] * 70), Ragged([1], [0, 0, 1], max_len=2**63 - 1)),
    Ragged(np.empty((1, 0)), [0, 1, 1], [1.0]),
    RaggedBatch(["a", "b"], [1, 0], [0, 1, 2]),
    DenseBatch(("a", "b"), np.arange(2), [(1,), (1,)]),
]

CALLS = [
    (ops.Cutoff, {"x": X, "keep": 1, "drop": "left", "pad": "left"}),
    (ops.Cutoff, {"x": MANY, "keep": 1, "drop": "left"}),
    (ops.Cross, {"x": X, "y": X, "duplicates": "sum", "rows": "equal", "buckets": 3}),
    (ops.ToDense, {"x": X, "widths": 2, "fill": 1, "drop": "left", "pad": "left"}),
    (ops.ToDense, {"x": MANY, "widths": None, "fill": 1, "pad": "left"}),
    (ops.FromDense, {"dense": np.ones((2, 2)), "fill": 1}),
    (ops.Unpad, {"dense": np.ones((2, 3)), "offsets": X, "pad": "left"}),
    (ops.ToSparse, {"x": X}),
    (ops.Tile, {"x": X, "table": np.ones((2, 2)), "width": 2, "pad": "left"}),
    (ops.Tile, {"x": MANY, "table": np.ones((2, 2)), "width": 2, "pad": "left"}),
    (
        ops.TopkIndex,
        {
            "offsets": X,
            "dropped": [0, 0],
            "padded": [0, 0],
            "topk": [[0], [1]],
            "rows": None,
            "drop": "left",
        },
    ),
    (ops.Concat, {"left": X, "right": X, "prefix": 1}),
    (ops.Split, {"x": X, "left": 1, "right": None, "prefix": 0}),
    (ops.BmmAdd, {"x": VECTORS, "dense": np.ones((2, 2, 2)), "bias": None}),
    (ops.HashStrings, {"x": ["a"], "kind": "farm"}),
    (ops.Modulo, {"x": X, "n": 2}),
    (ops.Bucketize, {"x": X, "bounds": [1]}),
    (
        ops.MakeRagged,
        {"values": [1], "offsets": [0, 1], "weights": None, "min_len": 0, "max_len": 1},
    ),
    (ops.WeightsOf, {"x": X}),
    (
        ops.Input,
        {"name": "x", "dtype": None, "levels": None, "max_len": 3, "dense": False, "shape": None},
    ),
]


class Tight(Budget):
    left = 1 << 20

    def reserve_bytes(self, count):
        assert count >= 0
        self.left -= count
        if self.left < 0:
            raise TooLargeError("over the budget")


def unpack(result):
    """Makes whatever a result makes only when asked."""
    if isinstance(result, Features):
        result = result.to_mapping()
    if hasattr(result, "items"):
        for each in result.values():
            unpack(each)
    for part in ("kept", "dropped", "padded", "offsets"):
        if hasattr(result, part):
            unpack(getattr(result, part))
    repr(result)


def directly(kind, arguments):
    op = kind(**arguments)
    return execute(op, Context(op.device(), Tight()))


def in_a_pipeline(kind, arguments):
    p = Pipeline()
    value = p.add(kind(**arguments))
    p.output("out", value.with_part("kept") if kind is ops.Cutoff else value)
    kernels.explain(p)
    return Plan(p).run(Context(None, Tight()), select_inputs(tuple(p.inputs), {"x": X}))


def crashes(run, kind, usual, changes):
    found = {}
    for change in changes:
        try:
            with suppress(JagtreeError):
                unpack(run(kind, usual | change))
        except Exception as error:
            found.setdefault(repr(error)[:100], repr(change)[:200])
    return found


every_call = pytest.mark.parametrize(("kind", "usual"), CALLS, ids=[op.op_name for op, _ in CALLS])


def test_every_op_is_tried_from_a_call_that_works():
    assert {kind for kind, _ in CALLS} == set(OPS.values())
    for kind, usual in CALLS:
        assert (in_a_pipeline if kind is ops.Input else directly)(kind, usual) is not None


@every_call
@pytest.mark.parametrize("run", [directly, in_a_pipeline])
def test_anything_in_one_slot(run, kind, usual):
    assert not crashes(run, kind, usual, ({name: odd} for name, odd in product(usual, ODD)))


@every_call
def test_anything_in_the_first_slot_and_another(kind, usual):
    first, *others = usual
    data = [odd for odd in ODD if isinstance(odd, np.ndarray | Ragged | dict | RaggedBatch)]
    changes = ({first: a, name: b} for a, name, b in product(data, others[:2], ODD))
    assert not crashes(directly, kind, usual, changes)


@pytest.mark.parametrize(
    "names", list(combinations(["values", "offsets", "weights", "max_len"], 2))
)
def test_anything_in_a_ragged(names):
    changes = (dict(zip(names, pair)) for pair in product(ODD, ODD))
    usual = {"values": [1, 2], "offsets": [0, 2]}
    assert not crashes(lambda kind, arguments: kind(**arguments), Ragged, usual, changes)


def test_anything_in_a_batch():
    usual = {"names": ["a", "b"], "values": [1, 2], "offsets": [0, 1, 2], "rows": None}
    changes = ({name: odd} for name, odd in product(usual, ODD))
    assert not crashes(lambda kind, arguments: kind(**arguments), RaggedBatch, usual, changes)


def fanned_out(build, **inputs):
    """A small graph that reads one input many times."""
    p = Pipeline()
    values = {name: p.input(name, dense=not isinstance(x, Ragged)) for name, x in inputs.items()}
    for index in range(500):
        p.output(str(index), build(p, index, **values))
    return Plan(p).run, Features.of(inputs)


def called(op):
    return (lambda context, _: execute(op, context)), None


N = 200_000
ONE_ROW = Ragged(np.arange(N), [0, N])
EMPTY_ROWS = Ragged([], np.zeros(N, np.int64))
BYTES = Ragged(np.zeros(50 * N, np.int8), [0, 50 * N])
OVERSIZED = {
    "to_dense": lambda: called(ops.ToDense(X, 10**8)),
    "to_dense of many": lambda: called(ops.ToDense(MANY, 10**8)),
    "cutoff of lists": lambda: called(ops.Cutoff(Ragged.from_lists([[[1]]]), 10**8)),
    "tile": lambda: called(ops.Tile(X, np.ones((2, N)), 100)),
    "tile of narrow ids": lambda: called(ops.Tile(BYTES, np.ones(2), 1)),
    "cross": lambda: called(ops.Cross(ONE_ROW, ONE_ROW)),
    "cross of narrow ids": lambda: called(ops.Cross(BYTES, BYTES)),
    "modulo": lambda: called(ops.Modulo(BYTES, 2)),
    "topk_index": lambda: called(ops.TopkIndex(BYTES, [0], [0], BYTES.values[None])),
    "bmm_add": lambda: called(ops.BmmAdd(Ragged(np.ones((N, 1)), [0, N]), np.ones((1, 1, 1000)))),
    "many cutoffs": lambda: fanned_out(lambda p, i, x: p.cutoff(x, i).kept, x=EMPTY_ROWS),
    "many crosses": lambda: fanned_out(
        lambda p, i, x: p.cross(x, p.modulo(x, i + 1)), x=EMPTY_ROWS
    ),
    "many aliases": lambda: fanned_out(
        lambda p, i, v, o: p.modulo(p.make_ragged(v, o, max_len=N + i), 2), v=np.arange(N), o=[0, N]
    ),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_an_oversized_result_is_refused_before_it_is_allocated(name):
    run, inputs = OVERSIZED[name]()
    with suppress(TooLargeError):  # loads the kernels
        run(Context(None, Tight()), inputs)
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError):
            run(Context(None, Tight()), inputs)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_in_process_a_result_must_fit_the_machine():
    with pytest.raises(TooLargeError, match=r"the result needs 16,384\.0 GiB; this machine has"):
        kernels.to_dense(X, HUGE)
