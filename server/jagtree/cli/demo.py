"""`jagtree demo`."""

import statistics
import tempfile
import timeit
from collections.abc import Callable

import numpy as np
from rich.console import Console
from rich.table import Table

from jagtree.client import Ragged, RaggedClient, TDMClient
from jagtree.server.local import LocalServer
from jagtree.trees import Store, build_by_category

_ITEMS, _CATEGORIES, _BATCH = 100_000, 50, 1024


def demo() -> None:
    """Build a tree, start a server, make the three main calls, and stop."""
    console = Console(highlight=False, markup=False, soft_wrap=True)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory(prefix="jagtree-demo-") as folder:
        with console.status("Building a tree"):
            tree = build_by_category(np.arange(_ITEMS), random.integers(0, _CATEGORIES, _ITEMS))
            version = Store(folder).publish("demo", tree)
        console.print(
            f"Built a tree of {_ITEMS:,} made-up items: "
            f"{len(tree.layer_sizes)} layers, version {version}"
        )
        with console.status("Starting a server (the first start compiles its kernels)"):
            server = LocalServer("--trees", folder)
        with server, TDMClient(server.address, seed=7) as tdm, RaggedClient(server.address) as ops:
            console.print(f"Started a server at {server.address}, on device {server.device}")
            _show_results(console, tdm, ops)
            console.print(_timings(tdm, ops, random))
    console.print("Stopped the server")


def _show_results(console: Console, tdm: TDMClient, ops: RaggedClient) -> None:
    batch = tdm.sample([42], negatives=3)
    console.print(
        "\nsample([42], negatives=3): per layer, its ancestor, then negatives", style="bold"
    )
    for layer in (0, 1, 2, batch.layers[-1]):
        block = batch.layer(layer)
        console.print(f"  layer {layer:2}  nodes {block.nodes[0]}  labels {block.labels[0]}")

    clicks, tags = Ragged.from_lists([[1, 2, 3], [4], []]), Ragged.from_lists([[7], [8, 9], [7]])
    cut = ops.cutoff(clicks, keep=2, drop="left")
    console.print(f'\ncutoff({clicks.to_lists()}, keep=2, drop="left")', style="bold")
    console.print(f"  kept {cut.kept.to_lists()}  dropped {cut.dropped}  padded {cut.padded}")

    console.print(f"\ncross({clicks.to_lists()}, {tags.to_lists()}, buckets=1000)", style="bold")
    console.print(f"  {ops.cross(clicks, tags, buckets=1000).to_lists()}\n")


def _timings(tdm: TDMClient, ops: RaggedClient, random: np.random.Generator) -> Table:
    def rows(mean: int) -> Ragged:
        offsets = np.append(0, random.poisson(mean, _BATCH).cumsum())
        return Ragged(random.integers(0, _ITEMS, offsets[-1]), offsets)

    items, history, short, long = random.integers(0, _ITEMS, _BATCH), rows(60), rows(8), rows(30)
    calls: dict[str, Callable[[], object]] = {
        "sample, 6 negatives a layer": lambda: tdm.sample(items, negatives=6),
        "cutoff, about 60 ids to 50": lambda: ops.cutoff(history, keep=50),
        "cross, about 8 x 30 ids": lambda: ops.cross(short, long),
    }
    table = Table(f"{_BATCH:,} rows through gRPC", "median of 50 calls")
    for label, call in calls.items():
        median = statistics.median(timeit.repeat(call, repeat=50, number=1))
        table.add_row(label, f"{1000 * median:.2f} ms")
    return table
