"""Two ranks of a real process group, with swaps between their calls. Tests run it as a script.

Usage: ADDRESS STORE. Prints, as JSON, what each rank got in each scene: "old", "new" or an error.
"""

import json
import multiprocessing
import os
import sys
import time

import torch.distributed as distributed
from torch.utils.data import DataLoader

from jagtree.client import InvalidArgumentError, TDMClient, agreement
from jagtree.trees import Store, build_by_category

OLD, NEW = (build_by_category(range(64), [item % n for item in range(64)]) for n in (2, 3))


class Scene:
    """A tree of its own, and steps that both ranks go through."""

    def __init__(self, name, rank, barrier):
        self.name, self.rank, self._barrier = name, rank, barrier
        self.only(0, lambda: self._publish(OLD))
        # A wait that must succeed is long, and one that must run out is short.
        agreement._FOLLOW_SECONDS = 60 if name == "one_rank_has_polled" else 0.1
        agreement._RELEASE_SECONDS = 0.1 if name.endswith("comes_late") else 60

    def client(self):
        return TDMClient(sys.argv[1], self.name, seed=7)

    def only(self, rank, work):
        self._barrier.wait(60)
        result = work() if rank == self.rank else None
        self._barrier.wait(60)
        return result

    def swap(self):
        self.only(0, lambda: self._publish(NEW))

    def across_a_swap(self, work, first=0):
        early = self.only(first, work)
        self.swap()
        return self.only(1 - first, work) or early

    def _publish(self, tree):
        version = Store(sys.argv[2]).publish(self.name, tree, renumber=True)
        TDMClient(sys.argv[1], self.name, version=version)  # the server switches for this call


def starting_across_a_swap(scene):
    return scene.across_a_swap(scene.client)


def two_clients_each(scene):
    return scene.across_a_swap(lambda: [scene.client(), scene.client()])[1]


def latest_across_a_swap(scene):
    return scene.across_a_swap(scene.client().latest)


def latest_after_that(scene):
    return latest_across_a_swap(scene).latest()


def new_clients_after_a_swap(scene):
    scene.client()
    scene.swap()
    return scene.client()


def one_rank_alone(scene):
    scene.only(0, lambda: scene.client().sample([0], 1))
    scene.swap()
    return scene.only(0, scene.client)


def one_rank_has_polled(scene):
    tdm = scene.client()
    scene.only(0, lambda: [tdm.latest() for _ in range(5)])
    scene.swap()
    time.sleep(0.5 * (scene.rank == 0))
    tdm.move_to()
    return tdm


def one_rank_has_polled_and_comes_late(scene):
    tdm = scene.client()
    scene.only(0, tdm.latest)
    scene.swap()
    return scene.only(1, tdm.latest) or tdm.latest()


def one_rank_made_a_spare_client(scene):
    scene.only(0, scene.client)
    tdm = scene.across_a_swap(scene.client, first=1)
    scene.only(1, lambda: tdm.sample([0], 1))
    return tdm.sample([0], 1)


SCENES = [
    starting_across_a_swap,
    two_clients_each,
    latest_across_a_swap,
    latest_after_that,
    new_clients_after_a_swap,
    one_rank_alone,
    one_rank_has_polled,
    one_rank_has_polled_and_comes_late,
    one_rank_made_a_spare_client,
]


class Draws:
    def __init__(self, tdm):
        self.tdm = tdm

    def __call__(self, items):
        return self.tdm.sample(items, 6, step=0)


def in_a_worker(tdm, start_method):
    options = {"num_workers": 1, "multiprocessing_context": start_method}
    [batch] = DataLoader([0], collate_fn=Draws(tdm), **options)
    return batch


def outcome(work, *arguments):
    try:
        result = work(*arguments)
    except InvalidArgumentError as error:
        return str(error).replace(OLD.version, "old").replace(NEW.version, "new")
    return result and {OLD.version: "old", NEW.version: "new"}[result.version]


def run_rank(rank, barrier, results):
    # As under Lightning's launcher: no RANK, and clients that are older than the group.
    calm = Scene("calm", rank, barrier).client()
    scene = Scene("early", rank, barrier)
    early = scene.across_a_swap(scene.client)
    meeting = f"file://{sys.argv[2]}/.meeting"
    distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    scene.only(0, lambda: in_a_worker(early, "fork"))
    seen = {"made_before_the_group": outcome(in_a_worker, early, "fork")}
    batches = in_a_worker(calm, "spawn"), in_a_worker(calm, "fork"), Draws(calm)([0])
    seen["draws"] = [batch.nodes.tolist() for batch in batches]
    seen |= {play.__name__: outcome(play, Scene(play.__name__, rank, barrier)) for play in SCENES}
    barrier.wait(60)
    results.put((rank, seen))


if __name__ == "__main__":
    os.environ.pop("RANK", None)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    context = multiprocessing.get_context("fork")
    shared = context.Barrier(2), context.Queue()
    for number in range(2):
        context.Process(target=run_rank, args=(number, *shared)).start()
    by_rank = dict(shared[1].get(timeout=200) for _ in range(2))
    print(json.dumps({name: [by_rank[0][name], by_rank[1][name]] for name in by_rank[0]}))
