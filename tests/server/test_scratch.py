"""Whatever a served call allocates, it has reserved before."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from jagtree.client import Pipeline, Ragged, RaggedBatch
from jagtree.core import buffers, ops
from jagtree.core.arrays import cast
from jagtree.core.limits import MIB, Limits
from jagtree.core.ops import OPS
from jagtree.core.ragged import Features
from jagtree.core.strings import Strings
from jagtree.core.wire import graphs, op_calls
from jagtree.core.wire.rpcs import RPCS
from jagtree.core.wire.writer import Writer
from jagtree.kernels.tdm.table_cache import tables
from jagtree.server.handlers.endpoint import Endpoint
from jagtree.server.handlers.ops import OpHandlers
from jagtree.server.handlers.plans import PlanCache
from jagtree.server.handlers.tdm import TreeHandlers
from jagtree.server.placement import Placement
from jagtree.trees import Tree
from jagtree.v1 import service_pb2 as pb
from jagtree.v1.values_pb2 import RaggedBatch as RaggedBatchMessage

N = 1_000_000
UNRESERVED = 3.5 * MIB  # pieces on their way, for which every place has room


def rows(count=N, length=1, dtype="int8", levels=1, weights=None):
    inner = np.arange(count + 1, dtype=np.int32) * length
    offsets = [np.arange(count + 1, dtype=np.int32)] * (levels - 1) + [inner]
    ones = np.ones(count * length, np.int8)
    return Ragged(cast(ones, dtype), offsets, weights and cast(ones, weights))


def one_row(values):
    return Ragged(values, [0, len(values)])


def words(word=b"a", count=N):
    return Strings(word * count, np.arange(count + 1) * len(word))


def one_list(x):
    return Ragged(x.values, [np.array([0, x.rows]), *x.offsets])


def ones(*shape, dtype="int8"):
    return cast(np.ones(shape, np.int8), dtype)


def separate(x, count=4):
    return Features(tuple(names := [f"f{n}" for n in range(count)]), [], dict.fromkeys(names, x))


def packed(count=8, each=N // 8, length=0):
    x = rows(count * each, length)
    return RaggedBatch([f"f{n}" for n in range(count)], x.values, x.offsets)


def node(op, **arguments):
    """The arguments travel as they are, as another language's client may send them."""
    writer, request = Writer(), pb.RunRequest()
    request.node.op = op
    writer.entries(request.node.arguments, arguments)
    return "Run", request, writer


def cutoff(*arguments):
    return "Cutoff", op_calls.write_cutoff(writer := Writer(), ops.Cutoff(*arguments)), writer


def cross(*arguments, **options):
    op = ops.Cross(*arguments, **options)
    return "Cross", op_calls.write_cross(writer := Writer(), op), writer


def pipeline(build, inputs):
    p, writer, request = Pipeline(), Writer(), pb.RunRequest()
    given = [p.input(name, dense=not isinstance(x, Ragged)) for name, x in inputs.items()]
    for number, value in enumerate(build(p, *given)):
        p.output(str(number), value)
    writer.tensor(request.pipeline, np.frombuffer(graphs.encode(p).SerializeToString(), np.uint8))
    writer.bundle(request.inputs, Features.of(inputs))
    return "Run", request, writer


def chain(p, x, length):
    for n in range(length):
        x = p.modulo(x, n + 2)
    return [x]


def cut_counts(p, x):
    cuts = [p.cutoff(p.modulo(x, keep), keep) for keep in range(1, 9)]
    return [part for cut in cuts for part in (cut.dropped, cut.padded)]


def tree(leaves=2**10, strings=False):
    nodes, items = np.arange(2 * leaves - 1), np.arange(leaves)
    return Tree.from_parents(
        nodes,
        (nodes - 1) // 2,
        ["a" * (n + 1) for n in items] if strings else items,
        nodes[-leaves:],
        weights=(nodes % 3).astype(np.float64),
        attributes={"flag": ones(len(nodes), 1), "word": words(count=len(nodes))},
    )


TREES = {"small": tree(), "words": tree(2, strings=True), "wide": tree(2**19)}


def on_tree(rpc, ids, name="small", **fields):
    writer, request = Writer(), RPCS[rpc].request(tree=pb.TreeId(name=name), **fields)
    if ids is not None:
        writer.tensor(request.items if rpc in ("Sample", "Ancestors") else request.nodes, ids)
    return rpc, request, writer


def sample(distribution, ids, name="small", **fields):
    number = pb.Distribution.Value(f"DISTRIBUTION_{distribution}")
    return on_tree("Sample", ids, name, distribution=number, mask_unknown=True, **fields)


