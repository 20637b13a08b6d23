"""The server as an operator meets it."""

import resource
import socket
import time
import urllib.request
from contextlib import ExitStack
from unittest.mock import Mock

import grpc
import numpy as np
import pytest
import torch
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from jagtree import kernels
from jagtree.client import (
    NotFoundError,
    Pipeline,
    Ragged,
    RaggedClient,
    TDMClient,
    TooLargeError,
    UnavailableError,
    UnknownIdError,
)
from jagtree.core.errors import UnknownPlanError
from jagtree.core.limits import Limits
from jagtree.server.handlers.plans import PlanCache
from jagtree.server.local import LocalServer
from jagtree.server.settings import Settings
from jagtree.trees import Store
from tests.plain import plain
from tests.served import TREES, scrape
from tests.server.running import SERVING, connect, eventually, health, on_cpu


def test_health_and_reflection(server):
    with grpc.insecure_channel(server.address) as channel:
        for service in ("", "jagtree.v1.JagtreeService"):
            reply = health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(service=service), 10
            )
            assert reply.status == reply.SERVING
        database = ProtoReflectionDescriptorDatabase(channel)
        assert "jagtree.v1.JagtreeService" in database.get_services()
        [service] = database.FindFileContainingSymbol("jagtree.v1.JagtreeService").service
    assert {"Info", "Sample", "Cutoff", "Cross", "Run"} <= {
        method.name for method in service.method
    }


@pytest.mark.parametrize("release", ["v1", "v1alpha"])
def test_either_release_of_reflection_answers(server, release):
    path = f"/grpc.reflection.{release}.ServerReflection/ServerReflectionInfo"
    request = reflection_pb2.ServerReflectionRequest(list_services="").SerializeToString()
    with grpc.insecure_channel(server.address) as channel:
        [reply] = channel.stream_stream(path)(iter([request]), 10)
    assert b"jagtree.v1.JagtreeService" in reply


def test_more_connections_than_the_usual_limit_on_files_and_any_pings():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    pings = [("grpc.keepalive_time_ms", 200), ("grpc.keepalive_permit_without_calls", 1)]
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
        server = stack.enter_context(on_cpu())
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        idle = connect(server.address, options=[*pings, ("grpc.http2.max_pings_without_data", 0)])
        grpc.channel_ready_future(stack.enter_context(idle)).result(10)
        idle.subscribe((states := []).append)
        host, port = server.address.split(":")
        for _ in range(1500):
            stack.enter_context(socket.create_connection((host, int(port)), 10))
        assert health(server.address) == SERVING
        eventually(lambda: scrape(server)("process_open_fds") > 1500)
        time.sleep(2)
        assert set(states) == {grpc.ChannelConnectivity.READY}


def test_every_failure_is_counted_from_zero(server):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{server.metrics_address}/metrics", timeout=10
    ) as page:
        assert b'jagtree_calls_total{method="ReadTree",status="INTERNAL"} 0.0' in page.read()
    assert scrape(server)("jagtree_limit", limit="calls_in_flight") == 128


def test_defaults_are_loopback_and_the_stated_limits(ops):
    assert (Settings().listen, Settings().metrics) == ("127.0.0.1:50051", "127.0.0.1:9464")
    limits = ops.server_info().limits
    assert (limits.request_bytes, limits.result_bytes) == (256 * 2**20, 2**30)
    assert (limits.ragged_levels, limits.pipeline_nodes) == (8, 10_000)


def test_metrics_count_what_happened(server):
    tdm = TDMClient(server.address, "binary")
    before = scrape(server)
    tdm.sample([1, 2, 3], 0, dtype="int32")
    with pytest.raises(UnknownIdError):
        tdm.sample([-1], 0)
    after = scrape(server)

    def change(name, **labels):
        return after(name, method="Sample", **labels) - before(name, method="Sample", **labels)

    assert change("jagtree_calls_total", status="OK") == 1
    assert change("jagtree_calls_total", status="INVALID_ARGUMENT") == 1
    assert change("jagtree_rows_total") == 3
    assert change("jagtree_payload_bytes_total", direction="in") == 3 * 8
    assert change("jagtree_payload_bytes_total", direction="out") == 3 * 12 * 4
    for phase in ("decode", "compute", "encode", "total"):
        assert change("jagtree_call_seconds_count", phase=phase) == 1
        assert change("jagtree_call_seconds_sum", phase=phase) > 0
    assert after("jagtree_calls_in_flight", method="Sample") == 0
    assert after("jagtree_tree_version", tree="binary", version=TREES["binary"].version) == 1


