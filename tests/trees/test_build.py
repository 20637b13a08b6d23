from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, strategies as st

from jagtree.core.errors import InvalidArgumentError, TooLargeError
from jagtree.kernels.jit.parallel import get_threads, set_threads
from jagtree.trees import build_by_category, build_by_kmeans
from jagtree.trees.build.shape import Shape
from tests.trees.plain import (
    assert_balanced,
    assert_summarised,
    assert_well_formed,
    by_node,
    items_under,
    paths,
)

item_ids = st.one_of(
    st.lists(ids, min_size=1, max_size=70, unique=True)
    for ids in (st.integers(-(2**63), 2**63 - 1), st.text("a\0é€", max_size=9))
)


def from_left(tree):
    return sorted(found := paths(tree), key=found.get)


def assert_built(tree, branching):
    assert_balanced(tree, branching)
    assert_well_formed(tree)
    assert tree.node_ids.tolist() == list(range(tree.next_id))


@given(item_ids, st.integers(2, 9), st.randoms(use_true_random=False))
def test_by_category(items, branching, random):
    kinds = {item: random.choice(["b", "", "é", "ab"]) for item in items}
    weights = {item: random.randrange(5) for item in items}
    attributes = {
        "kind": kinds,
        "shelf": {item: random.randrange(-2, 2) for item in items},
        "new": {item: random.choice([True, False]) for item in items},
        "price": {item: random.choice([0.5, 2.0, 9.25, np.nan]) for item in items},
    }
    tree = build_by_category(
        items,
        list(kinds.values()),
        branching=branching,
        weights=list(weights.values()),
        attributes={name: list(values.values()) for name, values in attributes.items()},
    )
    assert from_left(tree) == sorted(items, key=lambda item: (kinds[item], item))
    assert_built(tree, branching)
    assert_summarised(tree, weights, attributes)


def test_more_strings_than_are_gathered_at_once():
    items = [f"item {number}" for number in range(150_000)]
    tree = build_by_category(items, np.arange(len(items)) % 2)
    leaves = tree.item_ids[tree.node_items[-len(items) :]].tolist()
    assert leaves == sorted(items[::2]) + sorted(items[1::2])


def test_categories_in_levels_sort_broadest_first():
    tree = build_by_category([1, 2, 3, 4], {"aisle": list("baba"), "shelf": [10.0, 10.0, 9.5, 9.5]})
    assert from_left(tree) == [4, 2, 3, 1]


def test_vector_attributes_are_summarised_by_column():
    vectors = np.array([[1, 5], [1, 7], [4, 7]])
    tree = build_by_category(
        [1, 2, 3], [0, 0, 0], attributes={"i": vectors, "f": np.float16(vectors * 3)}
    )
    assert by_node(tree, tree.attributes["i"])[0] == [1, 7]
    assert by_node(tree, tree.attributes["f"])[0] == [6, 19]
    assert tree.attributes["f"].dtype == np.float16


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item_ids": [5, 6, 5]}, "item 5 appears twice, at positions 0 and 2"),
        ({"item_ids": []}, "no items"),
        ({"item_ids": [1.5, 2, 3]}, "item_ids has dtype float64"),
        ({"categories": [1, 2]}, "expected 3 entries, one per item"),
        ({"categories": [[1], [2], [3]]}, r"expected \[items\]"),
        ({"branching": 1}, "branching is 1"),
        ({"weights": [1, -2, 3]}, "item 6 has weight -2"),
        ({"weights": [1e308] * 3}, "add up to infinity"),
        ({"attributes": {"price": [1]}}, "price has shape"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(InvalidArgumentError, match=message):
        build_by_category(**{"item_ids": [5, 6, 7], "categories": [1, 2, 3]} | change)


def test_too_many_nodes_are_refused_before_any_is_made():
    with pytest.raises(TooLargeError, match="the limit is 2,147,483,647"):
        Shape(2**30 + 1, 2)


@given(item_ids, st.integers(2, 9), st.integers(1, 40), st.sampled_from([0, 1, 1000]))
def test_kmeans_is_balanced_even_when_points_coincide(items, branching, columns, spread):
    points = np.random.default_rng(len(items)).integers(spread + 1, size=(len(items), columns))
    tree = build_by_kmeans(items, points, branching=branching)
    assert sorted(paths(tree)) == sorted(items)
    assert_built(tree, branching)


@pytest.mark.parametrize("branching", [2, 3, 5])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-200, 0), (1e200, 0), (1, 1e12)])
def test_kmeans_finds_clusters_within_clusters(branching, scale, offset):
    random = np.random.default_rng(0)
    fine = random.permutation(np.arange(branching**2).repeat(20))
    points = 100 * random.normal(size=(branching, 16))[fine // branching]
    points += 10 * random.normal(size=(branching**2, 16))[fine] + random.normal(size=points.shape)
    tree = build_by_kmeans(range(len(fine)), points * scale + offset, branching=branching)
    under = items_under(tree)
    for layer, labels in enumerate([fine // branching, fine]):
        assert all(len(set(labels[under[node]])) == 1 for node in tree.layer(layer).tolist())


def test_an_outlier_does_not_blur_the_other_points():
    points = np.random.default_rng(0).permutation(np.float32([*range(63), 1e10]))
    tree = build_by_kmeans(range(64), points[:, None])
    for items in items_under(tree).values():
        ranks = points[items].clip(max=63)
        assert np.ptp(ranks) == len(items) - 1


@pytest.mark.parametrize("branching", [2, 4])
def test_no_two_points_would_gain_by_trading_clusters(branching):
    points = np.random.default_rng(1).normal(size=(300, 5))
    tree = build_by_kmeans(range(300), points, branching=branching)
    clusters = [points[items_under(tree)[node]] for node in tree.layer(0).tolist()]
    for a, b in pairwise([*clusters, clusters[0]]):
        axis = b.mean(0) - a.mean(0)
        assert (a @ axis).max() <= (b @ axis).min() + 1e-5


def test_kmeans_depends_on_the_seed_but_not_on_threads_or_order(monkeypatch):
    points = np.random.default_rng(2).normal(size=(9000, 8))
    items, before, versions = np.arange(9000), get_threads(), set()
    try:
        for threads, step in ((1, 1), (5, -1)):
            set_threads(threads)
            versions.add(build_by_kmeans(items[::step], points[::step], seed=3).version)
            monkeypatch.setattr("jagtree.trees.build.kmeans._ROWS_PER_STEP", 1000)
    finally:
        set_threads(before)
    assert len(versions) == 1
    assert build_by_kmeans(items, points, seed=4).version not in versions


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([[0, 1], [2, np.nan]], r"embeddings\[1, 1\], of item 'b', is nan"),
        ([[-np.inf, 1], [2, 3]], r"embeddings\[0, 0\], of item 'a', is -inf"),
        ([1.0, 2.0], r"expected \[items, n\]"),
        (np.ones((2, 0)), r"shape \(2, 0\)"),
    ],
)
def test_bad_embeddings(points, message):
    with pytest.raises(InvalidArgumentError, match=message):
        build_by_kmeans(["a", "b"], points)
