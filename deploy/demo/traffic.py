"""Calls the demo stack for a while, to give its dashboard something to show."""

import argparse
import os
import time
from pathlib import Path

import numpy as np

from jagtree.client import Ragged, RaggedClient, TDMClient

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("address")
parser.add_argument("--seconds", type=float, default=300)
options = parser.parse_args()

token = Path(os.environ["JAGTREE_TOKEN_FILE"]).read_text().strip()
random = np.random.default_rng()


def ids(rows: int, mean_length: int) -> Ragged:
    offsets = np.append(0, random.poisson(mean_length, rows).cumsum())
    return Ragged(random.integers(0, 1_000_000, offsets[-1]), offsets)


with (
    TDMClient(options.address, tree="demo", token=token) as tdm,
    RaggedClient(options.address, token=token) as ops,
):
    items, end = tdm.info().items, time.monotonic() + options.seconds
    while time.monotonic() < end:
        tdm.sample(random.integers(0, items, 1024), negatives=6)
        ops.cutoff(ids(64, 60), keep=50)
        ops.cross(ids(64, 8), ids(64, 30))
        time.sleep(0.05)
