"""The manual's commands on a Docker engine, under a name that leaves a user's own stack alone."""

import json
import re

import numpy as np

from jagtree import kernels
from jagtree.client import Ragged, RaggedClient, TDMClient
from tests.deploy.programs import documented, run
from tests.server.running import eventually

NAME = "jagtree-test"
ADDRESS = "127.0.0.1:50051"
BUILD_SECONDS = 1800


def renamed(words):
    """A documented block, with NAME for its image and its container."""
    return re.sub(r"jagtree(?=:cpu)|(?<=--name )jagtree", NAME, documented(words))


def docker(*arguments, **options):
    return run("docker", *arguments, **options).strip()


def inspect(container):
    return json.loads(docker("container", "inspect", container))[0]


def wait_until_healthy(container):
    def is_healthy():
        state = inspect(container)["State"]
        assert state["Running"], logs(container)
        return state["Health"]["Status"] == "healthy"

    eventually(is_healthy, 300)


def logs(container):
    return run("sh", "-c", f"docker logs {container} 2>&1")


def assert_answers_as_the_library_does(tree, token):
    items, x = np.arange(0, 1000, 7), Ragged.from_lists([[1, 2, 3], [4], []])
    with TDMClient(ADDRESS, tree="demo", seed=7, token=token) as tdm:
        nodes = tdm.sample(items, negatives=6, step=0).nodes
    assert np.array_equal(nodes, kernels.sample(tree, items, negatives=6, seed=7, step=0).nodes)
    with RaggedClient(ADDRESS, token=token) as ops:
        assert ops.cross(x, x).to_lists() == kernels.cross(x, x).to_lists()
