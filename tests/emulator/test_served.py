"""A real server on an emulated GPU, under concurrent callers and tree swaps."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jagtree import kernels
from jagtree.client import RaggedClient, TDMClient
from jagtree.core.errors import InvalidArgumentError, UnavailableError
from jagtree.kernels import Pipeline, Ragged
from jagtree.server.local import LocalServer
from jagtree.trees import Store, Tree
from tests import emulator
from tests.plain import plain

pytestmark = pytest.mark.emulated

CALLERS, LEAVES = 8, 1024


def tree_with_ids_apart(gap):
    nodes = np.arange(2 * LEAVES - 1)
    return Tree.from_parents(nodes * gap, (nodes - 1) // 2, nodes[:LEAVES], nodes[-LEAVES:])


def pipeline():
    p = Pipeline()
    x = p.input("x")
    kept = p.cutoff(x, 5).kept
    p.output("dense", p.to_dense(p.concat(kept, x)))
    p.output("crossed", p.cross(kept, x, buckets=100))
    p.output("tiled", p.tile(p.modulo(x, 9), p.input("table", dense=True), 4))
    p.output("ragged", p.from_dense(p.to_dense(kept)))
    return p


def check_ops(ops, seed):
    dice = np.random.default_rng(seed)
    lengths = dice.poisson(6, 200)
    lengths[0] = 300 * (seed % 3 == 0)
    offsets = np.append(0, lengths.cumsum())
    ids = dice.integers(50, size=offsets[-1]).astype(["int64", "int32"][seed % 2])
    x = Ragged(ids, offsets, dice.integers(4, size=len(ids)).astype("float32"))
    inputs = {"x": x, "table": dice.normal(size=(9, 4))}
    assert plain(ops.run(pipeline(), inputs)) == plain(kernels.run(pipeline(), inputs))
    assert plain(ops.cross(x, x)) == plain(kernels.cross(x, x))


def check_sample(address, trees, seed):
    """Returns the version that served it."""
    items = np.random.default_rng(seed).integers(LEAVES, size=99)
    with TDMClient(address, seed=1) as client:
        batch = client.sample(items, 3, step=seed)
    assert plain(batch) == plain(kernels.sample(trees[batch.version], items, 3, seed=1, step=seed))
    return batch.version


def test_results_match_the_cpu_and_nothing_races(tmp_path):
    trees = {tree.version: tree for tree in map(tree_with_ids_apart, (1, 3, 5))}
    store = Store(tmp_path)
    store.publish("tree", next(iter(trees.values())))
    flags = "--trees", tmp_path, "--poll-seconds", "0.2", "--gpu-threshold", "0"
    with (
        LocalServer(*flags, "--device", "cuda:1", env=emulator.child_env()) as server,
        RaggedClient(server.address) as ops,
        ThreadPoolExecutor(CALLERS) as pool,
    ):

        def call(seed):
            check_ops(ops, seed)
            return check_sample(server.address, trees, seed)

        assert server.device == "cuda:1"
        for version, tree in trees.items():
            calls = pool.map(call, range(CALLERS))
            store.publish("tree", tree, renumber=True)
            assert set(calls) <= set(trees)
            while check_sample(server.address, trees, 0) != version:
                time.sleep(0.1)
        server.stop()
        assert "hazards: []" in server.log
        assert "Traceback" not in server.log


def offsets_from_a_node():
    """Its `make_ragged` gets offsets that the GPU computed, from the caller's numbers."""
    p = Pipeline()
    offsets = p.modulo(p.input("offsets", dense=True), 100)
    p.output("x", p.make_ragged(p.input("values", dense=True), offsets))
    return p


def on_kept(call):
    """The op's rows come from a cutoff, so that only the GPU has their offsets."""
    p = Pipeline()
    p.output("y", call(p, p.cutoff(p.input("x"), 2).kept))
    return p


def test_bad_input_is_refused_on_the_host_and_the_gpu_lives_on():
    x = Ragged.from_lists([[5, 1, 2], [3]])
    refusals = {
        "expected at least the prefix": lambda p, kept: p.concat(kept, kept, 2),
        "right takes 2 items of row 1": lambda p, kept: p.split(kept, right=2).left,
        "axis 1 of dense is only 1 wide": lambda p, kept: p.unpad(np.ones((2, 1)), kept),
        "an index into the table's 4 rows": lambda p, kept: p.tile(kept, np.ones(4), 1),
        "expected 0 to 1": lambda p, kept: p.topk_index(kept, [0, 2], [0, 0], [[0], [0]]),
    }
    flags = "--device", "cuda", "--gpu-threshold", "0"
    with (
        LocalServer(*flags, env=emulator.child_env()) as server,
        RaggedClient(server.address) as ops,
    ):
        for message, call in refusals.items():
            with pytest.raises(InvalidArgumentError, match=message):
                ops.run(on_kept(call), {"x": x})
        with pytest.raises(InvalidArgumentError, match="offsets never decrease"):
            ops.run(offsets_from_a_node(), {"offsets": [0, 2, 1, 3], "values": [1, 2, 3]})
        check_ops(ops, 0)
        assert "Traceback" not in server.log


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_gpu_that_fails_its_warm_up(device, tmp_path):
    (unwritable := tmp_path / "file").touch()
    env = emulator.child_env() | {"TRITON_CACHE_DIR": str(unwritable)}
    if device == "cuda":
        with pytest.raises(UnavailableError, match="cuda:0 failed its warm-up"):
            LocalServer("--device", device, env=env)
        return
    with LocalServer("--device", device, env=env) as server, RaggedClient(server.address) as ops:
        assert server.device == "cpu"
        assert "device auto chose the CPU: cuda:0 failed its warm-up" in server.log
        check_ops(ops, 0)
