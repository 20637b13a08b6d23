"""Fills Numba's cache by starting a real server, so that it holds just what a start compiles.

Some kernels are compiled only as a tree is loaded, for its types, so it gets one of each kind.
"""

import itertools
import tempfile

import numpy as np

from jagtree.server.local import LocalServer
from jagtree.trees import Store, Tree

NODE_IDS = ([0, 1, 2], [0, 1, 2**40])  # stored in 32 and in 64 bits
ITEM_IDS = ([0, 1], [0, 2**40], ["a", "b"])  # consecutive, scattered, strings

with tempfile.TemporaryDirectory() as folder:
    for number, (nodes, items) in enumerate(itertools.product(NODE_IDS, ITEM_IDS)):
        tree = Tree.from_parents(nodes, [-1, 0, 0], items, [1, 2], weights=np.ones(3))
        Store(folder).publish(f"kind-{number}", tree)
    LocalServer("--device", "cpu", "--trees", folder).stop()
