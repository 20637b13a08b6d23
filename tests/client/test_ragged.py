"""The clients against the library, which its own tests hold to the oracles."""

import asyncio
import pickle

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.client import (
    AsyncRaggedClient,
    InvalidArgumentError,
    JagtreeError,
    Pipeline,
    Ragged,
    RaggedBatch,
    RaggedClient,
    TooLargeError,
)
from jagtree.core.dtypes import FLOATS, NUMBERS
from jagtree.core.limits import MESSAGE_BYTES, PIECE_BYTES
from jagtree.core.ops import OPS
from jagtree.server.local import LocalServer
from tests.plain import plain
from tests.served import scrape

ONLY_IN_PIPELINES = {"input", "make_ragged", "weights_of"}
IDS = Ragged.from_lists([[1, 2, 2], [4], []], weights=[[0.5, 1, 2], [3], []])
TAGS = Ragged(np.array([7, 8, 9, 7], np.int32), np.array([0, 1, 3, 4], np.int32))
NESTED = Ragged.from_lists([[[1], [], [2, 3]], [], [[4]]])
WORDS = Ragged.from_lists([["a", "ünï"], [], [""]])
VECTORS = IDS.with_values(np.arange(8, dtype=np.float32).reshape(4, 2))
NOTHING = Ragged.from_lists([])
MIXED = {"ids": IDS, "tags": TAGS, "nested": NESTED, "again": IDS, "none": NOTHING}
PACKED = RaggedBatch(["a", "b"], np.arange(6), [0, 1, 3, 3, 6])
TABLE = np.arange(20.0).reshape(10, 2)

CALLS = [
    ("cutoff", (IDS, 2), {"drop": "left"}),
    ("cutoff", (NESTED, [1, 2, 3]), {"drop": ["left", "right", "left"], "pad": "left"}),
    ("cutoff", (WORDS, 1), {}),
    ("cutoff", (NOTHING, []), {}),
    ("cutoff", (MIXED | {"words": WORDS}, 2), {"pad": "left"}),
    ("cutoff", (PACKED, {"a": 1, "b": [0, 2]}), {"drop": {"a": "left", "b": "right"}}),
    ("cutoff", ({}, 1), {}),
    # The wire groups features by type, which must not reorder an option's rows.
    (
        "to_dense",
        ({"a": IDS, "b": TAGS, "c": IDS}, 4),
        {"pad": [["left"] * 3, ["right"] * 3, ["left", "right", "left"]]},
    ),
    ("cutoff", (IDS, 1), {"drop": np.array([True, False, True])}),
    ("cross", (IDS, TAGS), {}),
    ("cross", (TAGS, TAGS), {"buckets": 2**63, "duplicates": "first"}),
    ("cross", (IDS[:1], TAGS), {"rows": "broadcast"}),
    ("cross", (IDS[:2], TAGS), {"rows": "shortest"}),
    ("cross", (IDS, TAGS), {"rows": [1, 0, 0]}),
    ("to_dense", (IDS,), {"fill": 2**63 - 1}),
    ("to_dense", (NESTED, [2, None]), {"drop": "left", "pad": "left"}),
    ("to_dense", (MIXED,), {}),
    ("to_dense", (PACKED, {"a": [1], "b": None}), {"pad": np.array([["left", "right"]] * 2)}),
    ("to_dense", ({},), {}),
    ("from_dense", (np.array([[0, 1.5, -1], [-1, -1, -1]]),), {"fill": -1.0}),
    ("unpad", (np.arange(9).reshape(3, 3), TAGS), {"pad": "left"}),
    ("to_sparse", (IDS,), {}),
    ("to_sparse", (NESTED,), {}),
    ("tile", (IDS, TABLE, 2), {}),
    ("tile", ({"ids": IDS, "tags": TAGS}, TABLE, {"ids": 1, "tags": 3}), {"pad": "left"}),
    (
        "topk_index",
        (IDS, [1, 0, 0], [0, 1, 2], [[1, -1], [0, 1]]),
        {"rows": [0, 1], "drop": "left"},
    ),
    ("concat", (IDS, np.ones((3, 2), np.int64)), {"prefix": 1}),
    ("concat", (WORDS, WORDS), {}),
    ("split", (TAGS,), {"right": 1, "prefix": 1}),
    ("split", (IDS,), {"left": [0, 2, 2, 2]}),
    ("bmm_add", (VECTORS, np.ones((3, 2, 4), np.float16), np.ones((3, 4))), {}),
    ("hash_strings", (WORDS, "farm"), {}),
    ("hash_strings", (["a", "b"],), {}),
    ("modulo", ([[-1, 5]], 1000), {}),
    ("bucketize", (VECTORS, [1, 2.5]), {}),
]

MISTAKES = [
    ("cutoff", (IDS, -1), {}),
    ("cutoff", (MIXED, [1, 2, 3, 4, 5]), {}),
    ("cross", (IDS, VECTORS), {}),
    ("cross", (IDS, TAGS), {"rows": [0, 3, 0]}),
    ("to_dense", (MIXED,), {"fill": 2.75}),
    ("tile", (IDS, TABLE[:4], 2), {}),
    ("concat", (IDS, IDS), {"prefix": 1}),
    ("split", (IDS,), {"left": 1}),
]


