from pathlib import Path

import numpy as np

from jagtree.trees.file import read_tree

GOLDEN = Path(__file__).with_name("format1.safetensors")


def test_a_released_format_1_file_opens_whole():
    tree = read_tree(GOLDEN)
    assert tree.version == "edd8d04b15cffdbc"
    assert tree.node_ids.tolist() == [0, 1, 2, 3, 4, 5]
    assert tree.layer_offsets.tolist() == [1, 3, 6]
    assert tree.parents.tolist() == [-1, 0, 0, 1, 2, 2]
    assert tree.child_ranges.tolist() == [[1, 2], [3, 1], [4, 2], [6, 0], [6, 0], [6, 0]]
    assert tree.id_order.tolist() == [0, 1, 2, 3, 4, 5]
    assert tree.item_ids.tolist() == ["fig", "kale", "pêche"]
    assert tree.item_leaves.tolist() == [3, 5, 4]
    assert tree.node_items.tolist() == [-1, -1, -1, 0, 2, 1]
    assert tree.next_id == 6
    assert tree.weights.tolist() == [7, 1, 6, 1, 4, 2]
    assert list(tree.attributes) == ["kind", "price", "size"]
    assert tree.attributes["kind"].tolist() == ["fruit"] * 5 + ["leaf"]
    assert tree.attributes["price"].dtype == np.float32
    assert tree.attributes["price"].tolist() == [3, 1, 4, 1, 6, 2]
    assert tree.attributes["size"].tolist() == [[1, 2], [1, 2], [3, 4], [1, 2], [5, 6], [3, 4]]
