import numpy as np
import pytest
from hypothesis import given, strategies as st

from jagtree.core.errors import InvalidArgumentError, TooLargeError, UnknownIdError
from jagtree.trees import (
    Tree,
    build_by_category,
    build_by_kmeans,
    diff_trees,
    import_tree,
    insert_items,
    nearest_items,
    recluster,
    remove_items,
)
from tests.trees import writers
from tests.trees.plain import (
    assert_balanced,
    assert_summarised,
    assert_well_formed,
    by_node,
    children,
    items_under,
    paths,
    uneven_tree,
)


def carried(items):
    numbers = [int(item) for item in items]
    return {
        "weights": [number % 4 for number in numbers],
        "attributes": {"kind": ["xyz"[n % 3] for n in numbers], "price": [n / 2 for n in numbers]},
    }


def shop(items, **options):
    return build_by_category(
        items, carried(items)["attributes"]["kind"], **carried(items), **options
    )


def nodes(tree):
    return set(tree.node_ids.tolist())


@given(st.randoms(use_true_random=False), st.integers(2, 4), st.sampled_from([int, str]))
def test_any_series_of_edits_keeps_ids_weights_and_attributes_right(random, branching, kind):
    unused = [kind(number) for number in random.sample(range(1000), 150)]
    items = [unused.pop() for _ in range(random.randint(1, 30))]
    tree = shop(items, branching=branching)
    ever = nodes(tree)
    for _ in range(5):
        old, edit = tree, random.choice(["insert", "remove", "recluster"])
        if edit == "insert":
            new = [unused.pop() for _ in range(random.randint(0, 20))]
            where = random.choice([{}, {"by": "kind"}, {"near": random.choices(items, k=len(new))}])
            tree, items = insert_items(old, new, **carried(new), **where), items + new
            assert nodes(tree) >= nodes(old)
        elif edit == "remove":
            gone = random.sample(items, random.randrange(len(items)))
            tree, items = remove_items(old, gone), [item for item in items if item not in gone]
        else:
            points = np.random.default_rng(len(items)).normal(size=(len(items), 3))
            tree = recluster(old, points, branching=branching).tree
            assert_balanced(tree, branching)
        before, after = paths(old), paths(tree)
        stable = slice(-1, None) if edit == "recluster" else slice(None)
        assert sorted(after) == sorted(items)
        assert all(after[item][stable] == before[item][stable] for item in after.keys() & before)
        assert {len(path) for path in after.values()} == {len(tree.layer_sizes) + 1}
        assert not (nodes(tree) - nodes(old)) & ever
        ever |= nodes(tree)
        assert tree.next_id == max(ever) + 1
        assert_well_formed(tree)
        values = carried(items)
        assert_summarised(
            tree,
            dict(zip(items, values["weights"])),
            {name: dict(zip(items, column)) for name, column in values["attributes"].items()},
        )


def test_new_items_go_among_their_category_in_any_order():
    tree, new = shop(range(27), branching=3), list(range(100, 118))
    grown = insert_items(tree, new, by="kind", **carried(new))
    under, found = items_under(grown), paths(grown)
    assert all({other % 3 for other in under[found[item][-2]]} == {item % 3} for item in new)
    assert insert_items(tree, new[::-1], by="kind", **carried(new[::-1])).version == grown.version


def test_items_without_a_place_are_spread_evenly():
    grown = insert_items(build_by_category(range(16), [0] * 16), range(16, 24))
    assert {len(items_under(grown)[node]) for node in grown.layer(-2).tolist()} == {3}


def test_a_full_parent_passes_items_to_the_closest_with_room():
    tree = build_by_category(range(16), [0] * 16)
    grown = insert_items(tree, range(100, 104), near=[5] * 4, max_children=3)
    under, found = items_under(grown), paths(grown)
    assert [under[found[item][-2]][0] for item in range(100, 104)] == [4, 6, 2, 0]
    with pytest.raises(InvalidArgumentError, match="room for 8 more items, not 9"):
        insert_items(tree, range(100, 109), max_children=3)
    crowded = insert_items(tree, range(100, 124), near=[5] * 24)
    assert max(map(len, children(crowded).values())) == 10


def test_nearest_items_agrees_with_an_exhaustive_search():
    random = np.random.default_rng(0)
    points, queries = random.normal(size=(500, 3)), random.normal(size=(50, 3))
    items = random.permutation(500) * 3
    tree = build_by_kmeans(items, points)
    exact = items[((queries[:, None] - points) ** 2).sum(2).argmin(1)]
    assert nearest_items(tree, points, queries, item_ids=items).tolist() == exact.tolist()


def test_recluster_returns_the_inner_ids_with_the_means_of_their_items():
    tree = shop(range(10, 40), branching=3)
    points = np.random.default_rng(0).normal(size=(50, 4))
    new = recluster(tree, points[::-1], item_ids=range(49, -1, -1))
    assert_balanced(new.tree, 3)
    assert nodes(new.tree) == nodes(tree)
    assert set(new.reset_ids.tolist()) == set(children(new.tree)) - {tree.root}
    under = items_under(new.tree)
    np.testing.assert_allclose(
        new.embeddings, [points[under[node]].mean(0) for node in new.reset_ids]
    )
    fresh = build_by_kmeans(range(10, 40), points[10:40], branching=3)
    assert sorted(under.values()) == sorted(items_under(fresh).values())


