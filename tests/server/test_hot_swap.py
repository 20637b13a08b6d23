"""A server that follows its store. Tests that count polls and loads drive a Catalog themselves."""

import multiprocessing
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from prometheus_client import CollectorRegistry
from torch.utils.data import DataLoader

from jagtree import kernels
from jagtree.client import CorruptTreeError, JagtreeError, NotFoundError, TDMClient, TooLargeError
from jagtree.client.connection import Connection
from jagtree.server import retention
from jagtree.server.catalog import Catalog
from jagtree.server.local import LocalServer
from jagtree.server.placement import Placement
from jagtree.server.settings import Settings
from jagtree.trees import Store, build_by_category
from tests.kernels.test_tree_calls import Plain
from tests.served import scrape
from tests.server.running import Load, jagtree

ITEMS = np.arange(256)
FIRST, SECOND, THIRD, FOURTH = (
    build_by_category(ITEMS, ITEMS % kinds, weights=ITEMS + 1) for kinds in (2, 3, 5, 7)
)
SIZE = sum(section.nbytes for section in FIRST.sections().values())


def eventually(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it did not happen")


def point_at_damaged(store, name, tree, damage):
    """As a careless copy into the store would."""
    staging = Store(store.folder / ".staging")
    staging.publish(name, tree, renumber=True)
    whole = staging.path(name)
    (store.folder / name / whole.name).write_bytes(damage(whole.read_bytes()))
    (draft := store.folder / name / "draft").write_text(tree.version)
    draft.replace(store.folder / name / "current")


def flipped(data):
    return data[:-1000] + bytes([data[-1000] ^ 1]) + data[-999:]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("trees"))


@pytest.fixture(scope="module")
def live(store):
    with LocalServer("--trees", store.folder, "--poll-seconds", "0.05") as server:
        yield server
        assert "Traceback" not in server.log


def switched(live, name, tree):
    eventually(lambda: scrape(live)("jagtree_tree_version", tree=name, version=tree.version))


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


class Driven:
    """A catalog that polls only when told to, and the versions that it has read from disk."""

    def __init__(self, folder, monkeypatch, trees, **settings):
        self.store, self.registry, self.loads = Store(folder), CollectorRegistry(), []
        for tree in trees:
            self.store.publish("t", tree, renumber=True)
        settings = Settings(folder, poll_seconds=3600, **settings)
        self.catalog, load = Catalog(settings, Placement("cpu"), self.registry), Store.load_with

        def counted(store, read, name, version):
            self.loads.append(version)
            return load(store, read, name, version)

        monkeypatch.setattr(Store, "load_with", counted)
        self.poll = self.catalog._poll
        self.poll()

    def version(self, wanted=None, name="t"):
        return self.catalog.find(name, wanted.version if wanted else "")[1].version

    def metric(self, name, **labels):
        return self.registry.get_sample_value(f"jagtree_tree_{name}", labels)


@pytest.fixture
def driven(tmp_path, monkeypatch):
    return lambda *trees, **settings: Driven(tmp_path, monkeypatch, trees, **settings)


def test_a_replica_that_has_not_polled_serves_what_was_just_published(driven):
    replica = driven(FIRST, pinned_tree_bytes=0)
    replica.store.publish("t", SECOND, renumber=True)
    replica.store.publish("new", THIRD, renumber=True)
    assert replica.catalog.current["t"].version == FIRST.version
    assert replica.version(SECOND) == replica.version() == SECOND.version
    assert replica.version(name="new") == THIRD.version
    with pytest.raises(TooLargeError, match="raise --pinned-tree-bytes"):
        replica.version(FIRST)


def test_a_version_is_loaded_once_however_many_ask(driven):
    replica, together = driven(FIRST, SECOND), threading.Barrier(16)

    def ask(_):
        together.wait(30)
        return replica.version(FIRST)

    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(ask, range(16))) == {FIRST.version}
    assert replica.loads == [SECOND.version, FIRST.version]


def test_the_versions_used_last_stay_within_the_budget(driven):
    replica = driven(FIRST, SECOND, THIRD, FOURTH, pinned_tree_bytes=int(2.5 * SIZE))
    for tree in (FIRST, SECOND, FIRST, THIRD, FIRST, SECOND):
        assert replica.version(tree) == tree.version
    assert replica.loads == [tree.version for tree in (FOURTH, FIRST, SECOND, THIRD, SECOND)]
    assert replica.metric("loaded_bytes") == 3 * SIZE


def test_a_version_in_use_stays_beyond_the_budget_until_it_is_idle(driven, monkeypatch):
    replica = driven(FIRST, pinned_tree_bytes=0)
    replica.version()
    replica.store.publish("t", SECOND, renumber=True)
    replica.poll()
    replica.poll()
    assert replica.version(FIRST) == FIRST.version
    monkeypatch.setattr(retention, "BUSY_SECONDS", 0)
    replica.poll()
    assert replica.metric("loaded_bytes") == SIZE


