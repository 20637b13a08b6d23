"""Every call, through every interface, on fresh shapes: for finding the next thing to fix.

Each is set beside a plain copy of as many bytes as it reads and writes.
"""

import asyncio
import itertools
import statistics
import tempfile
from collections.abc import Mapping
from functools import partial

import numpy as np

from benchmarks import inputs
from benchmarks.inputs import NEGATIVES, random
from benchmarks.measure import summary, times
from jagtree import kernels
from jagtree.client import (
    AsyncRaggedClient,
    AsyncTDMClient,
    Pipeline,
    Ragged,
    RaggedClient,
    Strings,
    TDMClient,
)
from jagtree.core.arrays import to_device
from jagtree.server.local import LocalServer
from jagtree.trees import Store

SIZES = {"small": 32, "large": 2048, "huge": 20_480}
MEAN, WIDE = 40, 32
LENGTHS = {
    "even": lambda rows: inputs.even(rows, MEAN),
    "heavy-tailed": lambda rows: inputs.heavy_tailed(rows, 4 * MEAN),
    "one giant row": lambda rows: inputs.one_giant(rows, MEAN),
}


def rows():
    loop = asyncio.new_event_loop()
    tree = inputs.full_tree(inputs.heap_ids(), **_node_columns())

    def awaited(method):
        return lambda *args, **options: loop.run_until_complete(method(*args, **options))

    with tempfile.TemporaryDirectory() as folder:
        Store(folder).publish("tree", tree)
        with LocalServer("--trees", folder, "--device", "cpu") as server:
            clients = RaggedClient(server.address), AsyncRaggedClient(server.address)
            for (size, count), (spread, lengths) in itertools.product(
                SIZES.items(), LENGTHS.items()
            ):
                for name, kind, arguments in _op_calls(
                    lengths(int(count * random.uniform(0.9, 1.1)))
                ):
                    local = getattr(kernels, name)
                    ways = {
                        "NumPy": partial(local, *arguments),
                        "torch": partial(local, *map(_as_torch, arguments)),
                        "pipeline": _as_pipeline(name, arguments),
                        "client": partial(getattr(clients[0], name), *arguments),
                        "asyncio": partial(awaited(getattr(clients[1], name)), *arguments),
                    }
                    yield from _timed(f"{name}, {size}, {spread}, {kind}", ways, arguments)
            clients = TDMClient(server.address), AsyncTDMClient(server.address)
            for size, count in SIZES.items():
                for name, kind, first, options in _tree_calls(count):
                    local = partial(getattr(kernels, name), tree, **options)
                    ways = {
                        "NumPy": partial(local, first),
                        "torch": partial(local, _as_torch(first)),
                        "client": partial(getattr(clients[0], name), first, **options),
                        "asyncio": partial(awaited(getattr(clients[1], name)), first, **options),
                    }
                    yield from _timed(f"{name}, {size}, {kind}", ways, [first])


def _node_columns():
    nodes = 2 ** (inputs.LAYERS + 1) - 1
    return {"weights": random.pareto(1.5, nodes), "attributes": {"price": random.random(nodes)}}


def _op_calls(lengths):
    count, ids, vectors = len(lengths), inputs.ids(lengths, 50_000), inputs.vectors(lengths, WIDE)
    for kind, x in (("narrow", ids), ("wide", vectors)):
        kept = kernels.cutoff(x, MEAN).kept
        yield "cutoff", kind, (x, MEAN)
        yield "to_dense", kind, (x, [MEAN])
        yield "from_dense", kind, (kernels.to_dense(kept),)
        yield "unpad", kind, (kernels.to_dense(kept), kept.offsets[0])
        yield "to_sparse", kind, (x,)
        yield "concat", kind, (x, kept)
        yield "split", kind, (x, kept.offsets[0])
        yield (
            "tile",
            kind,
            (ids, random.random((50_000, 1 if x is ids else WIDE), np.float32), MEAN),
        )
    cut, topk = kernels.cutoff(ids, MEAN), random.integers(0, MEAN, (count, 16))
    yield "topk_index", "narrow", (ids.offsets[0], cut.dropped, cut.padded, topk)
    yield "cross", "narrow", (inputs.ids(inputs.even(count, 4)), ids)
    yield "modulo", "narrow", (ids, 1009)
    yield (
        "bucketize",
        "narrow",
        (ids.with_values(vectors.values[:, 0].copy()), np.linspace(0, 1, 20)),
    )
    yield "hash_strings", "narrow", (ids.with_values(Strings.from_list(map(str, ids.values))),)
    yield "bmm_add", "wide", (vectors, random.random((count, WIDE, WIDE), np.float32))


def _tree_calls(count):
    items = random.integers(0, 2**inputs.LAYERS, count)
    for kind, negatives in NEGATIVES.items():
        yield "sample", kind, items, {"negatives": negatives}
    for distribution in ("weight", "siblings"):
        yield "sample", distribution, items, {"negatives": 6, "distribution": distribution}
    yield "ancestors", "10 a row", inputs.ids(inputs.even(count, 10), 2**inputs.LAYERS), {}
    nodes = random.integers(0, 2**inputs.LAYERS, (count, 20))
    yield "children", "20 a row", nodes, {}
    yield "attributes", "20 a row", nodes, {}


def _as_torch(argument):
    if isinstance(argument, np.ndarray):
        return to_device(argument, "cpu")
    return argument.to("cpu") if isinstance(argument, Ragged) else argument


def _as_pipeline(name, arguments):
    p = Pipeline()
    given = {
        str(n): each for n, each in enumerate(arguments) if isinstance(each, Ragged | np.ndarray)
    }
    values = {n: p.input(n, dense=isinstance(each, np.ndarray)) for n, each in given.items()}
    result = getattr(p, name)(*[values.get(str(n), each) for n, each in enumerate(arguments)])
    p.output("out", result.kept if name == "cutoff" else result)
    return partial(kernels.run, p, given)


def _nbytes(value):
    if isinstance(value, Ragged):
        return _nbytes((value.values, value.weights, value.offsets))
    if isinstance(value, Strings):
        return value.data.nbytes + value.offsets.nbytes
    if isinstance(value, Mapping | tuple | list):
        return sum(map(_nbytes, value.values() if isinstance(value, Mapping) else value))
    parts = [getattr(value, name, None) for name in ("kept", "nodes", "labels", "mask")]
    return getattr(value, "nbytes", 0) + sum(_nbytes(part) for part in parts if part is not None)


def _timed(work, ways, arguments):
    block = np.ones((_nbytes(arguments) + _nbytes(ways["NumPy"]())) // 2, np.uint8)
    taken = times(ways | {"copy": block.copy}, seconds_per_round=0.02, rounds=1)
    peer = f"a copy of {block.nbytes / 1e6:.2f} MB"
    for way in ways:
        yield summary(
            f"{work}, {way}", taken[way], peer=peer, theirs=statistics.median(taken["copy"])
        )
