import re
import struct

import numpy as np
import pytest

from jagtree.core.errors import InvalidArgumentError, JagtreeError
from jagtree.trees import Store, export_tree, import_tree
from tests.trees.plain import assert_well_formed, by_node, paths, uneven_tree
from tests.trees.writers import (
    EDGES,
    IDS,
    LAYER_LIST,
    LEAVES,
    PATHS,
    TABLE_PATHS,
    TRAVEL,
    field,
    framed,
    paddle_records,
    tree_info,
    write_records,
    write_tables,
    write_tzrec,
    xdl_records,
)

WEIGHTS = {node: code / 2 for code, node in IDS.items()}


def without(code):
    return {other: node for other, node in IDS.items() if other != code}


def refused(path, message):
    with pytest.raises(InvalidArgumentError, match=message) as error:
        import_tree(path)
    return str(error.value)


@pytest.mark.parametrize("records", [paddle_records(), xdl_records()], ids=["paddle", "xdl"])
@pytest.mark.parametrize("step", [1, -1])
def test_records_in_any_order_under_any_name(tmp_path, records, step):
    tree = import_tree(write_records(tmp_path, records[::step]).rename(tmp_path / "misnamed.csv"))
    assert paths(tree) == PATHS
    assert by_node(tree, tree.weights) == WEIGHTS


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (["5", "0", "-7", str(2**60 + 1)], int),
        (["5", "007", "8", "9"], str),
        (["é", " a", "b,c", "9"], str),
    ],
)
def test_paddle_item_names_are_the_items(tmp_path, names, kind):
    tree = import_tree(write_records(tmp_path, paddle_records(names=dict(zip(LEAVES, names)))))
    assert paths(tree) == {kind(name): PATHS[IDS[code]] for code, name in zip(LEAVES, names)}


def test_paddle_records_with_three_branches(tmp_path):
    records = paddle_records({0: 9, 1: 8, 3: 7, 6: 6, 10: 5}, (6, 10), branch=3)
    assert paths(import_tree(write_records(tmp_path, records))) == {6: [9, 8, 6], 5: [9, 7, 5]}


def test_xdl_attributes(tmp_path):
    def extra(code):
        floats = (
            field(5, struct.pack("<2f", code, 1))
            if code % 2
            else field(5, float(code)) + field(5, 1.0)
        )
        return floats + field(6, b"d%d" % code) + field(99, 1) if code else b""

    tree = import_tree(write_records(tmp_path, xdl_records(extra=extra)))
    found = {name: by_node(tree, column) for name, column in tree.attributes.items()}
    assert np.isnan(found["embedding"].pop(900)).all()
    assert found == {
        "category": {node: code % 3 - 1 for code, node in IDS.items()},
        "embedding": {node: [code, 1] for code, node in IDS.items() if code},
        "data": {node: f"d{code}" if code else "" for code, node in IDS.items()},
    }


@pytest.mark.parametrize("records", [paddle_records, xdl_records])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": without(3)}, r"record 6, at byte \d+: code 7 is an orphan: its parent, 3,"),
        ({"ids": IDS | {5: 901}}, r"node id 901 appears twice: record 2, .* and record 6"),
        ({"leaves": (4, 7, 8)}, r"record 9, .*node 300 is no leaf, but has no children"),
        ({"leaves": (3, *LEAVES)}, r"record 4, .*node 903 is a leaf, but has children"),
        ({"ids": IDS | {-1: 5}}, r"record 10, .*cycle"),
    ],
)
def test_bad_records(tmp_path, records, change, message):
    refused(write_records(tmp_path, records(**change)), f"tree.pb: {message}")


def test_a_repeated_code_and_an_id_beyond_int64(tmp_path):
    twice = [*paddle_records(), (b"11", field(1, 1) + field(2, 1))]
    refused(write_records(tmp_path, twice), "code 11 appears twice: record 9, .* and record 11")
    refused(write_records(tmp_path, paddle_records(IDS | {4: 2**63})), f"{2**63} does not fit")


def test_xdl_lists_its_leaves_twice_so_a_lost_one_shows(tmp_path):
    records = xdl_records()
    del records[list(IDS).index(8)]
    refused(write_records(tmp_path, records), f"lists the item {2**40}, which has no leaf")


