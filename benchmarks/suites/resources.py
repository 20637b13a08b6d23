"""Memory, and how time grows with the input."""

import tempfile
from functools import partial

import numpy as np

from benchmarks import inputs, memory
from benchmarks.inputs import NEGATIVES, random
from benchmarks.measure import Row, compare
from jagtree import kernels
from jagtree.client import RaggedClient, TDMClient
from jagtree.server.local import LocalServer
from jagtree.trees import Store

ROWS = 16_384


def rows():
    tree = inputs.full_tree(inputs.heap_ids())
    with tempfile.TemporaryDirectory() as folder:
        Store(folder).publish("tree", tree)
        del tree
        yield _tree_memory_row(folder)
        local = {"sample": partial(kernels.sample, Store(folder).load("tree"))}
        for (name, large, moved), (_, huge, huge_moved) in zip(_calls(ROWS), _calls(10 * ROWS)):
            with LocalServer("--trees", folder, "--device", "cpu") as server:
                client = (TDMClient if name == "sample" else RaggedClient)(server.address)
                remote = getattr(client, name)
                yield _peak_row(name, partial(remote, *huge), huge_moved, server.process.pid)
                for call, where in (
                    (local.get(name) or getattr(kernels, name), ""),
                    (remote, ", through gRPC"),
                ):
                    smaller = {f"{ROWS:,} rows, {moved / 1e6:.0f} MB": partial(call, *large)}
                    work = f"{name}, ten times the input{where}"
                    yield compare(work, partial(call, *huge), smaller, at_most=12)
    yield _plain_copy_row()


def _calls(count):
    """Each call's name, arguments, and bytes of input plus output."""
    items = random.integers(0, 2**inputs.LAYERS, count)
    yield "sample", (items, NEGATIVES["deep"], True, "int32"), count * (8 + 376 * 4)
    x = inputs.ids(inputs.even(count, 140))
    yield "cutoff", (x, 128), x.values.nbytes + kernels.cutoff(x, 128).kept.values.nbytes
    x, y = inputs.ids(inputs.even(count, 8)), inputs.ids(inputs.even(count, 30))
    yield "cross", (x, y), x.values.nbytes + y.values.nbytes + 12 * int(x.lengths @ y.lengths)


def _plain_copy_row():
    """What the machine's cache alone does to the rows above: cutoff's output, copied by NumPy."""
    source, target = np.ones((2, 10 * ROWS, 128), np.int64)
    smaller = {f"{ROWS:,} rows": partial(np.copyto, target[:ROWS], source[:ROWS])}
    work = "for scale, NumPy copying cutoff's output, ten times the input"
    return compare(work, partial(np.copyto, target, source), smaller)


def _tree_memory_row(folder):
    flags = "--device", "cpu", "--workers", "2"
    with LocalServer(*flags) as empty:
        without = memory.family_share(empty.process.pid)
    with LocalServer("--trees", folder, *flags) as server:
        for _ in range(16):
            with TDMClient(server.address) as tdm:
                tdm.sample(random.integers(0, 2**inputs.LAYERS, 256), 6)
        held = memory.family_share(server.process.pid) - without
    work = "memory for a tree of 4M items, on 2 workers"
    return Row(work, held, "its file", Store(folder).size("tree"), at_most=1.25, unit="bytes")


def _peak_row(name, call, moved, pid):
    before = memory.resident(pid)
    memory.reset_peak(pid)
    call()
    work = f"the server's peak memory for {name}, {10 * ROWS:,} rows"
    return Row(work, memory.peak(pid) - before, "input plus output", moved, at_most=3, unit="bytes")
