"""Memory stays flat under mixed traffic. `SOAK_SECONDS` sets the length."""

import os
import time
from contextlib import suppress
from pathlib import Path

import grpc
import numpy as np
import pytest

from jagtree.client import (
    DeadlineExceededError,
    Pipeline,
    Ragged,
    RaggedClient,
    TDMClient,
    UnavailableError,
)
from jagtree.client.op_calls import OpCalls
from jagtree.core.limits import MIB
from jagtree.core.ops import Modulo
from jagtree.core.wire.rpcs import RPCS
from jagtree.trees import Store
from tests.served import binary_tree, scrape
from tests.server.mutations import FUZZED_TREES, Mutator, valid_requests
from tests.server.running import Load, connect, eventually, memory, on_cpu

SECONDS = float(os.environ.get("SOAK_SECONDS", "600"))
READINGS = 120
IDS, ROWS = np.arange(1_000_000) << 32, Ragged(np.arange(6000), np.arange(101) * 60)


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 300)
def test_memory_is_flat_through_cancellations_bad_requests_and_swaps(tmp_path):
    store = Store(tmp_path)
    for name, tree in (FUZZED_TREES | {"swapped": binary_tree(15)}).items():
        store.publish(name, tree)

    def online(_):
        assert ops.cutoff(ROWS, 50).kept.layout.size == 5000

    def training(_):
        assert tdm.latest().sample(np.arange(4096), 20).mask.all()

    def impatient(n):
        with suppress(DeadlineExceededError, UnavailableError):
            ops.with_timeout(0.001 * (1 + n % 30)).modulo(IDS, 7)

    def leaving(n):
        call = channel.stream_stream(RPCS["Run"].path(in_pieces=True))(large.frames(), 30)
        if n % 2:
            next(call)
        call.cancel()

    def malformed(n):
        mutator.random.seed(n % 2000)  # or new pipelines would still be filling the plan cache
        rpc = mutator.random.choice(list(RPCS.values()))
        try:
            channel.unary_unary(rpc.path())(*mutator.frames(mutator.request(rpc), False), 30)
        except grpc.RpcError as error:
            assert error.code() != grpc.StatusCode.INTERNAL  # noqa: PT017

    def swapping(n):
        store.publish("swapped", binary_tree(15, lambda positions: positions + n), renumber=True)
        store.prune("swapped", keep=5)
        time.sleep(0.5)

    def arriving(n):
        p = Pipeline()
        p.output("y", p.modulo(p.input("x"), 2 + n % 50))
        with RaggedClient(server.address) as newcomer:
            assert newcomer.run(p, {"x": ROWS})["y"].rows == ROWS.rows
        time.sleep(0.05)

    flags = "--trees", tmp_path, "--poll-seconds", "0.2", "--max-result-bytes", "32MiB"
    with (
        on_cpu(*flags, "--pinned-tree-bytes", "64MiB") as server,
        connect(server.address) as channel,
    ):
        ops, tdm = RaggedClient(server.address), TDMClient(server.address, "swapped")
        mutator = Mutator(valid_requests(server.address), "soak")
        large, readings = OpCalls().for_op(Modulo(IDS, 7)), []
        descriptors = Path(f"/proc/{server.process.pid}/fd")
        works = online, training, impatient, leaving, malformed, swapping, arriving
        with Load(*works, seconds=SECONDS + 60):
            for moment in time.monotonic() + np.linspace(0, SECONDS, READINGS):
                time.sleep(max(moment - time.monotonic(), 0))
                readings.append((memory(server, "RssAnon"), len(list(descriptors.iterdir()))))
        eventually(lambda: scrape(server)("jagtree_bytes_in_flight") == 0)
        totals = scrape(server)
        assert "Traceback" not in server.log

    _, early, _, late = np.median(np.reshape(readings, (4, -1, 2)), axis=1)
    calls = totals("jagtree_calls_total")
    print(f"{calls:,.0f} calls; heap {early[0] / MIB:.0f} MiB, then {late[0] / MIB:.0f} MiB")
    for status in ("OK", "CANCELLED", "INVALID_ARGUMENT"):
        assert totals("jagtree_calls_total", status=status) > 0
    assert totals("jagtree_calls_in_flight") == 0
    assert late[0] - early[0] < 32 * MIB
    assert late[1] - early[1] < 10
