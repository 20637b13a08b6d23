"""Clients in forked and spawned processes. Each run is a process of its own, as a rank is."""

import csv
import subprocess
import sys

import numpy as np
import pytest

from jagtree.server.local import LocalServer
from jagtree.trees import Store
from tests.shared import ROOT, shared_data


def run(*arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def load(folder, address, tree, items, start_method, rank, epochs):
    np.save(folder / "items.npy", items)
    arguments = address, tree, folder / "items.npy", start_method, rank, epochs, folder / "out.npy"
    run(ROOT / "tests/client/loading.py", *arguments)
    return np.load(folder / "out.npy")


def count_distinct(leaves):
    """Two independent rows have the same 6 of thousands of leaves once in 10**18 or so."""
    return len(np.unique(np.sort(leaves[..., 1:].reshape(-1, 6)), axis=0))


def test_forks_during_calls_neither_hang_nor_repeat_draws(server):
    assert run(ROOT / "tests/client/forking.py", server.address, 30) == "30 distinct draws\n"


def test_forked_and_spawned_workers_draw_the_same_and_never_repeat(server, tmp_path):
    same_item = np.zeros(2048, np.int64)
    forked = load(tmp_path, server.address, "binary", same_item, "fork", 0, epochs=3)
    assert count_distinct(forked) == 3 * 2048
    spawned = load(tmp_path, server.address, "binary", same_item, "spawn", 0, epochs=1)
    np.testing.assert_array_equal(spawned[0], forked[0])


@pytest.mark.timeout(600)
def test_movielens_for_two_epochs_and_two_ranks(tmp_path):
    movielens, trees = shared_data("ml-latest-small"), tmp_path / "trees"
    columns = "--id", "movieId", "--category", "genres"
    run(
        "-m",
        "jagtree.cli",
        "tree",
        "build",
        movielens / "movies.csv",
        *columns,
        "--name",
        "movies",
        "--trees",
        trees,
    )
    with (movielens / "ratings.csv").open() as ratings:
        movies = np.array([int(row["movieId"]) for row in csv.DictReader(ratings)])
    with LocalServer("--trees", trees) as served:
        ranks = [load(tmp_path, served.address, "movies", movies, "fork", r, 2) for r in (0, 1)]
    leaves = np.stack(ranks)

    assert leaves.shape == (2, 2, 100_836, 7)
    tree = Store(trees).load("movies")
    leaf_of = dict(zip(tree.item_ids.tolist(), tree.node_ids[tree.item_leaves].tolist()))
    assert (leaves[..., 0] == [leaf_of[movie] for movie in movies.tolist()]).all()
    assert (np.diff(np.sort(leaves)) > 0).all()
    assert set(np.unique(leaves[..., 1:]).tolist()) == set(leaf_of.values())
    assert count_distinct(leaves) == 4 * 100_836
