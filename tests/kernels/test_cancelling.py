"""A slow kernel says so first, and stops between its chunks once its call is cancelled."""

import numpy as np
import pytest

from jagtree.core import ops
from jagtree.core.errors import CancelledError
from jagtree.core.strings import Strings
from jagtree.core.tdm.lookups import NodeQuery
from jagtree.core.tdm.sampling import Draw, Sample, columns_for
from jagtree.kernels import Ragged
from jagtree.kernels.budget import UNLIMITED, Budget
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute
from jagtree.kernels.jit import parallel
from jagtree.kernels.tdm.nodes import child_table
from jagtree.kernels.tdm.sampler import draw
from jagtree.trees import Tree
from tests.plain import plain

NODES = np.arange(2047)
TREE = Tree.from_parents(NODES, (NODES - 1) // 2, NODES[:1024], NODES[-1024:], weights=NODES + 1.0)


class Cancelling(Budget):
    """Cancelled once `chunks` have begun since the work was said to be slow."""

    def __init__(self, chunks):
        self.chunks, self.is_slow, self.checks = chunks, False, 0

    def expect_slow_work(self):
        self.is_slow = True

    def check_cancelled(self):
        self.checks += self.is_slow
        if self.checks > self.chunks:
            raise CancelledError("cancelled")


def rows(count, length, *item, dtype=np.int64):
    values = np.random.default_rng(0).integers(0, 9, (count * length, *item)).astype(dtype)
    return Ragged(values, np.arange(count + 1) * length)


def sample(distribution):
    call = Sample(NODES[:500], columns_for(TREE.layer_sizes, 9), Draw(0, 0, (0,)))
    call.distribution = distribution
    return lambda context: draw(context, TREE, call, "int64")


X, LONG = rows(300, 20), Ragged(np.arange(3000), [0, 3000])
OPS = [
    ops.BmmAdd(rows(3, 700, 8, dtype=np.float32), rows(3, 1, 8, 8, dtype=np.float32).values),
    ops.Cross(X, X),
    ops.Cross(LONG, rows(1, 5)),
    ops.Cutoff(X, 7),
    ops.Concat(X, X),
    ops.FromDense(X.values.reshape(300, 20)),
    ops.ToSparse(X),
    ops.Tile(X, np.arange(9), 5),
    ops.Modulo(X, 7),
    ops.Bucketize(X, [2, 5]),
    ops.HashStrings(Strings(bytes(300), np.arange(301))),
]
CALLS = {
    f"{n} {op.op_name}": lambda context, op=op: execute(op, context) for n, op in enumerate(OPS)
}
CALLS |= {name: sample(name) for name in ("uniform", "weight", "siblings")}
CALLS["children"] = lambda context: child_table(context, TREE, NodeQuery.of(NODES, "error"))


@pytest.fixture(autouse=True, params=[1, 3], ids=["one thread", "three threads"])
def threads(request, monkeypatch):
    """Every kernel here counts as slow."""
    monkeypatch.setattr(parallel, "_MIN_CHUNK_NANOSECONDS", 1)
    monkeypatch.setattr(parallel, "_SLOW_NANOSECONDS", 50)
    monkeypatch.setattr(parallel._pool, "threads", request.param)
    return request.param


@pytest.mark.parametrize("name", CALLS)
def test_chunks_change_no_result_and_none_begins_after_a_cancel(name, threads):
    expected = plain(CALLS[name](Context(None, UNLIMITED)))
    assert plain(CALLS[name](Context(None, patient := Cancelling(10**9)))) == expected
    assert patient.checks > 10
    with pytest.raises(CancelledError):
        CALLS[name](Context(None, cancelled := Cancelling(2)))
    assert cancelled.checks <= 2 + threads
