import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from jagtree.core.errors import CorruptTreeError, InvalidArgumentError, TooLargeError
from jagtree.core.strings import Strings
from jagtree.core.tree import Tree
from jagtree.core.tree.order import sort_ids
from tests.trees.plain import by_node, paths, uneven_tree

TABLES = {
    "travel": [[10, 3], [10, 99], [-7, 0]],
    "layer": [10, -7, 99, 3],
    "layer_offsets": [0, 2, 4],
}
PARENTS = {
    "node_ids": [5, 0, 9, 2**40],
    "parents": [-1, 0, 0, 1],
    "item_ids": [7, 3],
    "item_leaves": [2, 3],
}


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_tables_keep_their_ids_and_shallow_leaves(dtype):
    tree = Tree.from_tables(**{name: np.array(table, dtype) for name, table in TABLES.items()})
    assert paths(tree) == {0: [0, 10, 3], 1: [0, 10, 99], 2: [0, -7]}
    assert tree.layer(-1).tolist() == [3, 99]
    assert tree.layer_id_bounds.tolist() == [[-7, 10], [3, 99]]
    assert (tree.info().layer_sizes, tree.info().table_size) == ((2, 2), 100)


def test_tables_with_named_items_other_padding_and_a_row_without_an_item():
    tree = Tree.from_tables([[0, 2], [-1, -1], [1, -1]], [0, 1, 2], [0, 2, 3], list("zya"), -1)
    assert paths(tree) == {"z": [-1, 0, 2], "a": [-1, 1]}


def test_a_node_on_no_path_stays_in_its_layer():
    tree = Tree.from_tables([[1, 3]], [2, 1, 4, 3], [0, 2, 4])
    assert [sorted(tree.layer(at).tolist()) for at in (0, 1)] == [[1, 2], [3, 4]]
    assert paths(tree) == {0: [0, 1, 3]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"travel": [[10, 3], [10, -7]]}, r"travel\[1, 1\] is -7; expected a node of layer 1"),
        ({"travel": [[10, 3], [0, 99]]}, r"travel\[1, 1\] is 99, after padding"),
        ({"travel": [[10, 3], [-7, 3]]}, "node 3 has two parents"),
        ({"travel": [[10, 3], [10, 3]]}, "items 0 and 1 share the leaf 3"),
        ({"travel": [[10, 3], [10, 0]]}, "item 1 is at node 10, which is not a leaf"),
        ({"travel": [[0, 0]]}, "no items"),
        ({"travel": [[10], [-7]]}, r"shape \(2, 1\); expected \[items, 2\]"),
        ({"travel": [[10.0, 3.0]]}, "travel has dtype float64"),
        ({"layer": [10, -7, 99, 10]}, "node id 10 appears twice, at positions 0 and 3"),
        ({"layer": [10, -7, 99, 0]}, r"layer\[3\] is 0, which is also the padding"),
        ({"layer_offsets": [0, 2, 3]}, "expected 4, the number of nodes"),
        ({"layer_offsets": [0, 0, 4]}, "layer 0 has no nodes"),
        ({"item_ids": ["a", "b", "a"]}, "item 'a' appears twice"),
        ({"item_ids": [1]}, "item_ids has 1 entries; expected 3"),
    ],
)
def test_bad_tables(change, message):
    with pytest.raises(InvalidArgumentError, match=message):
        Tree.from_tables(**TABLES | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parents": [-1, 3, 0, 1]}, "node 0 is not under the root: its parents cycle"),
        ({"parents": [1, 0, 0, 1]}, "0 nodes have no parent"),
        ({"parents": [-1, -1, 0, 1]}, r"2 nodes have no parent \(\[5, 0\]\)"),
        ({"parents": [-1, 0, 4, 1]}, r"parents\[2\] is 4; expected -1 to 3"),
        ({"node_ids": [5, 0, 9, 5]}, "node id 5 appears twice"),
        ({"item_leaves": [2, 1]}, "item 3 is at node 0, which is not a leaf"),
        ({"item_leaves": [2, 4]}, r"item_leaves\[1\] is 4"),
        ({"weights": [1, 1, np.nan, 1]}, "node 9 has weight nan"),
        ({"weights": [1, -1, 1, 1]}, "node 0 has weight -1"),
        ({"attributes": {"a": [1, 2]}}, "expected 4 entries, one per node"),
        ({"attributes": {"\x1b": [1, 2, 3, 4]}}, "expected printable text"),
        ({"next_id": 9}, "next_id is 9"),
    ],
)
def test_bad_parents(change, message):
    with pytest.raises(InvalidArgumentError, match=message):
        Tree.from_parents(**PARENTS | change)


