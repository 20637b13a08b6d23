"""A running server that follows its store."""

import multiprocessing
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from jagtree import kernels
from jagtree.client import CorruptTreeError, NotFoundError, TDMClient
from jagtree.client.connection import Connection
from jagtree.server.local import LocalServer
from jagtree.trees import Store
from tests.served import scrape
from tests.server.running import Load, eventually, jagtree
from tests.server.swaps import FIRST, ITEMS, SECOND, THIRD, flipped, point_at_damaged


@pytest.fixture(scope="module")
def live(store):
    with LocalServer("--trees", store.folder, "--poll-seconds", "0.05") as server:
        yield server
        assert "Traceback" not in server.log


def switched(live, name, tree):
    eventually(lambda: scrape(live)("jagtree_tree_version", tree=name, version=tree.version), 60)


def published(live, store, name, tree):
    store.publish(name, tree, renumber=True)
    switched(live, name, tree)
    return TDMClient(live.address, name, seed=7)


def test_a_new_name_a_swap_and_a_rollback_fail_no_call(live, store):
    bound, stop = published(live, store, "busy", FIRST), threading.Event()
    drawn = {t.version: kernels.sample(t, ITEMS, 3, seed=7, step=0).nodes for t in (FIRST, SECOND)}

    def keep_calling(client, versions):
        while not stop.is_set():
            tdm = client()
            assert np.array_equal(tdm.sample(ITEMS, 3, step=0).nodes, drawn[tdm.version])
            versions.add(tdm.version)

    pinned, followed = set(), set()
    with ThreadPoolExecutor(2) as pool:
        callers = pool.map(keep_calling, [lambda: bound, bound.latest], [pinned, followed])
        try:
            eventually(lambda: pinned and followed)
            store.publish("busy", SECOND, renumber=True)
            eventually(lambda: SECOND.version in followed)
            switched(live, "busy", SECOND)
            assert scrape(live)("jagtree_tree_version", tree="busy", version=FIRST.version) == 0
            store.rollback("busy")
            switched(live, "busy", FIRST)
        finally:
            stop.set()
            list(callers)  # raises what they raised
    assert (pinned, followed) == ({FIRST.version}, set(drawn))
    assert bound.latest().version == FIRST.version
    assert scrape(live)("jagtree_tree_version", tree="busy") == 1


class Batches:
    """Two epochs of eight batches each. A worker counts its own epochs, since it persists."""

    def __init__(self, tdm):
        self.tdm, self.epoch = tdm, 0

    def __len__(self):
        return 8

    def __getitem__(self, number):
        batch = self.tdm.sample(torch.arange(number, 256, 8), 3, step=(self.epoch, number))
        self.epoch += number >= 6  # the last batch of each of the two workers
        return batch.nodes, self.tdm.sample(torch.arange(8), 3, distribution="weight").nodes


def run_rank(address, name, rank, midway, out):
    torch.manual_seed(0)
    batches = Batches(TDMClient(address, name, seed=7, rank=rank))
    loader = DataLoader(batches, None, num_workers=2, persistent_workers=True, timeout=60)
    drawn = []
    for _ in range(2):
        for batch in loader:
            drawn.append(torch.cat(batch).numpy())
            if len(drawn) == 2:
                midway.wait(60)
                midway.wait(60)
    np.save(out, drawn)


def run_two_ranks(live, name, folder, meanwhile):
    context = multiprocessing.get_context("fork")
    midway, outs = context.Barrier(3), [folder / f"{rank}.npy" for rank in range(2)]
    ranks = [
        context.Process(target=run_rank, args=(live.address, name, rank, midway, out))
        for rank, out in enumerate(outs)
    ]
    for rank in ranks:
        rank.start()
    midway.wait(60)
    meanwhile()
    midway.wait(60)
    for rank in ranks:
        rank.join(60)
        assert rank.exitcode == 0
    return np.array([np.load(out) for out in outs])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_swap_changes_nothing_for_a_two_rank_run_nor_for_its_resumption(live, store, tmp_path):
    published(live, store, "run", FIRST)
    calm = run_two_ranks(live, "run", tmp_path, lambda: None)
    swapped = run_two_ranks(live, "run", tmp_path, lambda: published(live, store, "run", SECOND))
    assert np.array_equal(swapped, calm)
    assert len({batch.tobytes() for batch in swapped[:, :, 32:].reshape(32, -1)}) == 32

    with LocalServer("--trees", store.folder) as restarted:
        assert TDMClient(restarted.address, "run").version == SECOND.version
        resumed = TDMClient(restarted.address, "run", seed=7, rank=1, version=FIRST.version)
        for number in range(3, 8):
            batch = resumed.sample(ITEMS[number::8], 3, step=(1, number))
            assert np.array_equal(batch.nodes, calm[1, 8 + number, :32])


