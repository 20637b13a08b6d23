"""Which versions a catalog loads and keeps. These tests drive its polls, and count its loads."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from jagtree.client import (
    CorruptTreeError,
    JagtreeError,
    NotFoundError,
    OverloadedError,
    TooLargeError,
)
from jagtree.kernels.tdm.table_cache import tables
from jagtree.server.catalog import retention
from jagtree.server.catalog.catalog import Catalog
from jagtree.server.metrics.calls import Metrics
from jagtree.server.placement import Placement
from jagtree.server.settings import Settings
from jagtree.server.transport.admission import Admission
from jagtree.trees import Store
from tests.kernels.test_tree_calls import Plain
from tests.server.swaps import FIRST, FOURTH, SECOND, THIRD, flipped, point_at_damaged

SIZE = sum(section.nbytes for section in FIRST.sections().values())


class Driven:
    """A catalog that polls only when told to, and the versions that it has read from disk."""

    def __init__(self, folder, monkeypatch, trees, **settings):
        metrics = Metrics()
        self.store, self.registry, self.loads = Store(folder), metrics.registry, []
        for tree in trees:
            self.store.publish("t", tree, renumber=True)
        settings = Settings(folder, poll_seconds=3600, **settings)
        self.admission = Admission(settings, 2)
        self.catalog = Catalog(settings, Placement("cpu"), metrics, self.admission)
        load = Store.load_with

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


def test_stored_versions_give_way_when_memory_is_short_and_pruned_ones_do_not(driven):
    replica = driven(FIRST, SECOND, THIRD, FOURTH)
    replica.admission.working_bytes = 2.5 * SIZE + tables.nbytes
    for tree in (SECOND, FIRST):
        assert replica.version(tree) == tree.version
        assert replica.metric("loaded_bytes") == 2 * SIZE
    assert replica.store.prune("t") == [FIRST.version]
    replica.poll()
    with pytest.raises(OverloadedError, match="no memory for"):
        replica.version(SECOND)
    assert replica.version(FIRST) == FIRST.version


def test_in_a_store_that_never_had_a_history_an_absent_version_is_not_found(driven, tmp_path):
    Store(tmp_path).publish("t", FIRST)
    (tmp_path / "t" / "history.json").unlink()
    with pytest.raises(NotFoundError, match="pruned, or never published"):
        driven().version(SECOND)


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
from jagtree.kernels.tdm import inclusion, nodes, siblings, weight_tables, weighted
from jagtree.kernels.tdm.calls import warm_tree_calls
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
