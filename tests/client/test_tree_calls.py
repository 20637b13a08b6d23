"""The tree calls through a real server with a small limit on results."""

import asyncio

import grpc
import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.client import AsyncTDMClient, CorruptTreeError, Ragged, TDMClient, TooLargeError
from jagtree.core.sansio import run_sync
from jagtree.core.wire import tree_copy
from jagtree.server.local import LocalServer
from jagtree.trees import Store, Tree, build_by_category
from jagtree.v1 import service_pb2 as pb
from jagtree.v1.values_pb2 import Tensor
from tests.kernels.test_tree_calls import Plain, hashed_scores, padded, score_of

RESULT_BYTES = 12 << 20
PLAIN = {"words": Plain("with gaps", strings=True), "sparse": Plain("sparse")}
ITEMS = np.arange(2**15)
TREES = {name: plain.tree for name, plain in PLAIN.items()} | {
    # One attribute alone is over the limit.
    "large": build_by_category(
        ITEMS,
        ITEMS % 7,
        weights=1 / (ITEMS + 1),
        attributes={"vector": np.arange(2**21, dtype=np.float32).reshape(-1, 64)},
    ),
    "flat": Tree.from_parents(
        range(5001),
        [-1, *[0] * 5000],
        range(5000),
        range(1, 5001),
        attributes={"text": ["x" * 99] * 5001},
    ),
}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees")
    for name, tree in TREES.items():
        Store(folder).publish(name, tree)
    with LocalServer("--trees", folder, "--max-result-bytes", str(RESULT_BYTES)) as server:
        yield server.address
        assert "Traceback" not in server.log


@pytest.fixture(params=["blocking", "asyncio"])
def call(request, address):
    """Calls a method of a new client, and gives its result."""

    async def awaited(tree, method, *args, **options):
        async with AsyncTDMClient(address, tree, seed=7) as tdm:
            return await getattr(tdm, method)(*args, **options)

    def blocking(tree, method, *args, **options):
        with TDMClient(address, tree, seed=7) as tdm:
            return getattr(tdm, method)(*args, **options)

    if request.param == "blocking":
        return blocking
    return lambda *args, **options: asyncio.run(awaited(*args, **options))


def assert_same(served, local):
    served, local = (each if isinstance(each, dict) else vars(each) for each in (served, local))
    assert list(served) == list(local)
    for name, expected in local.items():
        found = served[name]
        assert type(found) is type(expected)
        if isinstance(expected, Ragged):
            assert (found.to_lists(), found.device) == (expected.to_lists(), expected.device)
        elif hasattr(expected, "shape"):
            assert found.dtype == expected.dtype
            assert np.array_equal(np.asarray(found), np.asarray(expected))
            assert torch.is_tensor(found) or found.flags.writeable


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_each_call_gives_what_the_library_gives(call, name, kind):
    plain = PLAIN[name]
    items = [*plain.leaf, "?"] if name == "words" else kind([*plain.leaf, 1])
    nodes, weighted = kind([[*plain.ids, -99]]), {"distribution": "weight", "alpha": 0.5}
    for method, args, options in [
        ("sample", (items, 50), weighted | {"step": 1}),
        ("sample", (items, 1, False), weighted | {"step": 1, "layers": [1, 3]}),
        ("sample", (items, 3), {"distribution": "siblings", "step": 1}),
        ("sample", (items[:0], 3), weighted | {"step": 1}),
        ("ancestors", (items,), {"layers": [2]}),
        ("ancestors", (Ragged(items, [0, 2, 2, len(items)]),), {}),
        ("children", (nodes,), {}),
        ("children", (kind(plain.root),), {}),
        ("children", (nodes[:0],), {}),
        ("attributes", (nodes,), {}),
        ("attributes", (nodes, ["colour", "word"]), {}),
    ]:
        seed = {"seed": 7} if method == "sample" else {}
        local = getattr(kernels, method)(plain.tree, *args, unknown="mask", **options | seed)
        assert_same(call(name, method, *args, unknown="mask", **options), local)


def test_large_calls_travel_in_pieces(call):
    tree, options = TREES["large"], {"distribution": "weight", "step": 2, "dtype": "int32"}
    local = kernels.sample(tree, ITEMS[:3000], 30, seed=7, **options)
    assert_same(call("large", "sample", ITEMS[:3000], 30, **options), local)
    items = np.tile(ITEMS, 20)
    assert_same(
        call("large", "ancestors", items, layers=14), kernels.ancestors(tree, items, layers=14)
    )
    nodes = np.tile(tree.node_ids, 3)
    assert_same(call("large", "children", nodes), kernels.children(tree, nodes))
    assert_same(call("large", "attributes", ITEMS), kernels.attributes(tree, ITEMS))


@pytest.mark.parametrize("name", PLAIN)
def test_a_beam_as_wide_as_the_tree_equals_exhaustive_scoring(call, name):
    plain = PLAIN[name]
    exclude, k = [[], list(plain.leaf)[::2]], len(plain.leaf)
    found = call(name, "search", hashed_scores, np.arange(2), len(plain.ids), k, exclude=exclude)
    for query in range(2):
        best = [plain.item[leaf] for leaf in sorted(plain.item, key=score_of(query), reverse=True)]
        allowed = [item for item in best if item not in exclude[query]]
        assert found.items[query].tolist() == padded(allowed, k, plain.blank)


def test_asyncio_search_awaits_its_scores(address):
    async def score(queries, nodes):
        await asyncio.sleep(0)
        return hashed_scores(queries, nodes)

    async def search():
        async with AsyncTDMClient(address, "words") as tdm:
            return await tdm.search(score, torch.arange(1), 2, 3)

    assert asyncio.run(search()).items.tolist() == [PLAIN["words"].beam_search(score_of(0), 2, 3)]


