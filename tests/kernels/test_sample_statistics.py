"""Negatives are uniform and independent. Each check is also shown to fail on a biased sampler."""

import math

import numpy as np
import pytest
from scipy import stats

from jagtree.kernels import sample
from jagtree.kernels.primitives import permutation
from tests.kernels.effort import INTERPRETED, scaled
from tests.kernels.sample_tables import layered_tree

ROWS = scaled(2**18, 2**13)
UNLIKELY = 1e-5
"""Seeds are fixed, so a fair sampler passes always or, with this chance a check, never."""


@pytest.fixture(autouse=True)
def tall_tiles(monkeypatch):
    """The interpreter's time goes by the program, hardly by its size."""
    if INTERPRETED:
        monkeypatch.setattr("jagtree.kernels.gpu.sample.ROWS", ROWS)
        monkeypatch.setattr("jagtree.kernels.gpu.sample.PATH_TILE", ROWS)


def ranks(size, count, rows=ROWS, **keys):
    """Negatives from one layer, numbered 0 to `size - 2` among the nodes that may be drawn."""
    items = np.arange(rows) % size
    nodes = sample(layered_tree(size), items, count, **{"seed": size} | keys).nodes
    return nodes[:, 1:] - 1 - (nodes[:, 1:] > nodes[:, :1])


def is_uniform(outcomes, possible):
    """Whether `possible` different outcomes are equally likely: neither lumpy nor too even."""
    seen = np.unique(outcomes, return_counts=True)[1]
    assert len(seen) <= possible <= outcomes.size / 5
    chance = stats.chisquare(np.pad(seen, (0, possible - len(seen)))).pvalue
    return UNLIKELY < chance < 1 - UNLIKELY


def subsets_are_uniform(drawn, others):
    return is_uniform((1 << drawn).sum(1), math.comb(others, drawn.shape[1]))


def tuples_are_uniform(drawn, others):
    return is_uniform(
        drawn @ others ** np.arange(drawn.shape[1]), math.perm(others, drawn.shape[1])
    )


def are_independent(first, second, others):
    return is_uniform(first * others + second, others**2)


def gaps_are_uniform(drawn, others, lag):
    """A weak Feistel network leaves negatives `lag` apart just as far apart in the layer."""
    return is_uniform((drawn[:, lag:] - drawn[:, :-lag]) % others, others - 1)


@pytest.mark.parametrize("size", [3, 4, 17, 256, 1000])
def test_nodes_are_uniform_in_every_column(backend, size):
    for column in ranks(size, 5).T:
        assert is_uniform(column, size - 1)


def test_nodes_are_uniform_whatever_the_positive(backend):
    assert is_uniform(np.arange(ROWS) % 12 * 11 + ranks(12, 1)[:, 0], 12 * 11)


