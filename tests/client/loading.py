"""A training run's input pipeline. Spawned workers import it, and tests run it as a script.

Usage: ADDRESS TREE ITEMS.npy START_METHOD RANK EPOCHS OUT.npy
"""

import sys
import threading

import numpy as np
import torch
from torch.utils.data import DataLoader

from jagtree.client import TDMClient

NEGATIVES = 6


class Sampling:
    def __init__(self, tdm):
        self.tdm = tdm

    def __call__(self, items):
        return self.tdm.sample(torch.tensor(items), NEGATIVES).layer(-1).nodes


def keep_calling(tdm, item, stop, failures):
    try:
        while not stop.is_set():
            tdm.sample([item] * 2000, NEGATIVES)
    except Exception as error:
        failures.append(error)


def main(address, tree, items_path, start_method, rank, epochs, out_path):
    """Saves [epochs, items, 1 + NEGATIVES] leaves, while the parent always has calls in flight."""
    torch.manual_seed(0)
    items = np.load(items_path).tolist()
    tdm = TDMClient(address, tree, seed=7, rank=int(rank))
    stop, failures = threading.Event(), []
    caller = threading.Thread(target=keep_calling, args=(tdm, items[0], stop, failures))
    caller.start()
    try:
        options = {"num_workers": 2, "multiprocessing_context": start_method, "timeout": 120}
        loader = DataLoader(items, 512, collate_fn=Sampling(tdm), **options)
        np.save(out_path, [torch.cat(list(loader)).numpy() for _ in range(int(epochs))])
    finally:
        stop.set()
        caller.join()
    assert not failures, failures


if __name__ == "__main__":
    main(*sys.argv[1:])
