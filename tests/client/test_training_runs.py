"""A run learns what it should across ranks, workers, checkpoints and swaps."""

import asyncio
import io
import json
import pickle
import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader

from jagtree import kernels
from jagtree.client import AsyncTDMClient, InvalidArgumentError, NotFoundError, TDMClient
from jagtree.server.local import LocalServer
from tests.client.ranks import NEW, OLD, Draws
from tests.shared import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(scope="module")
def address(store):
    with LocalServer("--trees", store.folder, "--device", "cpu") as server:
        yield server.address


@pytest.fixture
def run(store, address):
    """Makes a tree current under a name of this test's own, and gives a client for it."""
    name = f"tree-{len(store.names())}"

    def start(tree, **options):
        version = store.publish(name, tree, renumber=True)
        TDMClient(address, name, version=version)  # the server switches for this call
        return TDMClient(address, name, **options)

    return start


@pytest.fixture(scope="module")
def scenes(store, address):
    command = [sys.executable, ROOT / "tests/client/ranks.py", address, store.folder]
    return json.loads(subprocess.check_output(command, timeout=250).splitlines()[-1])


@pytest.mark.parametrize(
    ("scene", "versions"),
    [
        ("starting_across_a_swap", ["old", "old"]),
        ("two_clients_each", ["old", "old"]),
        ("latest_across_a_swap", ["old", "old"]),
        ("latest_after_that", ["new", "new"]),
        ("new_clients_after_a_swap", ["new", "new"]),
        ("one_rank_alone", ["new", None]),
        ("one_rank_has_polled", ["new", "new"]),
    ],
)
def test_ranks_get_one_version(scenes, scene, versions):
    assert scenes[scene] == versions


@pytest.mark.parametrize(
    ("scene", "rank"),
    [
        ("made_before_the_group", 1),
        ("one_rank_has_polled_and_comes_late", 0),
        ("one_rank_made_a_spare_client", 0),
    ],
)
def test_ranks_that_cannot_get_one_version_raise_and_name_both(scenes, scene, rank):
    assert scenes[scene][1 - rank] == "old"
    assert f"rank {rank} has version new" in scenes[scene][rank]
    assert "has old" in scenes[scene][rank]


def test_a_client_older_than_the_group_draws_by_its_rank_and_so_do_its_workers(scenes):
    expected = [kernels.sample(OLD, [0], 6, seed=7, step=0, rank=rank).nodes for rank in (0, 1)]
    assert scenes["draws"] == [[nodes.tolist()] * 3 for nodes in expected]
    assert scenes["draws"][0] != scenes["draws"][1]


def test_a_client_from_one_ranks_checkpoint_takes_the_rank_that_loads_it(run, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    saved = pickle.dumps(run(OLD))
    monkeypatch.setenv("RANK", "3")
    assert pickle.loads(saved).rank == 3


def first_row(tdm, items):
    return tdm.sample(items, 6).nodes[0].tolist()


def test_a_run_that_resumes_without_its_state_replays_no_draw(run):
    before, after = run(OLD, seed=7), run(OLD, seed=7)
    drawn = [first_row(before, [0, other]) for other in range(10)]
    drawn += [first_row(after, [0, other]) for other in range(10, 20)]
    assert len(set(map(tuple, drawn))) == 20


def test_a_state_dict_resumes_the_draws_on_their_version(run, address):
    tdm = run(OLD, seed=2**64 - 1, rank=1)
    tdm.choose_layers(0.5), first_row(tdm, [1])
    torch.save(tdm.state_dict(), checkpoint := io.BytesIO())
    expected = [first_row(tdm, [2]), tdm.choose_layers(0.5), first_row(tdm, [2])]

    resumed, state = run(NEW, rank=1), torch.load(io.BytesIO(checkpoint.getvalue()))
    twin = resumed.with_timeout(9)
    resumed.load_state_dict(state)
    assert (resumed.version, twin.version, resumed.seed) == (OLD.version, OLD.version, tdm.seed)
    assert [first_row(resumed, [2]), twin.choose_layers(0.5), first_row(twin, [2])] == expected

    other_rank = AsyncTDMClient(address, tdm.name, rank=2)
    other_rank.load_state_dict(json.loads(json.dumps(state)))
    assert asyncio.run(other_rank.sample([2], 6)).nodes[0].tolist() != expected[0]


def test_a_bad_state_changes_nothing(run):
    state = (tdm := run(OLD)).state_dict()
    for bad in (None, {}, state | {"draws": -1}, state | {"seed": None}):
        with pytest.raises(InvalidArgumentError, match="state"):
            tdm.load_state_dict(bad)
    with pytest.raises(NotFoundError):
        tdm.load_state_dict(state | {"version": "0" * 16, "seed": 1})
    assert tdm.state_dict() == state


def test_every_result_carries_its_version(run):
    tdm = run(OLD)
    calls = [
        ("sample", [0], 1),
        ("ancestors", [0]),
        ("children", [0]),
        ("attributes", [0]),
        ("search", lambda _, nodes: nodes * 1.0, [0], 2, 2),
    ]
    for name, *arguments in calls:
        for result in (getattr(tdm, name)(*arguments), getattr(kernels, name)(OLD, *arguments)):
            assert pickle.loads(pickle.dumps(result)).version == OLD.version
    assert tdm.sample([0], 1).layer(0).to("cpu").version == OLD.version


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_persistent_workers_follow_their_client(run, start_method):
    collate = Draws(run(OLD, seed=7))
    options = {"persistent_workers": True, "multiprocessing_context": start_method, "timeout": 120}
    loader = DataLoader(range(4), collate_fn=collate, num_workers=2, **options)

    def require_an_epoch_on(tree):
        for item, batch in enumerate(loader):
            expected = kernels.sample(tree, [item], 6, seed=7, step=0)
            assert (batch.version, batch.nodes.tolist()) == (tree.version, expected.nodes.tolist())

    require_an_epoch_on(OLD)
    run(NEW)
    assert collate.tdm.latest().version == NEW.version
    require_an_epoch_on(OLD)
    collate.tdm.move_to()
    require_an_epoch_on(NEW)
    collate.tdm.move_to(OLD.version)
    require_an_epoch_on(OLD)
    collate.tdm = collate.tdm.latest()
    require_an_epoch_on(NEW)
    collate.tdm.load_state_dict(collate.tdm.state_dict() | {"version": OLD.version})
    require_an_epoch_on(OLD)


def test_a_search_stays_on_its_version_while_its_client_moves(run, address):
    tdm = run(OLD)
    run(NEW)

    def score(_, nodes):
        tdm.move_to()
        return nodes * 1.0

    expected = kernels.search(OLD, lambda _, nodes: nodes * 1.0, [0], 2, 4)
    assert tdm.search(score, [0], 2, 4).items.tolist() == expected.items.tolist()

    async def moved():
        async with AsyncTDMClient(address, tdm.name, version=OLD.version) as served:
            await served.move_to()
            return (await served.sample([0], 1)).version

    assert tdm.version == asyncio.run(moved()) == NEW.version
