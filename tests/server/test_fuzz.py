"""Damaged requests on every RPC. `FUZZ_CALLS` and `FUZZ_SEED` make a longer run, or another."""

import os
import resource
from collections import Counter

import grpc
import pytest

from jagtree.core.limits import GIB
from jagtree.core.wire.rpcs import RPCS
from jagtree.trees import Store
from tests.server.mutations import FUZZED_TREES, Mutator, valid_requests
from tests.server.running import SERVING, connect, health, memory, on_cpu

CALLS, SEED = int(os.environ.get("FUZZ_CALLS", "100")), os.environ.get("FUZZ_SEED", "0")
SHARES = {"Run": 10, "Cutoff": 2, "Cross": 2}
CLEAN = {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION", "RESOURCE_EXHAUSTED"}
FORMS = [(rpc, False) for rpc in RPCS.values()]
FORMS += [(rpc, True) for rpc in RPCS.values() if rpc.has_payload]


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    trees = tmp_path_factory.mktemp("trees")
    for name, tree in FUZZED_TREES.items():
        Store(trees).publish(name, tree)
    flags = "--max-request-bytes", "8MiB", "--max-result-bytes", "32MiB"
    with on_cpu("--trees", trees, *flags) as server:
        cap = memory(server, "VmData") + GIB
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield server, valid_requests(server.address)


@pytest.mark.parametrize(("rpc", "in_pieces"), FORMS, ids=[rpc.path(p)[27:] for rpc, p in FORMS])
def test_every_status_is_clean(capped, rpc, in_pieces):
    (server, requests), path = capped, rpc.path(in_pieces)
    mutator, statuses = Mutator(requests, f"{SEED} {path}"), Counter()
    logged, unclean = len(server.log), {}
    with connect(server.address) as channel:
        for _ in range(CALLS * SHARES.get(rpc.name, 1)):
            frames = mutator.frames(mutator.request(rpc), in_pieces)
            try:
                if in_pieces:
                    list(channel.stream_stream(path)(iter(frames), 30))
                else:
                    channel.unary_unary(path)(*frames, 30)
                statuses["OK"] += 1
            except grpc.RpcError as error:
                statuses[status := error.code().name] += 1
                if status not in CLEAN or "out of memory" in error.details():
                    unclean.setdefault(status, [frame.hex() for frame in frames])
                assert status not in ("UNAVAILABLE", "DEADLINE_EXCEEDED"), unclean
    print(statuses, server.log[logged:])
    assert not unclean
    assert statuses["OK"] < statuses.total(), "no mutation was noticed"
    assert statuses["OK"], "no mutation got past the checks"
    assert health(server.address) == SERVING