def as_torch(argument):
    if isinstance(argument, Ragged):
        return argument.to("cpu")
    if type(argument) is dict:
        return {name: as_torch(each) for name, each in argument.items()}
    return torch.from_numpy(argument) if isinstance(argument, np.ndarray) else argument


def large_rows(seed, mean, *item, high=2**20):
    random = np.random.default_rng(seed)
    offsets = np.append(0, random.poisson(mean, 6000).cumsum())
    return Ragged(random.integers(0, high, (offsets[-1], *item)), offsets)


def test_every_op_is_among_the_calls():
    assert {name for name, _, _ in CALLS} == OPS.keys() - ONLY_IN_PIPELINES


@pytest.mark.parametrize("convert", [lambda argument: argument, as_torch], ids=["numpy", "torch"])
@pytest.mark.parametrize(("name", "args", "options"), CALLS, ids=[call[0] for call in CALLS])
def test_a_call_gives_what_the_library_gives(ops, name, args, options, convert):
    args = list(map(convert, args))
    expected, got = getattr(kernels, name)(*args, **options), getattr(ops, name)(*args, **options)
    assert plain(got) == plain(expected)
    assert not hasattr(expected, "keys") or list(got) == list(expected)


def test_asyncio_calls_run_at_once_and_give_the_same(server):
    calls = [
        *CALLS,
        ("cutoff", (large_rows(0, 300), 250), {}),
        ("cross", (large_rows(1, 4), large_rows(2, 15)), {}),
    ]

    async def all_calls(client):
        async with client:
            with pytest.raises(InvalidArgumentError, match="index into the table"):
                await client.tile(IDS, TABLE[:4], 2)
            return await asyncio.gather(*[getattr(client, n)(*a, **o) for n, a, o in calls])

    expected = [plain(getattr(kernels, n)(*a, **o)) for n, a, o in calls]
    assert list(map(plain, asyncio.run(all_calls(AsyncRaggedClient(server.address))))) == expected


def test_an_asyncio_client_outlives_its_event_loop(server):
    client = AsyncRaggedClient(server.address)
    assert [asyncio.run(client.modulo([n], 3)).item() for n in (4, 5)] == [1, 2]


@pytest.mark.parametrize(("name", "args", "options"), MISTAKES, ids=[call[0] for call in MISTAKES])
def test_a_mistake_raises_what_the_library_raises(ops, name, args, options):
    with pytest.raises(JagtreeError) as local:
        getattr(kernels, name)(*args, **options)
    with pytest.raises(type(local.value)) as remote:
        getattr(ops, name)(*args, **options)
    assert str(remote.value) == str(local.value)
    assert remote.value.status == "INVALID_ARGUMENT"


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_dtype_travels_and_comes_back_writable(ops, dtype):
    values = torch.tensor([1, 0, 1, 1]).to(getattr(torch, dtype))
    kept = ops.cutoff(Ragged(values, [0, 3, 4]), 2).kept.values
    assert (kept.dtype, kept.tolist()) == (values.dtype, [1, 0, 1])
    assert ops.cutoff(Ragged(values, [0, 3, 4]).numpy(), 2).kept.values.flags.writeable


@pytest.mark.parametrize("x", [IDS, NESTED, VECTORS.to("cpu"), Ragged.from_lists([[], [], []])])
@pytest.mark.parametrize("pad", ["left", "right", ["left", "right", "left"]])
@pytest.mark.parametrize("keep", [0, 2, [3, 1, 2]])
def test_a_remote_cut_is_padded_like_a_local_one(ops, x, keep, pad):
    local, remote = kernels.cutoff(x, keep, pad=pad), ops.cutoff(x, keep, pad=pad)
    assert plain(remote.to_dense(-1)) == plain(local.to_dense(-1))


def test_padding_beyond_memory_is_refused_on_both_sides(ops):
    for interface in (kernels, ops):
        with pytest.raises(TooLargeError):
            interface.cutoff(IDS, 2**62).to_dense()


@pytest.mark.parametrize("high", [2**20, 2**62])
def test_requests_and_replies_beyond_one_message_travel_in_pieces(ops, high):
    x = large_rows(3, 200, 2, high=high)
    strided = x.with_values(x.values[:, 0])
    for _ in range(2):  # the second to_dense knows that its reply is large
        np.testing.assert_array_equal(ops.to_dense(strided), kernels.to_dense(strided))
    np.testing.assert_array_equal(
        ops.cutoff(x, 150).kept.values, kernels.cutoff(x, 150).kept.values
    )


def test_a_request_at_the_limit_of_one_message_goes_through(ops):
    for size in range(MESSAGE_BYTES - 120, MESSAGE_BYTES + 1, 8):
        x = Ragged(np.ones(size, np.int8), [0, size])
        assert ops.cutoff(x, 3).kept.to_lists() == [[1, 1, 1]]