def test_a_client_chooses_the_layers_that_the_library_does(address):
    for name in ("large", "words"):
        tdm = TDMClient(address, name, seed=7, rank=1)
        expected = kernels.choose_layers(TREES[name], 0.3, seed=7, rank=1, step=4)
        assert tdm.choose_layers(0.3, step=4) == expected


@pytest.mark.parametrize("name", TREES)
def test_a_copy_of_the_tree_is_whole(call, name):
    assert TREES["large"].attributes["vector"].nbytes > RESULT_BYTES
    copied, original = call(name, "tree").sections(), TREES[name].sections()
    assert copied.keys() == original.keys()
    assert all(np.array_equal(copied[section], original[section]) for section in original)


def test_a_copy_that_changed_on_the_way_is_refused():
    tree, contents = TREES["words"], pb.ReadTreeResponse()
    tree_copy.write_contents(contents, tree)

    def read(section, start):
        if not section:
            return contents, None
        part = tree_copy.part_of(tree, pb.ReadTreeRequest(section=section, start=start), 100)
        return None, part ^ (section == "weights")

    with pytest.raises(CorruptTreeError, match="does not match its checksum"):
        run_sync(tree_copy.copy_tree(read, tree.version))


@pytest.mark.parametrize(
    ("tree", "method", "args", "options"),
    [
        ("flat", "children", (np.zeros(100_000, int),), {}),
        ("flat", "attributes", (np.zeros(200_000, int),), {}),
        ("large", "attributes", (np.zeros(200_000, int),), {}),
        ("large", "ancestors", (np.zeros(200_000, int),), {}),
        ("large", "sample", (ITEMS[:6000], 30, True, "int32"), {"distribution": "weight"}),
    ],
)
def test_small_requests_with_large_results_are_refused(address, tree, method, args, options):
    with TDMClient(address, tree) as tdm, pytest.raises(TooLargeError, match="send fewer rows"):
        getattr(tdm, method)(*args, **options)


def ids(*values, dtype="int64", shape=None):
    data = np.array(values, dtype).tobytes()
    return Tensor(dtype=f"DATA_TYPE_{dtype.upper()}", shape=shape or [len(values)], data=data)


INVALID, NOT_FOUND = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND
WEIGHT = {"items": ids(0), "distribution": pb.DISTRIBUTION_WEIGHT}
BAD = [
    ("Sample", {"items": ids(0), "distribution": 9}, INVALID, "distribution is 'number 9'"),
    ("Sample", WEIGHT | {"alpha": float("inf")}, INVALID, "alpha is inf"),
    ("Sample", WEIGHT | {"tree": {"name": "flat"}}, INVALID, "has no weights"),
    ("Sample", {"items": ids(0), "alpha": 2}, INVALID, "alpha is 2.0"),
    ("Ancestors", {}, INVALID, "items: the tensor is missing"),
    ("Ancestors", {"items": ids(-1)}, INVALID, "is -1, which is not in the tree"),
    ("Ancestors", {"items": ids(0), "layers": [15]}, INVALID, "is 15; expected 0 to 14"),
    ("Ancestors", {"items": ids(0), "dtype": 99}, INVALID, "dtype is 'number 99'"),
    ("Children", {}, INVALID, "nodes: the tensor is missing"),
    ("Children", {"nodes": ids(0, shape=[2])}, INVALID, "it has 8 bytes"),
    ("Children", {"nodes": ids(0, dtype="float32")}, INVALID, "expected integers"),
    ("Children", {"nodes": ids(2**64 - 1, dtype="uint64")}, INVALID, "fits int64"),
    ("Children", {"nodes": ids(0, 2**40)}, INVALID, r"nodes\[1\] is 1099511627776"),
    ("Children", {"nodes": ids(0), "dtype": "DATA_TYPE_BOOL"}, INVALID, "dtype is 'bool'"),
    ("Children", {"nodes": ids(), "tree": {"name": "sparse"}, "dtype": 4}, INVALID, "cannot hold"),
    ("Attributes", {"nodes": ids(0), "names": ["size"]}, INVALID, "no attribute 'size'"),
    ("Attributes", {"nodes": Tensor(dtype=5, shape=[9], offset=0)}, INVALID, "payload of 0"),
    ("Attributes", {"nodes": ids(0), "tree": {}}, NOT_FOUND, "pass tree="),
    ("ReadTree", {"section": "../current"}, INVALID, "no section '../current'"),
    ("ReadTree", {"section": "next_id", "start": 2**64 - 1}, INVALID, "expected 0 to 8"),
    ("ReadTree", {"tree": {"name": "../large"}}, NOT_FOUND, "no tree is named"),
    ("ReadTree", {"tree": {"name": "large", "version": "a\0"}}, NOT_FOUND, "has no version"),
]


@pytest.mark.parametrize(("rpc", "fields", "status", "message"), BAD)
def test_bad_raw_messages_get_clean_statuses(address, rpc, fields, status, message):
    request = getattr(pb, f"{rpc}Request")(**{"tree": {"name": "large"}} | fields)
    path, frame = f"/jagtree.v1.JagtreeService/{rpc}", request.SerializeToString()
    with grpc.insecure_channel(address) as channel:
        for send in (
            lambda: channel.unary_unary(path)(frame, 30),
            lambda: list(channel.stream_stream(path + "InPieces")(iter([frame]), 30)),
        ):
            with pytest.raises(grpc.RpcError, match=message) as failure:
                send()
            assert failure.value.code() == status