CALLS = {
    "cutoff": lambda: cutoff(rows(), 1),
    "cutoff by row": lambda: cutoff(rows(levels=2), ones(N), ones(N, dtype="bool")),
    "cutoff that pads lists": lambda: cutoff(rows(1, levels=3), N),
    "cutoff of strings": lambda: cutoff(one_row(words()), N),
    "cross of short rows": lambda: cross(rows(), rows()),
    "cross of a long row": lambda: cross(one_row(ones(4 * N)), rows(1)),
    "cross with a long result": lambda: cross(
        one_row(np.arange(2000)), one_row(np.arange(2000)), buckets=7
    ),
    "cross broadcast": lambda: cross(rows(1), rows(length=0), rows="broadcast"),
    "cross by rows": lambda: cross(rows(1), rows(), rows=ones(N) - 1),
    "cross of halves": lambda: cross(*[rows(1000, 4000, weights="bfloat16")] * 2),
    "to_dense nested": lambda: node("to_dense", x=rows(levels=3)),
    "to_dense with sides in words": lambda: node("to_dense", x=rows(), pad=words(b"left")),
    "to_dense with sides for many slots": lambda: node(
        "to_dense",
        x=rows(2, levels=2),
        widths=[8 * N, 0],
        pad=ones(2, dtype="bool"),
        drop=ones(2, dtype="bool"),
    ),
    "to_dense of separate features": lambda: node("to_dense", x=separate(rows(N // 2, levels=2))),
    "to_dense to unlike widths": lambda: node(
        "to_dense",
        x={"a": rows(1, levels=2), "b": rows(1, levels=2)},
        widths={"a": [N, 1], "b": [N, 2]},
    ),
    "to_dense of many names": lambda: node("to_dense", x=packed(100_000, 1, 1)),
    "to_dense of many messages": lambda: node("to_dense", x=separate(rows(1), 20_000)),
    "from_dense": lambda: node("from_dense", dense=ones(N, 1, 2)),
    "unpad": lambda: node("unpad", dense=ones(N, 1, 1, 1), offsets=rows(levels=3).offsets),
    "concat": lambda: node("concat", left=rows(levels=2), right=rows(levels=2), prefix=1),
    "concat of dense sides": lambda: node("concat", left=ones(N, 1), right=ones(N, 1), prefix=1),
    "concat of strings": lambda: node("concat", left=one_row(words()), right=one_row(words())),
    "concat with weights": lambda: node(
        "concat", left=rows(1, 4 * N, weights="bfloat16"), right=rows(1, 4 * N)
    ),
    "split": lambda: node("split", x=rows(length=2), left=rows().offsets[0], right=1, prefix=1),
    "split nested": lambda: node("split", x=rows(levels=3), left=1),
    "to_sparse": lambda: node("to_sparse", x=one_list(one_list(rows(1, 2 * N)))),
    "to_sparse of short rows": lambda: node("to_sparse", x=rows(levels=3)),
    "topk_index": lambda: node(
        "topk_index", offsets=rows().offsets[0], dropped=ones(N), padded=ones(N), topk=ones(N, 8)
    ),
    "topk_index by rows": lambda: node(
        "topk_index",
        offsets=[0, 1],
        dropped=[0],
        padded=[0],
        topk=ones(N, 1, dtype="uint64"),
        rows=ones(N) - 1,
    ),
    "tile": lambda: node("tile", x=rows(), table=ones(2), width=4),
    "tile of two types": lambda: node(
        "tile", x={"a": rows(1), "b": rows(1, dtype="int16")}, table=ones(2), width=N
    ),
    "tile of separate features": lambda: node(
        "tile", x=separate(one_row(np.ones(N, np.int64))), table=ones(2), width=1
    ),
    "bmm_add": lambda: node(
        "bmm_add",
        x=one_row(ones(4000, 1, dtype="bfloat16")),
        dense=ones(1, 1, 2000, dtype="bfloat16"),
    ),
    "bmm_add of mixed types": lambda: node(
        "bmm_add",
        x=one_row(ones(4000, 1, dtype="float16")),
        dense=ones(1, 1, 2000, dtype="float64"),
    ),
    "hash_strings": lambda: node("hash_strings", x=words()),
    "modulo": lambda: node("modulo", x=ones(4 * N), n=2),
    "bucketize": lambda: node("bucketize", x=ones(2 * N, dtype="uint64"), bounds=[1]),
    "bucketize halves": lambda: node("bucketize", x=ones(4 * N, dtype="bfloat16"), bounds=[1]),
    "bucketize by many floats": lambda: node(
        "bucketize", x=ones(1), bounds=ones(N, dtype="float16")
    ),
    "bucketize by many integers": lambda: node("bucketize", x=np.ones(1), bounds=ones(N)),
    "make_ragged": lambda: node(
        "make_ragged", values=ones(N), offsets=rows().offsets[0], max_len=1
    ),
    "weights_of": lambda: node("weights_of", x=rows()),
    "input as many outputs": lambda: pipeline(lambda p, x: [x] * 8, {"x": rows(length=0)}),
    "pipeline of stacked outputs": lambda: pipeline(
        lambda p, x: [p.modulo(x, n + 2) for n in range(4)], {"x": rows(1, N)}
    ),
    "pipeline of fused cuts": lambda: pipeline(
        lambda p, x: [p.to_dense(p.cutoff(x, n, "left").kept) for n in range(4)], {"x": rows()}
    ),
    "pipeline of counts": lambda: pipeline(cut_counts, {"x": rows(N // 4, 0)}),
    "pipeline on a batch": lambda: pipeline(
        lambda p, *xs: [p.cutoff(p.modulo(x, n + 2), 0).kept for n in range(8) for x in xs[:5]],
        packed(),
    ),
    "pipeline on bare offsets": lambda: pipeline(
        lambda p, v, o: [p.make_ragged(v, o, max_len=1)], {"v": ones(N), "o": rows().offsets[0]}
    ),
    "pipeline of many nodes": lambda: pipeline(lambda p, x: chain(p, x, 3000), {"x": rows(1)}),
    "Sample": lambda: sample("UNIFORM", ones(2 * N), layers=[9]),
    "Sample of strings": lambda: sample("UNIFORM", words(), "words"),
    "Sample among siblings": lambda: sample(
        "SIBLINGS", ones(N // 8), negatives_per_layer=2, omit_positive=True
    ),
    "Sample by weight": lambda: sample(
        "WEIGHT", ones(N // 8), negatives_per_layer=1, omit_positive=True
    ),
    "Sample with a new table": lambda: sample(
        "WEIGHT", ones(1), "wide", alpha=np.random.default_rng(len(tables._kept)).random()
    ),
    "Ancestors": lambda: on_tree("Ancestors", -ones(2 * N), layers=[0], mask_unknown=True),
    "Children": lambda: on_tree("Children", ones(N, dtype="int16") * 1000),
    "Children with strings": lambda: on_tree("Children", ones(N) - 1, "words"),
    "Attributes": lambda: on_tree("Attributes", -ones(N), mask_unknown=True),
    "ReadTree": lambda: on_tree("ReadTree", None, "wide", section="weights"),
}


class Ledger:
    """Stands in for a Permit, and notes how far memory ever ran ahead of what was reserved."""

    opened = size = request_bytes = peak = excess = 0
    is_slow = False

    def __init__(self):
        self.admission, self.caller, self._tables = (
            self,
            SimpleNamespace(active=True),
            tables.nbytes,
        )

    def settle(self):
        self.peak = tracemalloc.get_traced_memory()[1]
        self.excess = max(self.excess, self.peak - self.size)

    def reserve_bytes(self, count):
        self.settle()
        self.size += count

    def reserve_request_bytes(self, size):
        self.reserve_bytes(max(size - self.request_bytes, 0))
        self.request_bytes = max(size, self.request_bytes)

    def require_memory(self):
        self.reserve_bytes(tables.nbytes - self._tables)

    def receive(self, frames):
        return frames

    def send(self, frames, size):
        return frames

    def paused(self):
        raise AssertionError("every tree is loaded")

    def require_caller(self):
        pass

    def expect_slow_work(self):
        self.is_slow = True


def served(call, unary=False):
    (rpc, request, writer), limits, placement = call, Limits(), Placement("cpu")
    catalog = SimpleNamespace(find=lambda name, *_: (name, TREES[name]))
    handlers = TreeHandlers(catalog, placement, limits).by_rpc()
    handlers |= OpHandlers(placement, PlanCache(limits, 0)).by_rpc()
    health, counts = SimpleNamespace(has_served=True), SimpleNamespace(succeeded=id, failed=id)
    endpoint = Endpoint(RPCS[rpc], handlers[rpc], limits, health, None, counts)
    frames, ledger = list(writer.payload.pieces(request)), Ledger()
    tracemalloc.start()  # which sees NumPy's arrays, and those that Numba's kernels allocate
    try:
        if unary:
            endpoint.unary(ledger, *frames)
        else:
            sum(map(len, endpoint.in_pieces(ledger, iter(frames))))
        ledger.settle()
    finally:
        tracemalloc.stop()
    return ledger


@pytest.fixture(autouse=True)
def no_pool(monkeypatch):
    """A block from an earlier call would not be traced."""
    monkeypatch.setattr(buffers, "smallest_bytes", 2**62)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_reserves_what_it_allocates_and_not_far_more(name):
    served(CALLS[name]())  # compiles
    ledger = served(CALLS[name]())
    assert ledger.excess < UNRESERVED
    assert ledger.size < 10 * ledger.peak


def test_the_copy_of_a_unary_reply_is_reserved():
    ledger = served(node("to_dense", x=rows(1), widths=32 * MIB), unary=True)
    assert ledger.peak > 64 * MIB
    assert ledger.excess < UNRESERVED


def test_a_long_header_is_reserved_though_no_handler_reads_it():
    """tracemalloc does not see what protobuf allocates: here, at least a pointer for each."""
    _, request, _ = call = node("modulo", x=ones(1), n=2)
    request.inputs.ragged.extend([RaggedBatchMessage()] * N)
    assert served(call).size > 8 * N


def test_the_table_has_every_op_and_tree_call():
    assert {name.split()[0] for name in CALLS} >= {*OPS, *RPCS} - {"Info", "Cutoff", "Cross", "Run"}
