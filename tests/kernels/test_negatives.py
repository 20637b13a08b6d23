"""Weighted and sibling negatives. Statistics are seeded, and set against exact enumeration."""

import gc
import itertools
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy import optimize, stats

from jagtree import kernels
from jagtree.core.errors import InvalidArgumentError
from jagtree.kernels.budget import UNLIMITED
from jagtree.kernels.tdm.table_cache import TableCache
from jagtree.trees import Tree, build_by_category
from tests.kernels.test_tree_calls import Plain

LEVEL = 1e-4


def flat_tree(weights):
    """One layer, where item and node `i` have `weights[i]`."""
    count = len(weights)
    nodes = np.arange(count)
    return Tree.from_parents(
        [*nodes, count], [*[count] * count, -1], nodes, nodes, weights=[*weights, 1]
    )


def draw(tree, rows, count, item=0, **options):
    options = {"distribution": "weight", "seed": 5} | options
    return kernels.sample(tree, np.full(rows, item), count, False, **options)


def successive(weights, positive, count):
    """The chance of each sequence of negatives."""
    others = {node: Fraction(w) for node, w in enumerate(weights) if w and node != positive}
    chances = {}
    for order in itertools.permutations(others, count):
        chance, left = Fraction(1), sum(others.values())
        for node in order:
            chance, left = chance * others[node] / left, left - others[node]
        chances[order] = float(chance)
    return chances


def log_chances(weights, count):
    """By node: Rosén's inclusion chances for `count + 1` draws, scaled to add up to `count`."""
    drawable = [weight for weight in weights.values() if weight]
    if not 0 < count < len(drawable):
        return dict.fromkeys(weights, 0)

    def excess(tau):
        return sum(-math.expm1(-tau * weight) for weight in drawable) - count - 1

    tau = math.inf if count + 1 == len(drawable) else optimize.brentq(excess, 0, 1e6)
    return {
        node: math.log(-math.expm1(-tau * (weight or min(drawable))) * count / (count + 1))
        for node, weight in weights.items()
    }


def fit(seen, chances):
    """The p-value of counts, with the rare outcomes pooled."""
    assert set(seen) <= set(chances)
    total = sum(seen.values())
    common = [key for key, chance in chances.items() if chance * total >= 10]
    observed, expected = [seen[key] for key in common], [chances[key] * total for key in common]
    if (rest := total - sum(expected)) > 5:
        observed, expected = [*observed, total - sum(observed)], [*expected, rest]
    assert total - sum(observed) <= 20
    return stats.chisquare(observed, np.array(expected) * sum(observed) / sum(expected)).pvalue


@pytest.mark.parametrize(
    ("weights", "alpha"),
    [
        ([3, 1, 2, 5, 0, 8], 1),
        ([3, 1, 2, 5, 0, 8], 2),
        ([3, 1, 2, 5, 0, 8], -1),
        ([3, 1, 2, 5, 0, 8], 0),
        ([1e12, 1, 2, 5, 3, 3], 1),  # the positive overwhelms
        ([1, 1e200, 2e-200, 5e-200, 3e-200, 3e-200], 2),  # a negative does, beyond a float's range
        ([40, 40, 1, 2, 2, 3], 1),  # some rows run out of patience, and some do not
    ],
)
def test_sequences_follow_successive_sampling(weights, alpha):
    batch = draw(flat_tree(weights), 40_000, 3, alpha=alpha)
    assert batch.mask.all()
    chances = successive([w and Fraction(w) ** alpha for w in weights], 0, 3)
    assert fit(Counter(map(tuple, batch.nodes.tolist())), chances) > LEVEL
    for node in range(len(weights)):
        included = min(sum(chance for order, chance in chances.items() if node in order), 1)
        times = int((batch.nodes == node).sum())
        assert stats.binomtest(times, 40_000, included).pvalue > LEVEL


@pytest.mark.parametrize("positive", [1, 1e9])
def test_weights_that_differ_by_a_percent_are_told_apart(positive):
    counts = np.bincount(draw(flat_tree([positive, 1, 1.012]), 1_000_000, 1).nodes[:, 0])
    assert stats.binomtest(counts[2], 1_000_000, 1.012 / 2.012).pvalue > LEVEL
    assert stats.binomtest(counts[2], 1_000_000, 0.5).pvalue < LEVEL


def test_a_large_skewed_layer():
    weights = np.random.default_rng(0).permutation(1 / np.arange(1, 5001))
    shares = np.r_[0, weights[1:] ** 0.75]
    seen = Counter(draw(flat_tree(weights), 400_000, 1, alpha=0.75).nodes[:, 0].tolist())
    assert fit(seen, dict(enumerate(shares / shares.sum()))) > LEVEL