@given(st.integers(0, 2**32))
def test_uneven_trees_can_be_edited(seed):
    tree = uneven_tree(seed)
    gone, *rest = paths(tree)
    edited = remove_items(insert_items(tree, [-1, -2], near=[gone, gone]), [gone])
    assert {item: paths(edited)[item] for item in rest} == {
        item: paths(tree)[item] for item in rest
    }
    assert nodes(edited) == set(items_under(edited))
    assert recluster(edited, np.ones((len(rest) + 2, 1))).tree.root == tree.root


def test_an_edit_drops_nodes_that_are_on_no_path():
    tree = Tree.from_tables([[1, 3]], [1, 2, 3, 4], [0, 2, 4])
    assert paths(insert_items(tree, [9])) == {0: [0, 1, 3], 9: [0, 1, 5]}


def test_the_text_of_imported_node_ids_follows_the_nodes(tmp_path):
    tree = import_tree(writers.write_tzrec(tmp_path, kind="string"))
    attributes = {"attribute_0": [1], "attribute_1": ["b"], "attribute_2": [2]}
    edited = insert_items(remove_items(tree, ["70"]), ["x"], weights=[1], attributes=attributes)
    before, after = (by_node(each, each.attributes["original_node_id"]) for each in (tree, edited))
    assert after == {node: before.get(node, "") for node in nodes(edited)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item_ids": [9, 2]}, "item 2 is in the tree already"),
        ({"item_ids": [9, 9]}, "item 9 appears twice"),
        ({"item_ids": ["8", "9"]}, "the tree's items are integers"),
        ({"weights": None}, "has weights, so the new items need them"),
        ({"attributes": {"kind": ["x", "y"]}}, r"expected the tree's, \['kind', 'price'\]"),
        ({"attributes": {"kind": [1, 2], "price": [1, 2]}}, "attribute 'kind' is int64"),
        ({"near": [1, 77]}, r"near\[1\] is 77, which is not an item"),
        ({"near": [1]}, "near has 1 entries; expected 2"),
        ({"near": [1, 1], "by": "kind"}, "give one of them"),
        ({"by": "colour"}, "by is 'colour'"),
    ],
)
def test_bad_insertions(change, message):
    with pytest.raises(InvalidArgumentError, match=message):
        insert_items(shop(range(4)), **{"item_ids": [8, 9], **carried([8, 9])} | change)


def test_other_bad_edits():
    tree = build_by_category([1, 2], [0, 0], attributes={"shelf": np.int8([1, 2])})
    with pytest.raises(UnknownIdError, match=r"item_ids\[1\] is 3"):
        remove_items(tree, [1, 3])
    with pytest.raises(InvalidArgumentError, match="removes all 2 items"):
        remove_items(tree, [1, 2])
    with pytest.raises(InvalidArgumentError, match="int8 cannot hold"):
        insert_items(tree, [3], attributes={"shelf": [300]})
    with pytest.raises(InvalidArgumentError, match="item 2 has no embedding"):
        recluster(tree, np.ones((2, 2)), item_ids=[1, 5])
    with pytest.raises(TooLargeError, match="1 more do not fit"):
        insert_items(Tree.from_parents([0, 2**63 - 1], [-1, 0], [1], [1]), [2])


@given(st.integers(0, 2**32), st.booleans())
def test_diff_agrees_with_comparing_paths(seed, related):
    old = uneven_tree(seed, 12)
    new = (
        remove_items(insert_items(old, [-1]), old.item_ids[:1])
        if related
        else uneven_tree(seed + 1, 12)
    )
    if related and seed % 2:
        new = recluster(new, np.arange(len(new.item_ids))[:, None] % 3).tree
    before, after, found = paths(old), paths(new), diff_trees(old, new)
    parents = [{c: p for p, below in children(each).items() for c in below} for each in (old, new)]
    assert [set(ids.tolist()) for ids in found[:6]] == [
        after.keys() - before.keys(),
        before.keys() - after.keys(),
        {item for item in before.keys() & after.keys() if before[item] != after[item]},
        nodes(new) - nodes(old),
        nodes(old) - nodes(new),
        {node for node in nodes(old) & nodes(new) if parents[0].get(node) != parents[1].get(node)},
    ]


def test_diff_sees_weights_and_attributes():
    same = {"price": [np.nan, 1.0], "name": ["p", "q"]}
    old = build_by_category(
        ["a", "b"], [0, 0], weights=[1, 2], attributes=same | {"kind": ["x", "y"]}
    )
    changed = same | {"kind": ["x", "z"], "size": [1, 2]}
    found = diff_trees(
        old, build_by_category(["a", "b"], [0, 0], weights=[1, 3], attributes=changed)
    )
    assert (found.reweighted_items.tolist(), found.changed_attributes) == (["b"], ("kind", "size"))
    assert diff_trees(old, uneven_tree(0)).removed_items.tolist() == ["a", "b"]
