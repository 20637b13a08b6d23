"""Clients whose replicas hang, and whose callers give up. `make test-chaos` has the times."""

import asyncio
import ctypes
import gc
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from jagtree.client import (
    AsyncRaggedClient,
    DeadlineExceededError,
    Ragged,
    RaggedClient,
    TDMClient,
    UnavailableError,
)
from jagtree.client.connection import Connection
from jagtree.core import buffers
from jagtree.core.limits import MIB
from tests.client.test_prefetch import prefetch_threads
from tests.served import scrape
from tests.server.faulty import HELD
from tests.server.running import Faults, eventually, free_address, frozen, jagtree, on_cpu
from tests.shared import ROOT

SMALL, LARGE = np.arange(3), np.arange(1 << 22) << 32


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))


@pytest.fixture(scope="module")
def other(faults):
    with on_cpu("--reconnect-seconds", "600", env=faults.env) as server:
        yield server


def calls(server):
    return scrape(server)("jagtree_calls_total", method="Run", status="OK")


@pytest.mark.parametrize("ids", [SMALL, LARGE], ids=["small", "too large for the socket"])
@pytest.mark.parametrize("kind", [RaggedClient, AsyncRaggedClient])
def test_no_call_is_lost_to_a_frozen_replica_which_is_used_again_after(server, other, kind, ids):
    ops, loop = kind([server.address, other.address]), asyncio.new_event_loop()

    def finished(result):
        return result if kind is RaggedClient else loop.run_until_complete(result)

    def call():
        assert np.array_equal(finished(ops.modulo(ids, 7)), ids % 7)

    for freezes in (True, False):
        before = calls(other)
        eventually(lambda before=before: call() or calls(other) > before)
        with frozen(other.process):
            for _ in range(4 * freezes):
                call()
    finished(ops.close())
    loop.close()


def test_a_long_healthy_call_runs_once_through_many_pings(other, faults):
    ops = RaggedClient(other.address, timeout=60)
    vars(ops.connection)["ping_ms"] = 640
    with ThreadPoolExecutor() as threads:
        with faults.gate_closed():
            call = threads.submit(ops.modulo, SMALL, HELD)
            eventually(lambda: faults.journal)
            time.sleep(3)
        assert call.result().tolist() == [0, 1, 2]
    assert faults.journal == [3]


def test_timeouts_share_a_few_ping_intervals():
    timeouts = 0.001, 0.2, 0.39, 0.4, 2, 6.4, 3600
    found = [Connection("a:1", timeout).ping_ms for timeout in timeouts]
    assert found == [80, 80, 80, 160, 640, 2560, 2560]


def test_a_renewed_connection_fails_no_call_even_with_no_retries():
    with on_cpu("--reconnect-seconds", "0.1") as server, ThreadPoolExecutor() as threads:
        ops, end = RaggedClient(server.address, retries=0, connections=1), time.monotonic() + 4

        def keep_calling(size):
            while time.monotonic() < end:
                assert len(ops.modulo(LARGE[:size], 7)) == size

        list(threads.map(keep_calling, [1, 1, 1, 50_000]))


def test_a_proxy_is_not_asked_for_a_list_or_for_this_machine(server, other):
    env = dict.fromkeys(["https_proxy", "grpc_proxy"], f"http://{free_address()}")
    env |= {"no_proxy": "", "no_grpc_proxy": ""}
    assert jagtree("status", "--quiet", server.address, env=env).returncode == 0
    code = "import sys, jagtree.client as c; c.RaggedClient(sys.argv[1:], retries=2).server_info()"
    command = ["env", *map("=".join, env.items()), sys.executable, "-c", code]
    subprocess.run([*command, server.address, other.address], check=True)


def test_leaving_a_prefetch_ends_its_retries(server):
    tdm = TDMClient(server.address, "binary")
    tdm.connection = Connection(free_address(), timeout=3600)
    tdm.close()

    def batches():
        yield from [[0], [1]]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        next(tdm.prefetch(batches(), negatives=1, depth=4))
    eventually(lambda: not prefetch_threads())


def test_a_cross_stops_filling_weights_at_its_timeout(server, monkeypatch):
    made, empty = [], buffers.empty

    def slowly(shape, dtype):
        if dtype != np.float32:
            return empty(shape, dtype)
        time.sleep(2)
        made.append(np.zeros(shape, dtype))
        return made[-1]

    monkeypatch.setattr(buffers, "empty", slowly)
    x = Ragged(np.arange(3000), [0, 3000])
    with RaggedClient(server.address, timeout=2) as ops, pytest.raises(DeadlineExceededError):
        ops.cross(x, x)
    assert made[0].sum() < len(made[0]) / 4


class MallocInfo(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]


@pytest.mark.parametrize("size", [1 << 16, 1 << 19], ids=["one message", "pieces"])
def test_cancelled_asyncio_calls_leak_nothing(server, size):
    (info := ctypes.CDLL(None).mallinfo2).restype = MallocInfo

    async def allocated_after(ops, count):
        for number in range(count):
            with suppress(TimeoutError):
                await asyncio.wait_for(ops.modulo(LARGE[:size], 2**62), (1 + number % 12) * 5e-4)
        await asyncio.sleep(1.5)
        gc.collect()
        buffers._free.clear()
        return info().fields[4] + info().fields[7]  # mapped, and in use on the heap

    async def growth():
        async with AsyncRaggedClient(server.address) as ops:
            return -await allocated_after(ops, 100) + await allocated_after(ops, 700)

    assert asyncio.run(growth()) < 16 * MIB


def test_asyncio_closes_the_channels_of_an_earlier_loop(server):
    def descriptors():
        return len(list(Path("/proc/self/fd").iterdir()))

    ops = AsyncRaggedClient(server.address)
    asyncio.run(ops.modulo(SMALL, 2))
    before = descriptors()
    for _ in range(30):
        asyncio.run(ops.modulo(SMALL, 2))
    eventually(lambda: descriptors() < before + 10)
    asyncio.run(ops.close())


def started(case, *servers):
    command = [sys.executable, ROOT / "tests/client/interrupts.py", case]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([*command, *[each.address for each in servers]], text=True, **pipes)


@pytest.mark.parametrize("case", ["interrupted_calls", "after_asyncio"])
def test_a_fork_works_or_its_child_raises(server, case):
    with started(case, server) as process:
        assert process.wait(200) == 0


@pytest.mark.parametrize("case", ["interrupted_fork", "waiting_fork"])
def test_a_fork_that_waits_for_a_slow_call_stops_no_other(server, other, faults, case):
    with started(case, server, other) as process:
        with faults.gate_closed():
            eventually(lambda: faults.journal)
            print(file=process.stdin, flush=True)
            process.stdout.readline()
        assert process.wait(100) == 0


def test_a_lone_frozen_server_is_unavailable_or_late(other):
    with RaggedClient(other.address, timeout=1) as ops:
        ops.server_info()
        with frozen(other.process), pytest.raises((DeadlineExceededError, UnavailableError)):
            ops.server_info()
        assert ops.with_timeout(30).server_info().device == "cpu"


def test_a_missed_deadline_drops_a_frozen_replica_that_no_ping_has(server, other):
    lost = 0
    with RaggedClient([server.address, other.address], timeout=1) as ops:
        vars(ops.connection)["ping_ms"] = 60_000
        before = calls(other)
        eventually(lambda: ops.modulo(SMALL, 2).size and calls(other) > before)
        with frozen(other.process):
            for _ in range(10):
                try:
                    ops.modulo(SMALL, 2)
                except DeadlineExceededError:
                    lost += 1
    assert lost == 1
