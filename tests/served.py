"""What the shared test server holds, and ways to look at a server from outside."""

import urllib.request

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from jagtree.trees import Tree


def binary_tree(layers, node_ids=lambda positions: positions, item_ids=lambda rows: rows):
    nodes, leaves = np.arange(2 ** (layers + 1) - 1), 2**layers
    items = item_ids(np.arange(leaves))
    return Tree.from_parents(node_ids(nodes), (nodes - 1) // 2, items, nodes[-leaves:])


TREES = {
    "binary": binary_tree(12),
    "sparse": binary_tree(6, lambda p: p * 2**40 - 5, lambda rows: rows * 2**55 - 2**62),
    "words": binary_tree(3, item_ids=lambda rows: [f"ítem {row}" for row in rows]),
    # Item 2 has a shallow leaf, and 0 is a real node.
    "shallow": Tree.from_tables([[0, 7], [0, 8], [4, -1]], [0, 4, 7, 8], [0, 2, 4], padding=-1),
}


def scrape(server):
    """The server's metrics, as a function from a name and labels to the sum of those series."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{server.metrics_address}/metrics", timeout=10) as page:
        families = text_string_to_metric_families(page.read().decode())
    samples = [sample for family in families for sample in family.samples]

    def total(name, **labels):
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    return total