@pytest.mark.parametrize("buckets", [None, 7, 2**31 + 2**30])
@pytest.mark.parametrize(
    ("x_lengths", "y_lengths", "rows"),
    [
        ([0, 0, 600, 1, 0, 300, 0], [5, 0, 700, 1, 9, 900, 0], "equal"),
        ([4] * 20_000, [16] * 20_000, "equal"),  # each piece ends with a row
        ([300], [0, 400, 0, 3, 500, 0], "broadcast"),
        ([500, 0, 2], [400, 400, 7, 400], [0, 1, 2, 0]),
    ],
)
def test_a_cross_that_is_hashed_as_it_is_sent(ops, buckets, x_lengths, y_lengths, rows):
    x, y = (Ragged(np.arange(sum(n)), np.cumsum([0, *n])) for n in (x_lengths, y_lengths))
    expected = kernels.cross(x, y, rows=rows, buckets=buckets)
    got = ops.cross(x, y, rows=rows, buckets=buckets)
    assert expected.values.nbytes > 2 * PIECE_BYTES
    assert plain(got) == plain(expected)


@pytest.mark.parametrize("buckets", [None, 2**31])
@pytest.mark.parametrize("weights", [None, "ones", "float16", "float64", "repeats"])
def test_a_large_cross_sends_no_needless_bytes(server, ops, buckets, weights):
    x = large_rows(1, 4, high=2**62)
    y = large_rows(2, 15, high=9 if weights == "repeats" else 2**62)
    if weights == "ones":
        x = x.with_values(x.values, np.ones(len(x.values), np.float32))
    elif weights in FLOATS:
        x = x.with_values(x.values, (x.values % 7).astype(weights))
    expected = kernels.cross(x, y, buckets=buckets)

    before = bytes_out(server, "Cross")
    blocking = ops.cross(x, y, buckets=buckets)
    sent = bytes_out(server, "Cross") - before - 4 * (x.rows + 1)
    id_bytes = 8 if buckets is None else 4
    weight_bytes = 0 if weights in (None, "ones") else expected.weights.itemsize
    assert sent // len(expected.values) == id_bytes + weight_bytes

    awaited = asyncio.run(AsyncRaggedClient(server.address).cross(x, y, buckets=buckets))
    for got in (blocking, awaited):
        for part in ("values", "weights", "lengths"):
            np.testing.assert_array_equal(getattr(got, part), getattr(expected, part), strict=True)
            assert getattr(got, part).flags.writeable
            assert getattr(got, part).flags.aligned


def bytes_out(server, method):
    return scrape(server)("jagtree_payload_bytes_total", method=method, direction="out")


@pytest.mark.parametrize("first", [0, 2**40])
def test_features_that_are_not_contiguous_travel(ops, first):
    ids = np.arange(first, first + 24).reshape(6, 4)
    features = {name: Ragged(ids[:, n], [0, 2, 6]) for n, name in enumerate("abcd")}
    assert plain(ops.to_dense(features)) == plain(kernels.to_dense(features))


def test_a_tensor_that_needs_a_gradient_is_refused(ops):
    table = torch.ones(5, 2, requires_grad=True)
    with pytest.raises(InvalidArgumentError, match="needs a gradient"):
        ops.tile(IDS, table, 2)
    with torch.no_grad():
        assert ops.tile(IDS, table, 2).sum() == 6


def hundred_features():
    p = Pipeline()
    for n in range(100):
        p.output(f"out{n}", p.to_dense(p.cutoff(p.input(f"f{n}"), keep=1 + n % 3).kept))
    return p, {f"f{n}": Ragged.from_lists([[n] * (n % 5), [1, 2]]) for n in range(100)}


def test_a_pipeline_travels_once_and_ignores_other_inputs(server):
    pipeline, inputs = hundred_features()
    expected, sent = plain(kernels.run(pipeline, inputs)), []
    with RaggedClient(server.address) as client:
        for given in (inputs, inputs | {"other": object()}, RaggedBatch.from_features(inputs)):
            before = scrape(server)("jagtree_payload_bytes_total", method="Run", direction="in")
            outputs = client.run(pipeline, given)
            sent.append(
                scrape(server)("jagtree_payload_bytes_total", method="Run", direction="in") - before
            )
            assert plain(outputs) == expected
            assert list(outputs) == list(pipeline.outputs)
        with pytest.raises(InvalidArgumentError, match="input 'f7' is missing"):
            client.run(pipeline, {name: x for name, x in inputs.items() if name != "f7"})
    assert sent[0] >= sent[1] + len(pipeline.to_bytes())
    assert sent[1] == sent[2]


def test_the_graph_is_sent_again_to_a_server_that_does_not_know_it():
    pipeline, inputs = hundred_features()
    with LocalServer("--device", "cpu") as first:
        client = RaggedClient(first.address)
        expected = plain(client.run(pipeline, inputs))
    with LocalServer("--device", "cpu", "--listen", first.address) as second:
        assert plain(pickle.loads(pickle.dumps(client)).run(pipeline, inputs)) == expected
        assert scrape(second)("jagtree_calls_total", status="FAILED_PRECONDITION") == 1