def test_long_rows_include_nodes_as_an_exponential_race_does():
    rng, weights = np.random.default_rng(1), 1 / np.arange(1, 1001) ** 1.3
    ours = draw(flat_tree(weights), 1500, 600).nodes
    race = 1 + np.argsort(rng.exponential(size=(1500, 999)) / weights[1:], axis=1)[:, :600]
    assert (np.diff(np.sort(ours), axis=1) > 0).all()
    for columns in (slice(0, 20), slice(300, 320), slice(580, 600), slice(None)):
        means = [np.log(nodes[:, columns]).mean(axis=1) for nodes in (ours, race)]
        assert stats.ks_2samp(*means).pvalue > LEVEL


@pytest.mark.parametrize("distribution", ["weight", "siblings"])
def test_rows_layers_steps_seeds_and_ranks_are_independent(distribution):
    tree = build_by_category(np.arange(16), np.zeros(16, int), branching=4, weights=range(1, 17))
    base = draw(tree, 30_000, 1, distribution=distribution).nodes
    others = [np.roll(base[:, 0], 1), base[:, 1]]
    for change in ({"step": 1}, {"seed": 6}, {"rank": 1}):
        others.append(draw(tree, 30_000, 1, distribution=distribution, **change).nodes[:, 0])
    for other in others:
        table = stats.contingency.crosstab(base[:, 0], other).count
        assert stats.chi2_contingency(table).pvalue > LEVEL


@pytest.mark.parametrize("count", [1, 3, 5])
def test_every_order_of_siblings_is_as_likely(count):
    tree = build_by_category(np.arange(36), np.zeros(36, int), branching=6)
    batch = draw(tree, 30_000, count, item=8, distribution="siblings").layer(1)
    orders = list(itertools.permutations([13, 14, 16, 17, 18], count))  # item 8 is node 15
    seen = Counter(map(tuple, batch.nodes.tolist()))
    assert fit(seen, dict.fromkeys(orders, 1 / len(orders))) > LEVEL


@pytest.mark.parametrize("numbering", ["shuffled", "sparse"])
@pytest.mark.parametrize("distribution", ["weight", "siblings"])
@pytest.mark.parametrize(("count", "positive"), [(0, True), (2, True), (2, False), (999, True)])
def test_every_slot(numbering, distribution, count, positive, backend):
    plain, alpha = Plain(numbering), 0.5 if distribution == "weight" else 1
    items = [*plain.leaf, 1]
    batch = kernels.sample(
        plain.tree, items, count, positive, unknown="mask", distribution=distribution, alpha=alpha
    )
    for layer in range(4):
        block, skip = batch.layer(layer), int(positive)
        peers = [node for node in plain.ids if len(plain.path(node)) == layer + 1]
        logs = log_chances({node: plain.weight[node] ** alpha for node in peers}, count)
        for row, item in enumerate(items):
            own = plain.path(plain.leaf.get(item, plain.root))[layer : layer + 1]
            if not own:
                candidates = set()
            elif distribution == "weight":
                candidates = {node for node in peers if plain.weight[node]} - set(own)
            else:
                candidates = set(plain.children(plain.parent[own[0]])) - set(own)
            nodes, filled = block.nodes[row].tolist(), len(own[:skip]) + min(count, len(candidates))
            empty = [0] * (len(nodes) - filled)
            assert block.mask[row].tolist() == [True] * filled + empty
            assert block.labels[row].tolist() == [
                at < min(skip, filled) for at in range(len(nodes))
            ]
            assert nodes[: len(own[:skip])] == own[:skip]
            assert len(set(nodes[skip:filled]) & candidates) == min(count, len(candidates))
            assert nodes[filled:] == empty
            if distribution == "weight":
                expected = [logs[node] for node in nodes[:filled]] + empty
                assert block.log_q[row].tolist() == pytest.approx(expected, abs=1e-4)