def test_the_layer_limit():
    def chain(layers):
        return Tree.from_parents(range(layers + 1), range(-1, layers), [1], [layers])

    assert len(chain(255).layer_sizes) == 255
    with pytest.raises(TooLargeError, match="255 layers"):
        chain(256)


@given(st.integers(0, 2**32), st.booleans())
def test_the_order_of_the_nodes_changes_no_byte(seed, strings):
    tree = uneven_tree(seed, strings=strings, weights=np.arange(30), attributes={"a": ["x"] * 30})
    order = np.random.default_rng(seed).permutation(30)
    moved = np.append(np.argsort(order), -1)
    shuffled = Tree.from_parents(
        tree.node_ids[order],
        moved[tree.parents[order]],
        tree.item_ids[::-1],
        moved[tree.item_leaves[::-1]],
        weights=tree.weights[order],
        attributes={"a": ["x"] * 30},
    )
    assert shuffled.checksum == tree.checksum
    for node, (first, count) in enumerate(tree.child_ranges.tolist()):
        assert np.flatnonzero(tree.parents == node).tolist() == list(range(first, first + count))
    assert tree.node_ids[tree.id_order].tolist() == sorted(tree.node_ids.tolist())


@settings(max_examples=200)
@given(
    st.lists(
        st.lists(st.sampled_from([b"\0", b"a", b"\xff", b"prefix "]), max_size=5).map(b"".join)
    )
)
def test_strings_sort_by_their_bytes(texts):
    order, repeat = sort_ids(Strings.from_list(texts))
    ascending = sorted(texts)
    assert [texts[at] for at in order] == ascending
    repeated = [a for a, b in pairwise(ascending) if a == b]
    assert [texts[at] for at in repeat] == repeated[:1] * 2


def test_a_tree_owns_its_arrays_and_they_cannot_be_written():
    given = {name: np.array(column) for name, column in PARENTS.items()}
    tree = Tree.from_parents(**given, weights=(weights := np.arange(4.0)))
    for column in (*given.values(), weights):
        column[:] = 0
    for each in (tree, pickle.loads(pickle.dumps(tree))):
        assert paths(each) == {7: [5, 9], 3: [5, 0, 2**40]}
        assert by_node(each, each.weights) == {5: 0, 0: 1, 9: 2, 2**40: 3}
        with pytest.raises(ValueError, match="read-only"):
            each.parents[1] = 3


def test_sections_come_back_whole():
    tree = uneven_tree(1, strings=True, attributes={"z/b": ["x"] * 30, "a": np.ones((30, 2))})
    again = Tree.from_sections(tree.sections())
    assert (paths(again), list(again.attributes)) == (paths(tree), ["z/b", "a"])
    assert again.checksum == tree.checksum


@pytest.mark.parametrize(
    "name",
    [
        "parents",
        "child_ranges",
        "id_order",
        "node_items",
        "item_leaves",
        "layer_offsets",
        "string_offsets/item_ids",
    ],
)
@pytest.mark.parametrize("value", [-2, 10_000])
def test_a_position_out_of_range_is_refused(name, value):
    sections = uneven_tree(1, strings=True).sections()
    sections[name] = sections[name].copy()
    sections[name].flat[2] = value
    with pytest.raises(CorruptTreeError):
        Tree.from_sections(sections)


@pytest.mark.parametrize("name", uneven_tree(1, strings=True).sections())
def test_a_section_that_is_missing_short_or_of_another_type_is_refused(name):
    sections = uneven_tree(1, strings=True).sections()
    column = sections.pop(name)
    for change in ({}, {name: column[:-1]}, {name: column * 1.0}, {name: column[None]}):
        with pytest.raises(CorruptTreeError):
            Tree.from_sections(sections | change)
