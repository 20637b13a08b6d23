"""The server uses grpcio's private layer, so it runs here on the oldest and newest admitted."""

import re
import subprocess
import sys
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path
from queue import SimpleQueue

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from jagtree.client import RaggedClient
from jagtree.core.limits import MESSAGE_BYTES
from jagtree.core.wire.rpcs import RPCS, SERVICE
from jagtree.v1 import service_pb2 as pb
from tests.served import scrape
from tests.server.certificates import Authority
from tests.server.running import (
    NOT_SERVING,
    SERVING,
    connect,
    eventually,
    health,
    on_cpu,
    outcome,
    python_path,
)
from tests.shared import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

PYPROJECT, PINS = (
    (ROOT / file).read_text() for file in ("pyproject.toml", "requirements/constraints.txt")
)
FLOORS = dict(re.findall(r'"(grpcio[\w-]*)>=([\d.]+)', PYPROJECT))
[PINNED] = re.findall(r"^grpcio==(\S+)", PINS, re.MULTILINE)


def minor(version):
    return tuple(map(int, version.split(".")[:2]))


def loaded_grpcio(server):
    """The version that owns the extension module which the server's process has mapped."""
    maps = Path(f"/proc/{server.process.pid}/maps").read_text()
    [folder] = set(re.findall(r" (/.*)/grpc/_cython/cygrpc\b", maps))
    [distribution] = distributions(name="grpcio", path=[folder])
    return distribution.version


@pytest.fixture(scope="module", params=["oldest", "newest"])
def serve(request, tmp_path_factory):
    """Starts servers on one release of grpcio. The tests' own clients stay on the pinned one."""
    folder, expected = tmp_path_factory.mktemp("grpcio"), PINNED
    if request.param == "oldest":
        if sys.version_info >= (3, 13):
            pytest.skip("the oldest grpcio has no wheels for this Python")
        floors, expected = map("==".join, FLOORS.items()), FLOORS["grpcio"]
        install = sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder
        subprocess.run([*install, *floors], check=True)

    @contextmanager
    def start(*flags):
        with on_cpu(*flags, env={"PYTHONPATH": python_path(folder)}) as server:
            assert minor(loaded_grpcio(server)) == minor(expected)
            yield server
            assert "Traceback" not in server.log

    return start


@contextmanager
def open_call(method):
    """A streaming call, and the queue that feeds it. None ends its requests."""
    requests = SimpleQueue()
    try:
        yield method(iter(requests.get, None), 60), requests
    finally:
        requests.put(None)


@contextmanager
def unfinished_upload(server, channel):
    with open_call(channel.stream_stream(RPCS["Cutoff"].path(in_pieces=True))) as (call, requests):
        requests.put(pb.CutoffRequest(payload_size=100).SerializeToString())
        eventually(lambda: scrape(server)("jagtree_calls_in_flight") == 1 or call.done())
        yield call


def test_the_pinned_grpcio_is_the_newest_that_the_server_admits():
    [ceiling] = re.findall(r'"grpcio>=[\d.]+,<([\d.]+)"', PYPROJECT)
    major, pinned = minor(PINNED)
    assert ceiling == f"{major}.{pinned + 1}"


def test_every_kind_of_call_over_tls_and_a_graceful_stop(serve, tmp_path):
    authority = Authority(tmp_path, "ours")
    cert, key = authority.issue("localhost")
    credentials = grpc.ssl_channel_credentials(authority.ca.read_bytes())
    with serve("--tls-cert", cert, "--tls-key", key, "--stall-seconds", "60") as server:
        address = server.address.replace("127.0.0.1", "localhost")
        with RaggedClient(address, tls_ca=authority.ca, retries=0) as ops:
            assert ops.modulo(np.arange(5), 3).tolist() == [0, 1, 2, 0, 1]
            ids = np.arange(MESSAGE_BYTES // 4) << 32  # two messages' worth, so in pieces
            assert (ops.modulo(ids, 2**62) == ids).all()

        with connect(address, credentials) as channel:
            malformed = channel.unary_unary(RPCS["Cutoff"].path()).future(b"\xff", 60)
            assert malformed.code() == grpc.StatusCode.INVALID_ARGUMENT
            assert outcome(malformed) == "InvalidArgumentError"

            with unfinished_upload(server, channel) as call:
                assert call.cancel()
            eventually(lambda: scrape(server)("jagtree_calls_in_flight") == 0)
            assert scrape(server)("jagtree_calls_total", method="Cutoff") == 2

            watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest(), 60)
            assert next(watch).status == SERVING
            reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
            with open_call(reflect) as (replies, requests):

                def services():
                    requests.put(reflection_pb2.ServerReflectionRequest(list_services=""))
                    return [each.name for each in next(replies).list_services_response.service]

                assert SERVICE.full_name in services()
                server.process.terminate()
                assert [reply.status for reply in watch] == [NOT_SERVING]
                assert SERVICE.full_name in services()
            assert outcome(replies) == "OK"
        assert server.process.wait(30) == 0


def test_the_server_cancels_a_stalled_call(serve):
    with serve("--stall-seconds", "0.2") as server, connect(server.address) as channel:
        assert health(server.address) == SERVING
        with unfinished_upload(server, channel) as call:
            assert outcome(call) == "CANCELLED"


def test_the_server_cancels_calls_that_outlast_the_drain(serve):
    with (
        serve("--drain-seconds", "0", "--stall-seconds", "60") as server,
        connect(server.address) as channel,
        unfinished_upload(server, channel) as call,
    ):
        server.process.terminate()
        assert outcome(call) == "UNAVAILABLE"
        assert server.process.wait(30) == 0