@pytest.mark.parametrize("size", scaled(range(4, 19), [4, 7, 9, 12]))
def test_whole_subsets_of_tiny_layers_are_uniform(backend, size):
    for count in {2, (size - 1) // 2, size - 2}:
        assert subsets_are_uniform(ranks(size, count), size - 1)


@pytest.mark.parametrize("size", scaled([3, 4, 5, 8, 9, 13, 16, 17, 32, 33, 64, 70], [8, 16, 33]))
def test_ordered_pairs_are_uniform(backend, size):
    for count in (2, 17):
        drawn = ranks(size, count)
        for other in {min(column, drawn.shape[1] - 1) for column in (1, 2, 4, 8, 16)}:
            assert tuples_are_uniform(drawn[:, [0, other]], size - 1)


@pytest.mark.parametrize("size", scaled([7, 9, 13, 16], [7]))
def test_ordered_quadruples_are_uniform(backend, size):
    assert tuples_are_uniform(ranks(size, 6)[:, [0, 1, 4, 5]], size - 1)


@pytest.mark.parametrize("size", scaled([128, 256, 1024, 1025, 65_536], [1024]))
def test_gaps_between_negatives_are_uniform(backend, size):
    drawn = ranks(size, 64, ROWS // 8)
    for lag in (1, 2, 8, 16, 32):
        assert gaps_are_uniform(drawn, size - 1, lag)


def test_gaps_are_uniform_where_the_network_has_its_fewest_rounds():
    assert permutation.network_for(2**16, 6)[2] == 2
    assert gaps_are_uniform(ranks(2**16 + 1, 6, 2**21), 2**16, 2)


def test_low_and_high_bits_of_triples_in_a_large_layer(backend):
    drawn, places = ranks(2**20 + 1, 3), 8 ** np.arange(3)
    assert is_uniform((drawn & 7) @ places, 512)
    assert is_uniform((drawn >> 17) @ places, 512)


@pytest.mark.parametrize("apart", [1, 32, 256])
def test_rows_are_independent(backend, apart):
    first, second = ranks(21, 1).reshape(-1, 2, apart).swapaxes(0, 1)
    assert are_independent(first, second, 20)


def test_layers_are_independent(backend):
    nodes = sample(layered_tree(21, 21), np.zeros(ROWS, int), 1, False, seed=0).nodes
    upper, lower = (nodes - nodes.min(0)).T
    assert are_independent(upper, lower, 20)
    assert are_independent(upper[1:], lower[:-1], 20)


@pytest.mark.parametrize(
    "other", [{"seed": 1}, {"seed": 2**32}, {"step": 1}, {"step": (0, 1)}, {"rank": 1}], ids=str
)
def test_seeds_steps_and_ranks_are_independent(backend, other):
    first, second = ranks(21, 1, seed=0), ranks(21, 1, **{"seed": 0} | other)
    assert are_independent(first, second, 20)
    assert are_independent(first[1:], second[:-1], 20)


def test_a_fixed_seed_does_not_restart_on_every_step():
    tree = layered_tree(4097)
    batches = [sample(tree, [0] * 32, 4, False, seed=7, step=step).nodes for step in range(200)]
    assert is_uniform(np.array(batches), 4096)
    assert not is_uniform(np.array(batches[:1] * 200), 4096)


def test_a_negative_is_seldom_the_parent_of_the_next_layers(backend):
    nodes = sample(layered_tree(64, 128), np.zeros(ROWS, int), 1, False, seed=1).nodes
    related = (nodes[:, 0] - 1 == (nodes[:, 1] - 65) // 2).sum()
    assert stats.binomtest(int(related), ROWS, 2 / 127).pvalue > UNLIKELY


def test_the_checks_pass_a_fair_sampler_and_fail_biased_ones():
    dice = np.random.default_rng(0)
    fair = dice.random((ROWS, 12)).argsort(1)[:, :4]
    one_per_stratum = dice.permuted(dice.integers(3, size=(ROWS, 4)) + np.arange(0, 12, 3), axis=1)
    one_run = (fair[:, :1] + np.arange(4)) % 12
    for drawn in (fair, one_per_stratum, one_run):
        assert is_uniform(drawn[:, 0], 12)
        assert subsets_are_uniform(drawn, 12) == (drawn is fair)
        assert tuples_are_uniform(drawn[:, :2], 12) == (drawn is fair)
        assert gaps_are_uniform(drawn, 12, 1) == (drawn is fair)
    assert not is_uniform(dice.integers(128, size=ROWS) % 12, 12)
    assert not is_uniform(np.arange(ROWS) % 12, 12)
    assert are_independent(fair[1:, 0], fair[:-1, 0], 12)
    sometimes_shared = np.where(dice.random(ROWS) < 0.02, fair[:, 0], dice.integers(12, size=ROWS))
    assert not are_independent(fair[:, 0], sometimes_shared, 12)


def test_the_checks_fail_a_network_with_too_few_rounds(monkeypatch):
    network_for = permutation.network_for

    def weakened(*counts):
        return *network_for(*counts)[:2], 2

    monkeypatch.setattr(permutation, "network_for", weakened)
    assert not tuples_are_uniform(ranks(9, 8)[:, [0, 2]], 8)
    assert not gaps_are_uniform(ranks(1025, 64, ROWS // 8), 1024, 1)