@pytest.mark.parametrize("delimiter", [",", ":", "\x02", "::", ", ", "<|>"])
def test_torcheasyrec_tables(tmp_path, delimiter):
    write_tzrec(tmp_path, edges=EDGES[::-1], delimiter=delimiter)
    for path in (tmp_path, *tmp_path.iterdir()):
        tree = import_tree(path)
        assert paths(tree) == PATHS
        assert by_node(tree, tree.weights) == WEIGHTS
        rows = zip(*(column.tolist() for column in tree.attributes.values()))
        assert dict(zip(tree.node_ids.tolist(), rows)) == {
            node: (code % 3, f"b{code % 2}", code + 0.25) for code, node in IDS.items()
        }


def test_an_id_that_holds_the_delimiter_shifts_no_attribute(tmp_path):
    ids = {code: f"n:{node}" for code, node in IDS.items()}
    edges = [(source if source == -1 else f"n:{source}", f"n:{to}") for source, to in EDGES]
    refused(write_tzrec(tmp_path, edges, ids, "string", ":"), "line 3: .*the node's id")


def test_string_nodes_get_dense_ids_and_keep_their_text(tmp_path):
    tree = import_tree(write_tzrec(tmp_path, kind="string"))
    assert_well_formed(tree)
    assert tree.node_ids.tolist() == list(range(len(IDS)))
    text = by_node(tree, tree.attributes["original_node_id"])
    assert {item: [text[node] for node in path] for item, path in paths(tree).items()} == {
        str(item): list(map(str, path)) for item, path in PATHS.items()
    }


@pytest.mark.parametrize("kind", ["int64", "string"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": [*EDGES[:2], (905, 902), *EDGES[3:]]}, r"edge_table.txt: line \d: .*cycle"),
        ({"edges": [*EDGES[:-1], (44, 300)]}, "line 10: node '?300'? is an orphan"),
        ({"edges": EDGES[:-1]}, "node '?300'?, on line 11 of node_table.txt, is an orphan"),
        ({"edges": [*EDGES, (903, 70)]}, "node '?70'? appears twice: line 6 and line 11"),
        ({"edges": [*EDGES[:-1], (-1, 300)]}, "line 10: .* second root"),
        ({"ids": IDS | {12: 70}}, "node_table.txt: node '?70'? appears twice: line 7 and line 12"),
        ({"ids": without(11)}, "line 10: .* is '300'; expected a node of node_table.txt"),
    ],
)
def test_bad_torcheasyrec_tables(tmp_path, kind, change, message):
    refused(write_tzrec(tmp_path, kind=kind, **change), message)


@pytest.mark.parametrize("suffix", ["npy", "txt"])
@pytest.mark.parametrize("info", [None, tree_info()], ids=["alone", "with info"])
def test_paddle_tables(tmp_path, suffix, info):
    write_tables(tmp_path, suffix=suffix, info=info)
    for path in (tmp_path, *tmp_path.iterdir()):
        assert paths(import_tree(path)) == TABLE_PATHS


@pytest.mark.parametrize(
    "layers",
    [
        "\ufeff1,2\r\n3,4,5\r\n\r\n6,7,18",
        "\n1 2\n3  4 5\n6\t7\t18\n\n",
        '"1";"2";\n;;\n3; 4; 5\r[6, 7, 18]',
    ],
)
def test_layer_lists_as_people_save_them(tmp_path, layers):
    assert paths(import_tree(write_tables(tmp_path, layers))) == TABLE_PATHS