def test_a_job_outlives_the_pruning_of_its_version_and_status_shows_it(live, store):
    old = published(live, store, "pruned", FIRST)
    expected = old.sample(ITEMS, 3, step=0).nodes
    store.publish("pruned", THIRD, renumber=True)
    switched(live, "pruned", THIRD)
    published(live, store, "pruned", SECOND)
    store.prune("pruned", keep=1)
    eventually(lambda: f"{THIRD.version} of tree 'pruned', which was pruned" in live.log)
    assert np.array_equal(old.sample(ITEMS, 3, step=0).nodes, expected)
    lines = jagtree("status", live.address).stdout.splitlines()
    [line] = [line for line in lines if line.startswith("pruned") and FIRST.version in line]
    assert line.split()[2] == "pruned"
    assert "in use" in line

    with pytest.raises(NotFoundError, match=r"pruned.*Publish it again.*latest\(\)") as failure:
        TDMClient(live.address, "pruned", version=THIRD.version)
    assert str(store.folder) not in str(failure.value)


def test_a_job_goes_on_beside_a_replica_that_started_after_the_prune(live, store):
    published(live, store, "late", FIRST)
    bound = TDMClient(live.address, "late")
    store.publish("late", SECOND, renumber=True)
    store.prune("late", keep=1)
    with LocalServer("--trees", store.folder) as newcomer:
        bound.connection = Connection([live.address, newcomer.address])
        bound.close()
        assert {bound.children(0).version for _ in range(50)} == {FIRST.version}
        assert scrape(newcomer)("jagtree_calls_total", status="NOT_FOUND")


@pytest.mark.parametrize("workers", ["1", "2"])
def test_nothing_done_to_the_files_touches_a_loaded_tree(tmp_path, workers):
    store = Store(tmp_path / "trees")
    store.publish("t", FIRST)
    shutil.copytree(store.folder, tmp_path / "backup")
    path, opened = store.path("t"), store.load("t")
    expected = kernels.sample(FIRST, ITEMS, 3, seed=7, step=0).nodes
    flags = "--trees", store.folder, "--poll-seconds", "0.05", "--workers", workers
    with LocalServer(*flags, "--device", "cpu") as server:
        tdm = TDMClient(server.address, seed=7)

        def work(_):
            assert np.array_equal(tdm.sample(ITEMS, 3, step=0).nodes, expected)

        with Load(work, work, work) as load:
            for harm in (
                lambda: shutil.copytree(tmp_path / "backup", store.folder, dirs_exist_ok=True),
                lambda: path.write_bytes(bytes(path.stat().st_size)),
                lambda: path.write_bytes(b""),
                lambda: shutil.rmtree(store.folder),
            ):
                harm()
                load.advance(30)
        assert not scrape(server)("jagtree_worker_restarts_total")
        assert "Traceback" not in server.log
    assert np.array_equal(kernels.sample(opened, ITEMS, 3, seed=7, step=0).nodes, expected)


@pytest.mark.parametrize(
    ("name", "damage"),
    [("flipped", flipped), ("cut", lambda data: data[:5000]), ("empty", lambda _: b"")],
)
def test_a_damaged_file_never_replaces_a_good_tree(live, store, name, damage):
    tdm = published(live, store, name, FIRST)
    point_at_damaged(store, name, SECOND, damage)
    eventually(lambda: scrape(live)("jagtree_tree_load_failures_total", tree=name))
    assert f"version {SECOND.version} of tree '{name}' cannot be loaded" in live.log
    assert tdm.latest().tree().version == FIRST.version
    with pytest.raises(CorruptTreeError) as failure:
        TDMClient(live.address, name, version=SECOND.version)
    assert str(store.folder) not in str(failure.value)
    assert scrape(live)("jagtree_tree_load_failures_total", tree=name) == 1
    assert published(live, store, name, SECOND).version == SECOND.version