def test_without_trees_ops_are_served_within_limits_set_by_flag_or_variable():
    env = {"JAGTREE_MAX_RESULT_BYTES": "1KiB", "JAGTREE_MAX_PIPELINE_NODES": "2"}
    with LocalServer("--max-request-bytes", "1MiB", "--device", "cpu", env=env) as server:
        ops = RaggedClient(server.address)
        assert ops.server_info().limits.request_bytes == 2**20
        assert len(ops.modulo(np.arange(128), 7)) == 128
        with pytest.raises(TooLargeError, match=r"the limit is 1\.0 KiB"):
            ops.modulo(np.arange(129), 7)
        with pytest.raises(TooLargeError, match=r"the limit is 1\.0 MiB"):
            ops.modulo(np.arange(2**21), 7)
        p = Pipeline()
        p.output("y", p.modulo(p.modulo(p.input("x"), 5), 3))
        with pytest.raises(TooLargeError, match="has 3 nodes; the limit is 2"):
            ops.run(p, {"x": Ragged.from_lists([[1]])})
        with pytest.raises(NotFoundError):
            TDMClient(server.address)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "gpu"], "expected auto, cpu, cuda"),
        (["--device", "cpu", "--listen", "50051"], "expected HOST:PORT"),
        (["--device", "cpu", "--trees", "no/such/folder"], "not a folder"),
        (["--max-result-bytes", "much"], "is no size"),
    ],
)
def test_a_bad_flag_is_one_clear_error(flags, message):
    with pytest.raises(UnavailableError, match=message) as raised:
        LocalServer(*flags)
    assert "Traceback" not in str(raised.value)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_an_error_and_auto_says_what_it_chose(server):
    with pytest.raises(UnavailableError, match="no usable GPU"):
        LocalServer("--device", "cuda")
    assert server.device == "cpu"
    assert "chose the CPU" in server.log


def test_a_server_on_triton_gives_the_same_answers(tmp_path):
    Store(tmp_path).publish("only", TREES["sparse"])
    env = {} if torch.cuda.is_available() else {"TRITON_INTERPRET": "1"}
    x = Ragged.from_lists([[1, 2, 2], [4], []], weights=[[0.5, 1, 2], [3], []])
    p = Pipeline()
    kept = p.cutoff(p.input("x"), 2).kept
    p.output("joined", p.to_dense(p.concat(kept, x)))
    p.output("crossed", p.cross(kept, x, buckets=100))
    with LocalServer(
        "--trees", tmp_path, "--device", "cuda", "--gpu-threshold", "0", env=env
    ) as server:
        assert server.device != "cpu"
        ops, items = RaggedClient(server.address), TREES["sparse"].item_ids[:5]
        batch = TDMClient(server.address, seed=1).sample(items, 3, step=2)
        assert plain(batch) == plain(kernels.sample(TREES["sparse"], items, 3, seed=1, step=2))
        assert plain(ops.cutoff(x, 2)) == plain(kernels.cutoff(x, 2))
        assert plain(ops.cross(x, x)) == plain(kernels.cross(x, x))
        bare = Ragged.from_lists([[1, 2], [4], []])
        assert plain(ops.cross(bare, bare)) == plain(kernels.cross(bare, bare))
        assert plain(ops.to_sparse(x)) == plain(kernels.to_sparse(x))
        assert plain(ops.run(p, {"x": x})) == plain(kernels.run(p, {"x": x}))


def test_the_plan_cache_is_bounded_and_keeps_what_is_in_use():
    def pipeline(n):
        p = Pipeline()
        p.output("y", p.modulo(p.input("x"), n))
        return p

    cache, busy = PlanCache(Limits(), capacity=100_000), pipeline(1)
    meter = Mock()
    compiled = cache.compile(busy.to_bytes(), meter)
    for n in range(2, 30):
        cache.compile(pipeline(n).to_bytes(), meter)
        assert cache.find(busy.digest) is compiled
    assert cache.find(pipeline(29).digest) is cache.compile(pipeline(29).to_bytes(), meter)
    with pytest.raises(UnknownPlanError):
        cache.find(pipeline(2).digest)