def test_tree_info_attaches_a_node_that_holds_no_item(tmp_path):
    info = tree_info()
    info[19, 1:3] = 3, 4
    tree = import_tree(write_tables(tmp_path, LAYER_LIST.replace("18", "18,19"), info=info))
    assert by_node(tree, tree.node_ids[tree.parents])[19] == 4
    info[19, 2] = 19
    refused(write_tables(tmp_path, LAYER_LIST.replace("18", "18,19"), info=info), "row 19: .*cycle")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": "1,2\n\n3,4,5\n6,7,3"}, "3 appears twice: line 3, entry 1 and line 4, entry 3"),
        ({"layers": "1,2\n3,4,5,9\n6,7,18"}, "line 2, entry 4: node 9 is an orphan"),
        ({"layers": "1,2\n3,4.0,5\n6,7,18"}, "line 2 has '4.0,5'; expected integers"),
        ({"layers": "1,2\n3,,4,5\n6,7,18"}, "line 2 has '4,5'"),
        ({"layers": f"1,2\n3,4,5\n6,7,{2**63}"}, "line 3 has .* fit int64"),
        ({"travel": [*TRAVEL, [1, 3, 1]]}, r"travel\[5, 2\] is 1; expected a node of layer 2"),
        ({"travel": [*TRAVEL, [1, 3, 6]]}, "items 0 and 5 share the leaf 6"),
        ({"travel": [[1, 3, 6, 0]], "suffix": "txt"}, "line 1 has 4 entries"),
        ({"travel": TRAVEL[::-1], "info": tree_info()}, r"tree_info.npy: row \d+ has the item"),
        ({"info": tree_info()[:10]}, r"tree_info.npy: it has shape \(10, 5\)"),
        ({"info": np.array([print], object)}, "tree_info.npy: the file is cut short or damaged"),
    ],
)
def test_bad_paddle_tables(tmp_path, change, message):
    refused(write_tables(tmp_path, **change), message)


def test_what_is_no_tree(tmp_path):
    refused(tmp_path / "absent", "absent: No such file")
    refused(tmp_path, "holds none of")
    (tmp_path / "tree.pkl").write_bytes(b"\x80\x04\x95\0\0")
    refused(tmp_path / "tree.pkl", "expected a tree.pb")
    write_tzrec(write_tables(tmp_path))
    refused(tmp_path, "holds layer_list.txt and predict_edge_table.txt; name the file")
    (tmp_path / "node_table.txt").unlink()
    refused(tmp_path / "predict_edge_table.txt", "expected node_table.txt in the same folder")


def test_a_file_from_a_store_imports(tmp_path):
    version = (store := Store(tmp_path)).publish("shop", uneven_tree(0))
    assert import_tree(store.path("shop")).version == version


def write_parquet(folder):
    export_tree(uneven_tree(0, 6), folder / "tree.parquet")
    return folder / "tree.parquet"


FORMATS = {
    "paddle": lambda folder: write_records(folder, paddle_records()),
    "xdl": lambda folder: write_records(folder, xdl_records()),
    "xdl, last first": lambda folder: write_records(folder, xdl_records()[::-1]),
    "npy": lambda folder: write_tables(folder, info=tree_info()),
    "txt": lambda folder: write_tables(folder, suffix="txt"),
    "torcheasyrec": write_tzrec,
    "parquet": write_parquet,
}


@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
def test_a_file_cut_short_at_any_byte_is_refused_unless_nothing_is_lost(tmp_path, write):
    path = write(tmp_path)
    version = import_tree(path).version
    for file in tmp_path.iterdir():
        whole = file.read_bytes()
        for size in range(len(whole)):
            file.write_bytes(whole[:size])
            if re.fullmatch(rb"(1\.0|\.0|0|)\n", whole[size:]) and file.name != "node_table.txt":
                assert import_tree(path).version == version
            else:
                message = refused(
                    path, r"byte|line|row|record|empty|shape|travel\[|column|starts|item \d"
                )
                assert str(tmp_path) in message
        file.write_bytes(whole)


@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
def test_a_damaged_byte_gives_a_sound_tree_or_our_own_error(tmp_path, write):
    path, random, refusals = write(tmp_path), np.random.default_rng(0), 0
    for file in sorted(tmp_path.iterdir()):
        whole = file.read_bytes()
        for at in random.integers(len(whole), size=100):
            file.write_bytes(whole[:at] + random.bytes(1) + whole[at + 1 :])
            try:
                assert_well_formed(import_tree(path))
            except JagtreeError:
                refusals += 1
        file.write_bytes(whole)
    assert refusals > 20


def test_the_one_cut_that_nothing_can_show(tmp_path):
    """Paddle's builders write .tree_meta last. Were it first, a last leaf could go unnoticed."""
    records = dict(paddle_records()[::-1])
    records[b"8"] = records.pop(b"8")
    (tmp_path / "tree.pb").write_bytes(framed(list(records.items())[:-1]))
    assert paths(import_tree(tmp_path)).keys() == PATHS.keys() - {2**40}
