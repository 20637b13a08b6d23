"""Files that Paddle, XDL and TorchEasyRec wrote, and MovieLens, each against a plain reading."""

import csv
import io

import numpy as np
import pytest

from jagtree.trees import build_by_category, export_tree, import_tree, read_items
from tests.shared import shared_data
from tests.trees.plain import assert_balanced, by_node, paths

RECORDS = ["paddle_pb_master_kmeans", "paddle_pb_v22_branch2", "xdl_pb"]
TORCHEASYREC = ["tzrec_binary", "tzrec_string_ids"]


def read_varint(stream):
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 + 128 * read_varint(stream)


def read_message(data):
    stream, fields = io.BytesIO(data), {}
    readers = {
        0: lambda: read_varint(stream),
        2: lambda: stream.read(read_varint(stream)),
        5: lambda: float(np.frombuffer(stream.read(4), "<f4")[0]),
    }
    while stream.tell() < len(data):
        number, wire_type = divmod(read_varint(stream), 8)
        fields[number] = readers[wire_type]()
    return fields


def read_rows(path):
    return [line.split("\t") for line in path.read_text().splitlines()[1:]]


def test_no_sample_is_left_out():
    folders = [path.name for path in shared_data("trees").iterdir() if path.is_dir()]
    assert sorted(folders) == sorted([*RECORDS, *TORCHEASYREC, "paddle_tables"])


@pytest.mark.parametrize("name", RECORDS)
def test_records(name):
    folder, is_xdl, nodes = shared_data(f"trees/{name}"), name == "xdl_pb", {}
    with (folder / "tree.pb").open("rb") as file:
        while length := file.read(4):
            key, value = read_message(file.read(int.from_bytes(length, "little"))).values()
            if not key.startswith((b".", b"Part_")):
                nodes[int.from_bytes(key, "big") if is_xdl else int(key)] = read_message(value)

    def path(code):
        return [*(path((code - 1) // 2) if code else []), nodes[code][1]]

    tree = import_tree(folder)
    assert paths(tree) == {
        node[1] if is_xdl else int(node.get(4, node[1])): path(code)
        for code, node in nodes.items()
        if node[4 if is_xdl else 2]
    }
    assert tree.item_ids.tolist() == list(range(100, 241, 7))
    assert by_node(tree, tree.weights) == {
        node[1]: node[2 if is_xdl else 3] for node in nodes.values()
    }


@pytest.mark.parametrize("name", TORCHEASYREC)
def test_torcheasyrec(name):
    tree = import_tree(folder := shared_data(f"trees/{name}"))
    text = by_node(tree, tree.attributes.get("original_node_id", tree.node_ids.astype(str)))
    ancestors = {}  # from the table that the importer does not read
    for item, node, _ in read_rows(folder / "edge_table.txt"):
        ancestors.setdefault(item, [item]).insert(0, node)
    found = {str(item): [text[node] for node in path[1:]] for item, path in paths(tree).items()}
    assert found == ancestors
    columns = [tree.weights, *(tree.attributes[f"attribute_{at}"] for at in range(3))]
    assert dict(zip(text.values(), zip(*(column.tolist() for column in columns)))) == {
        node: (float(weight), int(parts[2]), parts[3], float(parts[4]))
        for node, weight, feature in read_rows(folder / "node_table.txt")[1:]
        if (parts := feature.split(","))
    }


def test_paddle_tables():
    tree = import_tree(folder := shared_data("trees/paddle_tables"))
    travel = np.load(folder / "travel_list.npy").tolist()
    assert paths(tree) == {item: [0, *filter(None, row)] for item, row in enumerate(travel)}
    assert tree.layer_sizes == (2, 4, 7, 12)


def test_exported_tables_are_those_that_paddle_ships(tmp_path):
    folder = shared_data("trees/paddle_tables")
    export_tree(import_tree(folder), tmp_path, format="paddle")
    for name in ("travel_list.npy", "tree_info.npy"):
        np.testing.assert_array_equal(np.load(tmp_path / name), np.load(folder / name), strict=True)
    ours, theirs = ((each / "layer_list.txt").read_text().split() for each in (tmp_path, folder))
    assert ours == theirs


def test_movielens():
    path = shared_data("ml-latest-small/movies.csv")
    items = read_items(path, id="movieId", columns=["genres", "title"])
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert items.columns["title"].tolist() == [row["title"].strip() for row in rows]
    found = paths(tree := build_by_category(items.ids, items.columns["genres"]))
    in_order = sorted((row["genres"], int(row["movieId"])) for row in rows)
    assert sorted(found, key=found.get) == [item for _, item in in_order]
    assert_balanced(tree, 2)
