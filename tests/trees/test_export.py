import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jagtree.core.errors import InvalidArgumentError
from jagtree.trees import Tree, build_by_category, export_tree, import_tree
from tests.trees.plain import children, paths, uneven_tree

COLUMNS = {
    "weights": np.arange(30) / 3,
    "attributes": {
        "weight": np.arange(30, dtype=np.uint8),
        "a.b": [" 007"] * 30,
        "raw": [b"\xff"] * 30,
        "flag": np.arange(30) > 9,
        "price": np.float16([np.nan, 2] * 15),
        "vector": np.ones((30, 3), np.float32),
        "codes": np.ones((30, 1), np.int16),
    },
    "next_id": 2**63,
}


@pytest.mark.parametrize(
    "tree",
    [
        uneven_tree(0),
        uneven_tree(1, strings=True, **COLUMNS),
        build_by_category(["", "1"], [0, 0]),
        Tree.from_tables([[1, 3]], [1, 2, 3, 4], [0, 2, 4]),
    ],
    ids=["bare", "laden", "odd names", "nodes on no path"],
)
def test_parquet_imports_again_to_the_same_version(tmp_path, tree):
    export_tree(tree, tmp_path / "tree.parquet")
    assert import_tree(tmp_path / "tree.parquet").checksum == tree.checksum
    rows = {row["node_id"]: row for row in pq.read_table(tmp_path / "tree.parquet").to_pylist()}
    for item, path in paths(tree).items():
        assert [rows[node]["parent_id"] for node in path] == [None, *path[:-1]]
        assert [rows[node]["layer"] for node in path] == list(range(-1, len(path) - 1))
        assert [rows[node]["item_id"] for node in path] == [None] * (len(path) - 1) + [item]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parent_id": [None, 3, 2, 1]}, r"row \d: node \d .*cycle"),
        ({"parent_id": [None, 1, 2, 9]}, "row 4: node 4 is an orphan"),
        ({"node_id": [1, 2, 3, 3]}, "node 3 appears twice: row 3 and row 4"),
        ({"node_id": [1, 2, None, 4]}, "row 3: 'node_id' is empty"),
        ({"item_id": [None, None, "a", "a"]}, "item 'a' appears twice: row 3 and row 4"),
        ({"item_id": [None] * 4}, "no items"),
        ({"weight": [1, None, 1, 1]}, "row 2: 'weight' is empty"),
    ],
)
def test_bad_parquet(tmp_path, change, message):
    columns = {"node_id": [1, 2, 3, 4], "parent_id": [None, 1, 2, 1], "item_id": [None, None, 7, 8]}
    pq.write_table(pa.table(columns | change), tmp_path / "tree")
    with pytest.raises(InvalidArgumentError, match=message):
        import_tree(tmp_path / "tree")


def test_paddle_tables_are_indexed_by_item_and_by_node(tmp_path):
    export_tree(tree := uneven_tree(2), tmp_path, format="paddle")
    travel, info = (
        np.load(tmp_path / f"{name}.npy").tolist() for name in ("travel_list", "tree_info")
    )
    layers = [line.split(",") for line in (tmp_path / "layer_list.txt").read_text().splitlines()]
    expected = {item: path[1:] for item, path in paths(tree).items()}
    assert {
        item: list(filter(None, row)) for item, row in enumerate(travel) if any(row)
    } == expected
    for item, path in expected.items():
        for layer, node in enumerate(path):
            assert str(node) in layers[layer]
            assert info[node][:3] == [item * (node == path[-1]), layer + 1, [0, *path][layer]]
            assert set(info[node][3:]) - {0} == children(tree)[node]


@pytest.mark.parametrize("items", [[0, 5, 9], [-1, 2, 2**60], ["007", "é", "7"]])
def test_paddle_tables_import_again(tmp_path, items):
    export_tree(tree := build_by_category(items, [2, 1, 0]), tmp_path / "new", format="paddle")
    assert import_tree(tmp_path / "new").version == tree.version


def test_what_paddle_tables_cannot_hold_or_would_overwrite(tmp_path):
    with pytest.raises(InvalidArgumentError, match="has a node 0"):
        export_tree(Tree.from_parents([1, 0], [-1, 0], [0], [1]), tmp_path, format="paddle")
    export_tree(uneven_tree(0), tmp_path, format="paddle")
    with pytest.raises(InvalidArgumentError, match="exists; export to a new folder"):
        export_tree(uneven_tree(1), tmp_path, format="paddle")
    with pytest.raises(InvalidArgumentError, match="expected 'parquet' or 'paddle'"):
        export_tree(uneven_tree(1), tmp_path, format="xdl")
