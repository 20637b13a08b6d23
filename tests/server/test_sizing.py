"""Limits follow the memory, and a server stays within it."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from jagtree.client import OverloadedError, Ragged, RaggedClient, TooLargeError
from jagtree.core.limits import GIB, MESSAGE_BYTES, MIB, Limits
from jagtree.kernels.tdm.table_cache import tables
from jagtree.server.handlers.meter import Meter
from jagtree.server.settings import Settings
from jagtree.server.sizing import sized
from jagtree.server.transport.admission import Admission, Permit
from jagtree.trees import Tree
from tests.server.running import memory, on_cpu


def permit_of(admission):
    return Permit(admission, SimpleNamespace(active=True), "Run", lambda: None)


@pytest.mark.parametrize("workers", [1, 8])
def test_a_large_machine_keeps_the_defaults(workers):
    assert sized(Settings(workers=workers), 24 * GIB, {}).limits == Limits()


@pytest.mark.parametrize(("gib", "workers"), [(0.5, 1), (1, 1), (2, 2), (4, 1), (8, 8), (512, 64)])
def test_all_that_is_allowed_fits_the_memory(gib, workers):
    settings = sized(Settings(workers=workers), int(gib * GIB), {})
    limits = settings.limits
    each = 340 * MIB + 3 * settings.cache_bytes + limits.calls_in_flight * MESSAGE_BYTES
    assert workers * each + 2 * limits.bytes_in_flight <= gib * GIB
    assert limits.request_bytes + limits.result_bytes < limits.bytes_in_flight


def test_flags_win_over_the_memory_and_the_trees():
    given = {"bytes_in_flight": 3 * GIB, "result_bytes": 2 * GIB, "pinned_tree_bytes": 0}
    settings = sized(Settings(), GIB, given)
    assert (settings.limits.result_bytes, settings.pinned_tree_bytes) == (2 * GIB, 0)
    (admission := Admission(settings, 2)).hold_trees(GIB)
    permit_of(admission).reserve_bytes(2 * GIB)
    assert admission.bytes_in_flight() == 2 * GIB


def test_trees_take_room_from_large_calls_but_never_all():
    admission = Admission(sized(Settings(), 4 * GIB, {}), 2)
    permit = permit_of(admission)
    admission.hold_trees(3 * GIB)
    permit.reserve_bytes(20 * MIB)
    with pytest.raises(OverloadedError, match=r"trees and weight tables leave 32\.0 MiB"):
        permit.reserve_bytes(500 * MIB)
    admission.hold_trees(0)
    permit.reserve_bytes(500 * MIB)


def test_a_weight_table_needs_memory_and_takes_it_from_large_calls():
    nodes = np.arange(2**20)
    tree = Tree.from_parents(
        nodes, nodes.clip(max=1) - 1, nodes[1:], nodes[1:], weights=nodes + 1.0
    )
    settings = Settings(working_bytes=tables.nbytes + 40 * MIB, small_call_bytes=0)
    admission = Admission(settings, 2)
    meter = Meter(permit_of(admission), GIB)
    admission.hold_trees(20 * MIB)
    with pytest.raises(OverloadedError, match=r"no memory for .* of weight tables"):
        tables.table(tree, 1, meter)
    admission.hold_trees(0)
    assert tables.table(tree, 1, meter).nbytes > 12 * MIB
    with pytest.raises(OverloadedError, match="no room"):
        meter.reserve_scratch(18 * MIB)
    del tree
    meter.reserve_scratch(18 * MIB)


def hostile_calls(client, rows):
    offsets, ids = np.arange(rows + 1, dtype=np.int32), np.ones(rows, np.int8)
    nested, long = Ragged(ids, [offsets, offsets]), Ragged(np.tile(ids, 2), [0, 2 * rows])
    return [
        lambda: client.to_dense(nested),
        lambda: client.split(nested, 1),
        lambda: client.from_dense(ids[:, None]),
        lambda: client.cross(long, Ragged([1], [0, 1])),
    ]


def test_a_server_stays_within_its_memory_under_calls_that_are_mostly_scratch():
    def attempt(call):
        try:
            call()
        except (OverloadedError, TooLargeError) as error:
            return type(error)

    with on_cpu("--memory-bytes", "1GiB") as server, ThreadPoolExecutor(4) as threads:
        client, before = RaggedClient(server.address, retries=0), memory(server, "VmHWM")
        in_flight = client.server_info().limits.bytes_in_flight
        calls = [call for rows in (1, 4, 16, 64) for call in hostile_calls(client, 62_500 * rows)]
        alone = Counter(map(attempt, calls))
        together = Counter(threads.map(attempt, calls * 2))
        assert alone.keys() == {None, TooLargeError}
        assert together[None]
        assert memory(server, "VmHWM") - before < 2 * in_flight
        assert "limits: --memory-bytes 1.0 GiB, --max-bytes-in-flight" in server.log