def learned_shares(shares, weights, count, corrected=True):
    """Fits a free logit for each node by sampled softmax. Gives the clicks' shares too."""
    clicks = np.random.default_rng(0).choice(len(shares), 30_000, p=shares / shares.sum())
    batch = kernels.sample(
        flat_tree(weights), torch.tensor(clicks), count, seed=1, distribution="weight"
    )
    logits = torch.zeros(len(shares), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([logits], max_iter=40, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        value = -(logits[batch.nodes] - corrected * batch.log_q).log_softmax(1)[:, 0].mean()
        value.backward()
        return value

    optimizer.step(loss)
    return np.bincount(clicks, minlength=len(shares)), logits.softmax(0).detach().numpy()


@pytest.mark.parametrize(
    ("nodes", "count", "skew", "alpha"),
    [(64, 24, 1, 1), (64, 6, 2, 1), (64, 2, 1, 0.75), (8, 3, 2, 1), (4, 2, 2, 1), (2, 1, 3, 1)],
)
def test_subtracting_log_q_lets_a_softmax_learn_the_true_shares(nodes, count, skew, alpha):
    shares = np.arange(1.0, nodes + 1) ** -skew
    assert stats.entropy(*learned_shares(shares, shares**alpha, count)) < 0.002
    if count < nodes - 1:  # else every row holds the whole layer
        assert stats.entropy(*learned_shares(shares, shares**alpha, count, False)) > 0.01


def test_log_q_is_the_chance_of_being_drawn():
    weights = np.r_[0, 1 / np.arange(1, 501)]
    batch = draw(flat_tree(weights), 20_000, 24)
    chances = np.zeros(501)
    chances[batch.nodes] = np.exp(batch.log_q)
    assert chances.sum() == pytest.approx(24, rel=1e-3)
    seen = np.bincount(batch.nodes.ravel()) / 20_000
    assert np.abs(chances - seen).max() < 0.045  # a sure node's is 24 / 25
    assert chances[100:].sum() == pytest.approx(seen[100:].sum(), rel=0.02)


@pytest.mark.parametrize("weights", [[0, 5, 1, 9], [0, 0, 0, 0], [0, 1e-300, 1, 1e300]])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_log_q_is_finite_for_a_positive_of_weight_0(weights, count):
    batch = kernels.sample(flat_tree(weights), range(4), count, distribution="weight", alpha=16)
    assert np.isfinite(batch.log_q).all()
    assert batch.log_q[0, 0] == batch.log_q[1:, 0].min() <= 0


@pytest.mark.parametrize("distribution", ["weight", "siblings"])
def test_threads_types_and_cuts_of_the_batch_change_nothing(distribution, everywhere):
    items = np.arange(700)
    tree = build_by_category(items, items % 5, branching=9, weights=1 / (items + 1) ** 3)
    options = {"negatives": 7, "distribution": distribution, "seed": 3, "step": (1, 2)}
    whole = kernels.sample(tree, torch.from_numpy(items), dtype="int32", **options)
    assert whole.nodes.dtype == torch.int32
    for row in range(0, 700, 23):
        alone = kernels.sample(tree, [row], first_row=row, **options)
        assert alone.nodes.tolist() == whole.nodes[row : row + 1].tolist()
    last = kernels.sample(tree, items, layers=[2], **options)
    assert last.nodes.tolist() == whole.layer(2).nodes.tolist()
    assert distribution != "weight" or last.log_q.tolist() == whole.layer(2).log_q.tolist()
    assert kernels.sample(tree, [], **options).mask.shape == (0, 24)


@pytest.mark.parametrize(
    "weights",
    [
        np.zeros(30_000),
        np.r_[1, np.zeros(29_999)],
        np.r_[1, 1e300, np.ones(29_998)],
        np.geomspace(1e300, 1e-300, 30_000),
    ],
    ids=["all zero", "the positive alone", "one overwhelming", "each overwhelming"],
)
def test_a_whole_layer_of_hopeless_weights_ends(weights):
    batch = draw(flat_tree(weights), 2, 29_999, alpha=16)
    for nodes, mask in zip(batch.nodes, batch.mask):
        assert np.array_equal(np.sort(nodes[mask]), 1 + np.flatnonzero(weights[1:]))


def test_the_cache_keeps_the_tables_used_last_within_its_bytes():
    tree = flat_tree(np.ones(1000))
    size = TableCache(1).table(tree, 1, UNLIMITED).nbytes
    cache = TableCache(3 * size)
    favourite = cache.table(tree, 1, UNLIMITED)
    for alpha in range(2, 10):
        cache.table(tree, alpha, UNLIMITED)
        assert cache.table(tree, 1, UNLIMITED) is favourite
    assert cache.nbytes == 3 * size
    del tree
    gc.collect()
    assert cache.nbytes == size  # which a call may still be reading
    del favourite
    assert cache.nbytes == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distribution": "zipf"}, "distribution is 'zipf'"),
        ({"distribution": "weight"}, "has no weights"),
        ({"distribution": "weight", "alpha": math.nan}, "alpha is nan"),
        ({"distribution": "weight", "alpha": 17}, "-16 to 16"),
        ({"distribution": "weight", "alpha": "1"}, "alpha is '1'"),
        ({"alpha": 0.75}, 'only distribution="weight"'),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        kernels.sample(build_by_category([1, 2], [0, 0]), [1], 1, **options)
