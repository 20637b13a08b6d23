"""Several processes on one port."""

import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from jagtree.client import InvalidArgumentError, RaggedClient, TDMClient, UnavailableError
from jagtree.core.limits import GIB, MIB
from jagtree.server.process import listening
from jagtree.server.settings import Settings
from jagtree.trees import Store
from tests.served import TREES, scrape
from tests.server.faulty import HELD
from tests.server.running import Faults, Load, children, eventually, is_running, jagtree, on_cpu

IDS = np.arange(10)
CALLS = 32  # Linux gives each connection to a worker by chance: all to one, once in 2**31


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def pair(tmp_path_factory, faults):
    """Neither worker takes CALLS at a time."""
    Store(trees := tmp_path_factory.mktemp("trees")).publish("only", TREES["binary"])
    flags = "--workers", "2", "--trees", trees, "--max-calls-in-flight", str(CALLS - 1)
    with on_cpu(*flags, env=faults.env) as server:
        yield server
        workers = children(server.process.pid)
        server.stop()
        assert server.process.returncode == 0
        assert not any(map(is_running, workers))
        assert "Traceback" not in server.log


def test_one_busy_client_uses_every_worker_and_their_metrics_are_summed(pair, faults):
    ops, before = RaggedClient(pair.address, connections=CALLS), scrape(pair)
    with ThreadPoolExecutor(CALLS) as threads:
        with faults.gate_closed():
            calls = [threads.submit(ops.modulo, IDS, HELD) for _ in range(CALLS)]
            eventually(lambda: len(faults.journal) == CALLS)
            assert scrape(pair)("jagtree_calls_in_flight", method="Run") == CALLS
        assert all((call.result() == IDS).all() for call in calls)
    assert faults.holders == children(pair.process.pid)
    after = scrape(pair)
    for name, labels in [
        ("jagtree_calls_total", {"status": "OK"}),
        ("jagtree_call_seconds_bucket", {"phase": "total", "le": "+Inf"}),
    ]:
        assert after(name, method="Run", **labels) - before(name, method="Run", **labels) == CALLS
    assert after("jagtree_ready") == after("jagtree_tree_version") == 1
    assert after("process_resident_memory_bytes") > 200 * MIB
    assert after("process_cpu_seconds_total") > before("process_cpu_seconds_total") > 0


def copies_in(worker):
    """The trees that a process has mapped, by version and inode."""
    maps = Path(f"/proc/{worker}/maps").read_text()
    return set(re.findall(r"r--s \S+ \S+ (\d+) +/memfd:jagtree-(\w+)", maps))


def test_workers_share_one_copy_of_a_tree_and_divide_the_memory(pair):
    first, second = map(copies_in, children(pair.process.pid))
    assert first == second
    assert [version for _, version in first] == [TREES["binary"].version]
    assert RaggedClient(pair.address).server_info().limits.bytes_in_flight == 2 * GIB


def test_a_killed_worker_is_replaced_and_no_call_or_count_is_lost(pair):
    tdm = TDMClient(pair.address, seed=1)
    expected, victims = tdm.sample(IDS, 3, step=0).nodes, children(pair.process.pid)

    def work(_):
        assert (tdm.sample(IDS, 3, step=0).nodes == expected).all()

    with Load(work, work) as load:
        load.advance(50)
    before = scrape(pair)
    with Load(work, work) as load:
        for victim in victims:
            os.kill(victim, signal.SIGKILL)
        eventually(lambda: scrape(pair)("jagtree_worker_restarts_total") == 2)
        load.advance(20)
    assert len(children(pair.process.pid) - victims) == 2
    assert scrape(pair)("jagtree_calls_total") > before("jagtree_calls_total") >= 50


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_port_that_workers_hold_is_an_error(pair, workers):
    second = jagtree("serve", "--listen", pair.address, "--workers", workers, "--metrics", "off")
    assert (second.returncode, "another server holds it" in second.stderr) == (1, True)


def test_so_is_one_that_any_server_holds_or_that_workers_are_warming_up_for():
    def claim(address, workers):
        return listening.claim_address(Settings(listen=address, workers=workers))

    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as holder:
        for host in ("127.0.0.1", "localhost"):
            for workers in (1, 2):
                with pytest.raises(InvalidArgumentError, match="another server holds it"):
                    claim(f"{host}:{holder.getsockname()[1]}", workers).__enter__()
    with claim("127.0.0.1:0", 2) as address, pytest.raises(InvalidArgumentError, match="holds it"):
        claim(address, 2).__enter__()


def test_a_crash_loop_slows_down_and_no_worker_outlives_its_supervisor(tmp_path):
    with on_cpu("--workers", "2", env=Faults(tmp_path).env) as server:
        victim, survivor = children(server.process.pid)
        (tmp_path / "broken").touch()
        os.kill(victim, signal.SIGKILL)
        eventually(lambda: server.log.count("will be replaced") == 2)
        assert re.findall(r"pause=(\S+)", server.log) == ["0.5", "1.0"]
        assert RaggedClient(server.address).server_info().device == "cpu"
        workers = children(server.process.pid) | {survivor}
        server.process.kill()
        eventually(lambda: not any(map(is_running, workers)))


def test_workers_that_cannot_start_are_an_error():
    with pytest.raises(UnavailableError, match=r"(?s)not a folder.*a worker could not start"):
        on_cpu("--workers", "2", "--trees", "no/such/folder")
    with pytest.raises(InvalidArgumentError, match="a server for each GPU"):
        Settings(workers=2, device="cuda:0")


def test_every_worker_can_serve_a_pruned_version_that_one_of_them_holds(tmp_path):
    store, old = Store(tmp_path), TREES["words"]
    for tree in (old, TREES["sparse"]):
        store.publish("t", tree, renumber=True)
    with on_cpu("--workers", "2", "--trees", tmp_path, "--poll-seconds", "0.05") as server:
        workers = children(server.process.pid)

        def holders():
            return sum(old.version in dict(copies_in(each)).values() for each in workers)

        tdm = TDMClient(server.address, version=old.version)
        store.publish("t", TREES["shallow"], renumber=True)
        store.prune("t", keep=1)
        assert holders() == 1

        def on_a_new_connection():
            tdm.close()
            assert tdm.children(0).version == old.version
            return holders() == 2

        eventually(on_a_new_connection)
        assert not scrape(server)("jagtree_calls_total", status="NOT_FOUND")

        def supervisors_copies():
            listing = subprocess.getoutput(f"ls -l /proc/{server.process.pid}/fd")
            return set(re.findall(r"memfd:jagtree-(\w+)", listing))

        eventually(lambda: supervisors_copies() == {old.version, TREES["shallow"].version})
        assert "Traceback" not in server.log
