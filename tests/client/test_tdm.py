import asyncio
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from jagtree import kernels
from jagtree.client import (
    AsyncTDMClient,
    InvalidArgumentError,
    NotFoundError,
    TDMClient,
    UnknownIdError,
)
from tests.plain import plain
from tests.served import TREES, scrape

SAMPLES = [
    ("binary", [5, 4095, 5], {"negatives": 6}),
    ("binary", np.array([[1], [2]], np.int32), {"negatives": list(range(12)), "dtype": "int32"}),
    ("binary", torch.arange(3), {"negatives": 2, "output_positive": False, "layers": [11, 3]}),
    ("binary", [], {"negatives": 1}),
    ("binary", [1], {"negatives": 0, "output_positive": False}),
    ("binary", [7, -1], {"negatives": 1, "unknown": "mask", "first_row": 9}),
    ("binary", np.arange(-1, 4000), {"negatives": 9, "unknown": "mask", "first_row": 2**54}),
    ("sparse", [-(2**62), 2**55 - 2**62], {"negatives": 3}),
    ("words", ["ítem 7", "ítem 0"], {"negatives": 2}),
    ("shallow", [0, 2], {"negatives": 1}),
]


@pytest.fixture
def tdm(server):
    with TDMClient(server.address, "binary", seed=7) as client:
        yield client


@pytest.mark.parametrize(("tree", "items", "options"), SAMPLES)
def test_a_served_sample_is_the_librarys(server, tree, items, options):
    keys = {"seed": 2**64 - 1, "rank": 3}
    expected = plain(kernels.sample(TREES[tree], items, step=(1, 2), **keys, **options))

    async def with_asyncio():
        async with AsyncTDMClient(server.address, tree, **keys) as client:
            return await client.sample(items, step=(1, 2), **options)

    with TDMClient(server.address, tree, **keys) as client:
        assert plain(client.sample(items, step=(1, 2), **options)) == expected
    assert plain(asyncio.run(with_asyncio())) == expected


def test_a_reply_in_pieces_is_the_same_draw_and_carries_only_32_bit_nodes(server, tdm):
    items = np.arange(9000) % 4096
    before = scrape(server)("jagtree_payload_bytes_total", method="Sample", direction="out")
    batch, expected = (
        tdm.sample(items, 40, step=1),
        kernels.sample(TREES["binary"], items, 40, seed=7, step=1),
    )
    for name in ("nodes", "labels", "mask"):
        np.testing.assert_array_equal(getattr(batch, name), getattr(expected, name), strict=True)
        assert getattr(batch, name).flags.writeable
    after = scrape(server)("jagtree_payload_bytes_total", method="Sample", direction="out")
    assert after - before == 4 * batch.nodes.size > 8 * 2**20


def test_the_mask_is_not_taken_from_zeros(server):
    batch = TDMClient(server.address, "shallow").sample([0, 2], 1)
    assert batch.nodes.tolist() == [[0, 4, 7, 8], [4, 0, 0, 0]]
    assert batch.mask.tolist() == [[True] * 4, [True, True, False, False]]


def test_a_client_knows_its_tree(tdm):
    assert tdm.version == tdm.info().version == TREES["binary"].version
    assert tdm.info().layer_sizes == tuple(2**layer for layer in range(1, 13))
    assert (tdm.info().items, tdm.info().table_size) == (4096, 8191)
    assert tdm.latest() is not tdm
    assert tdm.latest().version == tdm.version
    assert tdm.server_info().trees.keys() == TREES.keys()


def leaves(client, **options):
    return client.sample([0], 6, **options).layer(-1).nodes[0, 1:].tolist()


def test_a_client_counts_its_steps_and_a_run_with_the_same_seed_repeats(server, tdm):
    run = [leaves(tdm) for _ in range(200)]
    assert len({leaf for draw in run for leaf in draw}) > 900  # of 1,040 expected
    assert leaves(tdm, step=0) not in run
    again = TDMClient(server.address, "binary", seed=7)
    assert [leaves(again), leaves(again.with_timeout(5)), leaves(again.latest())] == run[:3]
    assert leaves(pickle.loads(pickle.dumps(again))) == run[3]


def test_seed_0_is_a_seed_and_none_is_fresh(server):
    def first(seed):
        return leaves(TDMClient(server.address, "binary", seed=seed))

    assert first(0) == first(0)
    assert first(None) != first(None)


def test_the_rank_is_the_argument_else_torchs_else_the_variable(server, monkeypatch, tmp_path):
    assert TDMClient(server.address, "binary").rank == 0
    monkeypatch.setenv("RANK", "5")
    assert TDMClient(server.address, "binary").rank == 5
    assert TDMClient(server.address, "binary", rank=0).rank == 0
    script = f"""
import torch.distributed as distributed
from torch.testing._internal.distributed.fake_pg import FakeStore
from jagtree.client import TDMClient
distributed.init_process_group("fake", store=FakeStore(), rank=2, world_size=4)
print(TDMClient({server.address!r}, "binary").rank)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2\n"
    monkeypatch.setenv("RANK", "first")
    with pytest.raises(InvalidArgumentError, match="RANK is 'first'"):
        TDMClient(server.address, "binary")


def test_mistakes_are_named(server, tdm):
    with pytest.raises(UnknownIdError, match=r"items\[1\] is 4096"):
        tdm.sample([0, 4096], 1)
    with pytest.raises(InvalidArgumentError, match="start with a 0 for the root"):
        tdm.sample([0], [0] * 13)
    with pytest.raises(InvalidArgumentError, match="cannot hold the node id"):
        TDMClient(server.address, "sparse").sample([-(2**62)], 1, dtype="int32")
    with pytest.raises(NotFoundError, match="binary"):
        TDMClient(server.address, "films")
    with pytest.raises((NotFoundError, InvalidArgumentError), match="tree="):
        TDMClient(server.address)
    with pytest.raises(NotFoundError, match="0123456789abcdef"):
        TDMClient(server.address, "binary", version="0123456789abcdef")