def test_a_pruned_version_gives_way_to_no_stored_one_and_goes_once_abandoned(driven, monkeypatch):
    replica = driven(FIRST, SECOND, THIRD, FOURTH, pinned_tree_bytes=int(2.5 * SIZE))
    replica.version(FIRST)
    assert replica.store.prune("t") == [FIRST.version]
    replica.poll()
    for tree in (SECOND, THIRD, SECOND, FIRST):
        assert replica.version(tree) == tree.version
    assert replica.metric("loaded_bytes") == 3 * SIZE
    monkeypatch.setattr(retention, "BUSY_SECONDS", 0)
    replica.poll()
    assert replica.version(FIRST) == FIRST.version
    monkeypatch.setattr(retention, "PRUNED_SECONDS", 0)
    replica.poll()
    with pytest.raises(NotFoundError, match="pruned"):
        replica.version(FIRST)


def test_pruned_versions_that_fill_the_budget_fail_no_call_on_a_stored_one(driven):
    replica = driven(FIRST, SECOND, THIRD, pinned_tree_bytes=int(1.5 * SIZE))
    replica.version(FIRST)
    replica.store.prune("t", keep=2)
    replica.poll()
    for tree in (SECOND, FIRST, SECOND, FIRST):
        assert replica.version(tree) == tree.version
    assert replica.metric("loaded_bytes") == 2 * SIZE


def test_a_staged_version_is_served_only_to_those_who_name_it(driven):
    replica = driven(FIRST)
    for name in ("t", "new"):
        replica.store.publish(name, SECOND, current=False)
        replica.poll()
        assert replica.version(SECOND, name) == SECOND.version
    assert {name: tree.version for name, tree in replica.catalog.current.items()} == {
        "t": FIRST.version
    }


def test_a_damaged_file_is_read_once_until_it_changes(driven):
    replica = driven(FIRST)
    point_at_damaged(replica.store, "t", SECOND, flipped)
    for _ in range(3):
        replica.poll()
        with pytest.raises(CorruptTreeError):
            replica.version(SECOND)
    assert replica.loads == [FIRST.version, SECOND.version]
    assert replica.metric("load_failures_total", tree="t") == 1
    replica.store.publish("t", SECOND, renumber=True)
    replica.poll()
    assert replica.version() == SECOND.version


@pytest.mark.parametrize("pointer", ["", "garbage", "0" * 16, None])
def test_a_damaged_or_lost_pointer_changes_nothing(driven, tmp_path, pointer):
    replica, path = driven(FIRST, SECOND), tmp_path / "t" / "current"
    path.unlink() if pointer is None else path.write_text(pointer)
    replica.poll()
    replica.poll()
    assert replica.version() == SECOND.version
    assert pointer is None or replica.version(FIRST) == FIRST.version
    assert replica.metric("load_failures_total", tree="t") == 1


def test_a_tree_is_warm_before_it_is_current_and_is_not_if_warming_fails(driven, monkeypatch):
    replica, current_while_warming = driven(FIRST), []

    def warm_tree(_, tree):
        current_while_warming.append(replica.version())
        raise MemoryError("in /srv/trees")

    monkeypatch.setattr(Placement, "warm_tree", warm_tree)
    replica.store.publish("t", SECOND, renumber=True)
    replica.poll()
    assert current_while_warming == [replica.version()] == [FIRST.version]
    with pytest.raises(JagtreeError, match=r"the server's log says why$"):
        replica.version(SECOND)


def test_callers_create_no_series(driven):
    replica = driven(FIRST)
    for name, version in [("x", ""), ("../t", ""), ("t", "0" * 16), ("t" * 999, "y"), ("t", "/")]:
        with pytest.raises(NotFoundError):
            replica.catalog.find(name, version)
    series = [sample for family in replica.registry.collect() for sample in family.samples]
    assert {label for each in series for label in each.labels.values()} == {"t", FIRST.version}


WARMED = """
import sys
from jagtree import kernels
from jagtree.kernels.cpu import inclusion, nodes, siblings, weight_tables, weighted
from jagtree.kernels.tree_calls import warm_tree_calls
from jagtree.trees import Store

def compiled():
    modules = inclusion, nodes, siblings, weight_tables, weighted
    found = [each for module in modules for each in vars(module).values()]
    return sum(len(getattr(each, "signatures", ())) for each in found)

for name in Store(sys.argv[1]).names():
    tree = Store(sys.argv[1]).load(name)
    warm_tree_calls(tree)
    before, dtype = compiled(), tree.node_ids.dtype
    for distribution in ("weight", "siblings"):
        kernels.sample(tree, tree.item_ids, 99, True, dtype, distribution=distribution)
    for ids in (tree.node_ids.tolist(), [tree.root], []):
        kernels.children(tree, ids), kernels.children(tree, ids, dtype=dtype)
        kernels.attributes(tree, ids)
    assert compiled() == before > 0, name
"""


def test_warming_a_tree_leaves_nothing_to_compile(tmp_path):
    trees = [FIRST, Plain("with gaps", strings=True).tree, Plain("sparse").tree]
    for number, tree in enumerate(trees):
        Store(tmp_path).publish(str(number), tree, renumber=True)
    subprocess.run([sys.executable, "-c", WARMED, tmp_path], check=True)
