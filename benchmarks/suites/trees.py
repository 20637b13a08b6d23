"""Building, loading and clustering trees."""

import tempfile
import time
from functools import partial

import numpy as np
from sklearn.cluster import KMeans

from benchmarks.inputs import random
from benchmarks.measure import Row, seconds, summary
from jagtree.trees import Store, build_by_category, build_by_kmeans

ITEMS = 4_000_000
POINTS, SUBSET, DIMENSIONS = 2**20, 2**15, 32


def rows():
    yield from _category_rows()
    yield from _kmeans_rows()


def _category_rows():
    build = partial(build_by_category, random.permutation(ITEMS), random.integers(0, 5000, ITEMS))
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        names = iter(["first", "second", "tree"])  # a version that is stored is not written again
        taken = [seconds(lambda: store.publish(next(names), build())) for _ in range(3)]
        yield summary(
            "build and publish a category tree, 4M items",
            taken,
            peer="the limit",
            theirs=10,
            at_most=1,
        )
        taken = [seconds(partial(store.load, "tree")) for _ in range(5)]
        yield summary("load it, checksum included", taken, peer="the limit", theirs=1, at_most=1)


def _points(count):
    """Clusters of clusters, as learned embeddings tend to be."""
    points = random.standard_normal((count, DIMENSIONS), np.float32)
    for centres in (16, 1024):
        points += random.standard_normal((centres, DIMENSIONS), np.float32)[
            random.integers(centres, size=count)
        ]
    return points


def _our_order(points):
    tree = build_by_kmeans(np.arange(len(points)), points)
    return np.argsort(tree.item_leaves)


def _their_order(points, members):
    """Two means, then the larger cluster hands over the points that lose least by it."""
    if len(members) <= 2:
        return members
    distances = KMeans(2, n_init=1).fit_transform(points[members]) ** 2
    halves = np.split(members[np.argsort(distances[:, 0] - distances[:, 1])], 2)
    return np.concatenate([_their_order(points, half) for half in halves])


def _distortion(points):
    """The mean squared distance from a point in leaf order to its ancestors' means."""
    layers = range(1, len(points).bit_length() - 1)
    return float(
        np.mean([points.reshape(2**n, -1, DIMENSIONS).var(1).sum(1).mean() for n in layers])
    )


def _kmeans_rows():
    points = _points(POINTS)
    subset, peer = points[:SUBSET], "scikit-learn KMeans, recursive"
    ours = _our_order(subset)
    start = time.perf_counter()
    theirs = _their_order(subset, np.arange(SUBSET))
    # Its time is nearly all per node, so this scales it up by too little rather than too much.
    scaled = (time.perf_counter() - start) * POINTS / SUBSET
    assert sorted(ours) == sorted(theirs)
    taken = [seconds(partial(_our_order, points)) for _ in range(3)]
    yield summary(
        "k-means tree, 1M x 32",
        taken,
        peer=f"{peer}: 32 times its time on 32,768",
        theirs=scaled,
        at_least=5,
    )
    distortions = _distortion(subset[ours]), _distortion(subset[theirs])
    yield Row(
        "its distortion, on 32,768 x 32", distortions[0], peer, distortions[1], at_most=1, unit=""
    )
