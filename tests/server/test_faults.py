"""Stopping, running out of memory, and losing the GPU."""

import os
import subprocess

import numpy as np
import pytest
import torch
from grpc_health.v1 import health_pb2, health_pb2_grpc

from jagtree.client import (
    JagtreeError,
    OverloadedError,
    Pipeline,
    Ragged,
    RaggedClient,
    TDMClient,
    UnavailableError,
)
from jagtree.core.ops import Modulo
from jagtree.server.local import LocalServer
from jagtree.trees import Store
from tests.served import TREES, scrape
from tests.server.faulty import BUG, GPU_FULL, GPU_LOST, HELD, HOST_FULL, LIVE_CALLS
from tests.server.running import (
    COMMAND,
    NOT_SERVING,
    SERVING,
    Faults,
    connect,
    eventually,
    free_address,
    health,
    jagtree,
    on_cpu,
    outcome,
    start,
)

IDS = np.arange(10)


@pytest.fixture
def faults(tmp_path):
    return Faults(tmp_path)


def watch(channel):
    replies = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest(), 60)
    return (reply.status for reply in replies)


def test_sigterm_turns_health_first_then_finishes_running_calls(faults):
    with on_cpu("--drain-seconds", "600", env=faults.env) as server, connect(server.address) as to:
        statuses = watch(to)
        assert next(statuses) == SERVING
        with faults.gate_closed():
            running = start(to, Modulo(IDS, HELD))
            eventually(lambda: faults.journal)
            server.process.terminate()
            assert list(statuses) == [NOT_SERVING]
            assert scrape(server)("jagtree_ready") == 0
            eventually(lambda: health(server.address) is None)
            assert not running.done()
        assert outcome(running) == "OK"
        assert server.process.wait(30) == 0


def test_a_call_that_outlasts_the_drain_may_be_retried(faults):
    with on_cpu("--drain-seconds", "0.2", env=faults.env) as server, connect(server.address) as to:
        with faults.gate_closed():
            running = start(to, Modulo(IDS, HELD))
            eventually(lambda: faults.journal)
            server.process.terminate()
            assert server.process.wait(30) == 0
        assert outcome(running) == "UNAVAILABLE"


def test_a_warming_server_is_not_serving_and_stops_when_told(faults):
    address = free_address()
    command = [*COMMAND, "serve", "--device", "cpu", "--metrics", "off", "--listen", address]
    with faults.gate_closed(), subprocess.Popen(command, env=os.environ | faults.env) as process:
        try:
            eventually(lambda: health(address) == NOT_SERVING)
            assert jagtree("status", address, "--quiet").returncode == 1
            with pytest.raises(UnavailableError, match="warming up"):
                RaggedClient(address, retries=0).modulo(IDS, 7)
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_lack_of_memory_and_bugs_fail_one_call_and_a_lost_gpu_ends_the_process(faults):
    env = faults.env | ({} if torch.cuda.is_available() else {"TRITON_INTERPRET": "1"})
    flags = "--device", "cuda", "--gpu-threshold", "0"
    with LocalServer(*flags, env=env) as server, connect(server.address) as channel:
        ops, statuses = RaggedClient(server.address, retries=0), watch(channel)
        assert next(statuses) == SERVING
        for fault in (HOST_FULL, GPU_FULL):
            with pytest.raises(OverloadedError, match="out of memory"):
                ops.modulo(IDS, fault)
        with pytest.raises(JagtreeError, match="its log has the details"):
            ops.modulo(IDS, BUG)
        assert ops.modulo(IDS, 7).tolist() == (IDS % 7).tolist()
        assert health(server.address) == SERVING

        with pytest.raises(UnavailableError, match="GPU failed"):
            ops.modulo(IDS, GPU_LOST)
        assert list(statuses) == [NOT_SERVING]
        assert server.process.wait(30) == 1
        assert "illegal memory access" in server.log


def test_a_call_is_freed_without_the_garbage_collector(faults, tmp_path):
    Store(trees := tmp_path / "trees").publish("binary", TREES["binary"])
    row, p = Ragged(np.arange(1000), [0, 1000]), Pipeline()
    p.output("kept", p.cutoff(p.input("x"), 2).kept)
    with (
        on_cpu("--trees", trees, env=faults.env) as server,
        RaggedClient(server.address) as ops,
        TDMClient(server.address) as tdm,
    ):
        for _ in range(2):  # compiling a kernel leaves garbage, so the first round does not count
            ops.cutoff(row, 2), ops.run(p, {"x": row}), tdm.children([0]), tdm.sample(IDS, 2)
            ops.cross(row, row), tdm.sample(np.arange(4096), 100)  # both are made as they are sent
            for refused in (lambda: tdm.sample([-1], 2), lambda: ops.to_dense(row, 2**40)):
                with pytest.raises(JagtreeError):
                    refused()
            eventually(lambda: ops.modulo(IDS, LIVE_CALLS).tolist() == [1], seconds=5)
