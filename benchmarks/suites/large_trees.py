"""Time and peak memory, inputs included, to make and load trees of 4 and 40 million items."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import memory
from benchmarks.inputs import random
from benchmarks.measure import Row
from jagtree.trees import Store, build_by_category, build_by_kmeans, insert_items


def rows():
    for items in (4_000_000, 40_000_000):
        with tempfile.TemporaryDirectory() as folder:
            for work, job in (
                ("build by k-means, 32 floats an item", _cluster),
                ("build by category", _build),
                ("load", _load),
                ("publish an insert, which checks that no item moves", _publish_insert),
            ):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    seconds, peak = fresh.submit(_measured, job, Store(folder), items).result()
                yield Row(f"{items // 10**6}M items: {work}", seconds)
                yield Row("its peak memory", peak, unit="bytes")
            yield Row(
                f"{items // 10**6}M items: the file", Store(folder).size("tree"), unit="bytes"
            )


def _measured(job, store, items):
    work = job(store, items)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start, memory.peak()


def _build(store, items):
    ids, categories = random.permutation(items), random.integers(0, 5000, items)
    return lambda: store.publish("tree", build_by_category(ids, categories))


def _cluster(store, items):
    ids, points = np.arange(items), random.standard_normal((items, 32), np.float32)
    return lambda: store.publish("clustered", build_by_kmeans(ids, points))


def _load(store, items):
    return lambda: store.load("tree")


def _publish_insert(store, items):
    grown = insert_items(store.load("tree"), [items])
    memory.reset_peak()
    return lambda: store.publish("tree", grown)
