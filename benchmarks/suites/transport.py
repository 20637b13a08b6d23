"""What a call costs beyond the kernel and a bare grpcio call."""

import statistics
import tempfile
from collections.abc import Mapping
from functools import partial

import numpy as np

from benchmarks import inputs
from benchmarks.bare_grpc import bare_client
from benchmarks.inputs import random
from benchmarks.measure import Row, compare, require_same, summary, times
from jagtree import kernels
from jagtree.client import RaggedClient, TDMClient
from jagtree.server.local import LocalServer
from jagtree.trees import Store
from tests.served import scrape


def rows():
    tree = inputs.full_tree(inputs.heap_ids())
    with tempfile.TemporaryDirectory() as folder:
        Store(folder).publish("tree", tree)
        with LocalServer("--trees", folder, "--device", "cpu") as server, bare_client() as bare:
            ops, tdm = RaggedClient(server.address), TDMClient(server.address, seed=1)
            local = {name: getattr(kernels, name) for name in ("cutoff", "cross", "to_dense")}
            remote = {name: getattr(ops, name) for name in local} | {"sample": tdm.sample}
            local["sample"] = partial(kernels.sample, tree, seed=1)
            for name, shape, arguments, options in _calls(32):
                call = partial(remote[name], *arguments, **options)
                yield from _small_rows(f"{name}, {shape}", call, bare)
                if name == "cross":
                    yield _bytes_row("cross of 8 x 30", call, server, bare)
            lone = inputs.ids(np.ones(32, int)), inputs.ids(inputs.even(32, 50))
            yield from _small_rows("cross, 32 rows of 1 x 50", partial(ops.cross, *lone), bare)
            for name, shape, arguments, options in _calls(8192):
                calls = [partial(each[name], *arguments, **options) for each in (remote, local)]
                yield _large_row(f"{name}, {shape}", *calls, server, bare)
            pipeline, features = inputs.history_pipeline(), inputs.features(32)
            calls = [partial(run, pipeline, features) for run in (ops.run, kernels.run)]
            yield _large_row("pipeline, 100 features, 32 rows", *calls, server, bare)


def _calls(count):
    ids = partial(inputs.ids, high=2**62)
    short, long = ids(inputs.even(count, 8)), ids(inputs.even(count, 30))
    mean, keep = (60, 50) if count == 32 else (240, 200)
    history, items = ids(inputs.even(count, mean)), random.integers(0, 2**inputs.LAYERS, count)
    deep = inputs.NEGATIVES["deep"]
    yield "sample", f"deep, {count:,} items", (items, deep), {"dtype": "int32", "step": 1}
    yield "cutoff", f"{count:,} rows of {mean} to {keep}", (history, keep), {}
    yield "cross", f"{count:,} rows of 8 x 30", (short, long), {}
    yield "to_dense", f"{count:,} x {keep} ids", (history, [keep]), {}


def _small_rows(work, ours, bare):
    taken = times({"ours": ours, "empty": bare.empty}, rounds=12)
    peer = "an empty grpcio call"
    yield summary(
        f"small RPC: {work}",
        taken["ours"],
        peer=peer,
        theirs=statistics.median(taken["empty"]),
        at_most=1.5,
    )
    ours_p99, empty_p99 = (float(np.percentile(each, 99)) for each in taken.values())
    yield Row(f"small RPC: {work}, p99", ours_p99, f"{peer}, p99", empty_p99, at_most=3)


def _numbers(result):
    if isinstance(result, Mapping):
        return list(result.values())
    for part in ("kept", "nodes", "values"):
        result = getattr(result, part, result)
    return result


def payload_bytes(server, call):
    """What the call sends, and what it receives."""
    before = scrape(server)
    call()
    after, name = scrape(server), "jagtree_payload_bytes_total"
    return [int(after(name, direction=d) - before(name, direction=d)) for d in ("in", "out")]


def _bytes_row(work, ours, server, bare):
    sent, received = payload_bytes(server, ours)
    return compare(
        f"for scale, bare grpcio moving the {(sent + received) / 1e3:.0f} kB of a small {work}",
        bare.movers(sent, received)["one message"],
        {"an empty grpcio call": bare.empty},
    )


def _large_row(work, ours, kernel, server, bare):
    require_same(_numbers(ours()), _numbers(kernel()))
    sent, received = payload_bytes(server, ours)
    movers = bare.movers(sent, received)
    assert all(move() == received for move in movers.values())
    taken = times({"ours": ours, "kernel": kernel} | movers)
    medians = {name: statistics.median(each) for name, each in taken.items()}
    floor = medians["kernel"] + min(medians[name] for name in movers)
    peer = f"grpcio moving {(sent + received) / 1e6:.1f} MB, plus the kernel"
    return summary(f"large RPC: {work}", taken["ours"], peer=peer, theirs=floor, at_most=1.3)
