"""A server whose store hangs, is damaged, or is being restored."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from jagtree.client import CorruptTreeError, RaggedClient, TDMClient, UnavailableError
from jagtree.server.catalog import fetches
from jagtree.trees import Store
from tests.served import scrape
from tests.server.running import NOT_SERVING, SERVING, eventually, health, on_cpu
from tests.server.swaps import FIRST, ITEMS, SECOND, THIRD, HangingStore, flipped, point_at_damaged

POLLING = "--poll-seconds", "0.05"


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "trees")
    store.publish("t", FIRST)
    store.publish("t", SECOND, renumber=True)
    return store


def test_a_hung_store_holds_up_only_the_calls_that_need_it(store, tmp_path):
    hanging = HangingStore(store, tmp_path)
    with (
        on_cpu("--trees", hanging.path, *POLLING, "--max-calls-in-flight", "16") as server,
        ThreadPoolExecutor(40) as threads,
    ):
        tdm, ops = TDMClient(server.address, retries=0), RaggedClient(server.address, retries=0)
        with hanging.hung():
            eventually(lambda: scrape(server)("jagtree_store_lag_seconds") > 0.5)
            with pytest.raises(UnavailableError, match="tree 't' is still being read"):
                TDMClient(server.address, version=FIRST.version, retries=0)
            ranks = [
                threads.submit(TDMClient, server.address, version=FIRST.version, timeout=120)
                for _ in range(40)
            ]
            eventually(lambda: scrape(server)("jagtree_calls_total", status="UNAVAILABLE") > 400)
            for _ in range(20):
                assert tdm.sample(ITEMS, 1).version == SECOND.version
                assert ops.modulo([8], 7).tolist() == [1]
            assert health(server.address) == SERVING
        assert {rank.result().version for rank in ranks} == {FIRST.version}
        with hanging.hung():
            eventually(lambda: scrape(server)("jagtree_store_lag_seconds") > 0.5)
            server.process.terminate()
            assert server.process.wait(15) == 0


def test_few_calls_wait_for_a_fetch_and_a_late_one_is_kept_for_the_rest(monkeypatch):
    monkeypatch.setattr(fetches, "_WAIT_SECONDS", 0.5)
    monkeypatch.setattr(fetches, "_KEPT_SECONDS", 5)
    done, fetched, waiting = threading.Event(), [], []

    def ask(_=None):
        try:
            return flights.result(("t", "v"), lambda: waiting.append(1) or nullcontext(60))
        except UnavailableError:
            return None

    flights = fetches.Fetches(lambda *key: fetched.append(key) or done.wait(30), 2)
    with ThreadPoolExecutor(9) as threads:
        assert list(threads.map(ask, range(9))) == [None] * 9
    assert 1 <= len(waiting) <= 2
    done.set()
    assert eventually(ask)
    assert fetched == [("t", "v")]


def test_a_replica_is_not_serving_until_it_has_every_tree(store):
    store.publish("other", FIRST)
    with on_cpu("--trees", store.folder, *POLLING) as old:
        point_at_damaged(store, "t", SECOND, flipped)
        with on_cpu("--trees", store.folder, *POLLING) as new:
            assert (health(old.address), health(new.address)) == (SERVING, NOT_SERVING)
            assert scrape(new)("jagtree_ready") == 0
            assert TDMClient(new.address, "other").version == FIRST.version
            with pytest.raises(CorruptTreeError):
                TDMClient(new.address, "t")
            both = TDMClient([old.address, new.address], "t")
            assert {both.sample(ITEMS, 1).version for _ in range(20)} == {SECOND.version}
            store.publish("t", SECOND, renumber=True)
            eventually(lambda: health(new.address) == SERVING)


@pytest.mark.parametrize("lost", ["everything", "older versions"])
def test_a_store_that_is_being_restored_is_not_taken_for_pruned(store, tmp_path, lost):
    def loaded():
        return {each.version: each.pruned for each in tdm.server_info().loaded}

    with on_cpu("--trees", store.folder, *POLLING) as server:
        tdm = TDMClient(server.address)
        third = store.publish("t", THIRD, renumber=True)
        eventually(lambda: third in loaded())
        shutil.copytree(store.folder, tmp_path / "backup")
        if lost == "everything":
            shutil.rmtree(store.folder)
        else:
            for tree in (FIRST, SECOND):
                store.path("t", tree.version).unlink()
        time.sleep(0.5)
        assert loaded() == {SECOND.version: False, third: False}
        with pytest.raises(UnavailableError, match="missing from the store, and was not pruned"):
            TDMClient(server.address, version=FIRST.version, retries=0)
        shutil.copytree(tmp_path / "backup", store.folder, dirs_exist_ok=True)
        assert TDMClient(server.address, version=FIRST.version).version == FIRST.version
        store.prune("t", keep=1)
        eventually(lambda: loaded()[FIRST.version])
