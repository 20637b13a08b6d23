"""Training and online traffic on three replicas, of which one or two are in trouble at a time.

`CHAOS_EPISODES` sets the length, and `CHAOS_SEED` the order. It prints the failover times.
"""

import asyncio
import os
import random
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest

from jagtree import kernels
from jagtree.client import AsyncRaggedClient, JagtreeError, Ragged, RaggedClient, TDMClient
from jagtree.core.limits import MIB
from jagtree.trees import Store
from tests.chaos.network import Host, require_own_network
from tests.chaos.replica import Replica
from tests.plain import plain
from tests.served import binary_tree
from tests.server.running import Load, memory

EPISODES, SEED = int(os.environ.get("CHAOS_EPISODES", 40)), int(os.environ.get("CHAOS_SEED", 0))
FAULTS = ["frozen", "partitioned", "delayed", "killed", "store_hung"]
FAULT_SECONDS, CALM_SECONDS = 5, 3
LONGEST_WAIT, ONLINE_TIMEOUT, MOST_LOST = 5, 0.2, 3


class Traffic:
    """Each kind of caller checks its answers against the library, and records its calls."""

    def __init__(self, addresses, trees):
        self._trees, self.calls = trees, defaultdict(list)
        self._tdm, self._ops = TDMClient(addresses, seed=3), RaggedClient(addresses)
        self._online = RaggedClient(addresses, timeout=ONLINE_TIMEOUT)
        self._awaiting = AsyncRaggedClient(addresses, timeout=ONLINE_TIMEOUT)
        self._loop = asyncio.new_event_loop()
        self.callers = self._train, self._upload, self._serve, self._serve_with_asyncio

    def _timed(self, kind, call):
        start = time.monotonic()
        try:
            result = call()
        except JagtreeError:
            if kind == "default":
                raise
            result = None
        self.calls[kind].append((time.monotonic() - start, result is None))
        return result

    def _train(self, number):
        tdm, items = self._timed("default", self._tdm.latest), np.arange(number % 7, 4096, 2)
        steps = [(number, part) for part in range(4)]
        batches = tdm.prefetch(steps, negatives=30, arguments=lambda s: {"items": items, "step": s})
        for step in steps:
            _, batch = self._timed("default", lambda: next(batches))
            expected = kernels.sample(self._trees[tdm.version], items, 30, seed=3, step=step)
            assert np.array_equal(batch.nodes, expected.nodes)
        time.sleep(0.1)

    def _upload(self, number):
        x = Ragged(np.arange(1 << 20) + (number << 32), np.arange(1025) << 10)
        cut = self._timed("default", lambda: self._ops.cutoff(x, 3, "left"))
        assert plain(cut) == plain(kernels.cutoff(x, 3, "left"))
        time.sleep(0.3)

    def _serve(self, number):
        x = Ragged(np.arange(60) + number, np.arange(7) * 10)
        crossed = self._timed("online", lambda: self._online.cross(x, x))
        assert crossed is None or plain(crossed) == plain(kernels.cross(x, x))
        time.sleep(0.01)

    def _serve_with_asyncio(self, number):
        x = Ragged(np.arange(60) + number, np.arange(7) * 10)
        call = self._awaiting.cutoff(x, 4)
        cut = self._timed("asyncio", lambda: self._loop.run_until_complete(call))
        assert cut is None or plain(cut) == plain(kernels.cutoff(x, 4))
        time.sleep(0.01)

    def take(self):
        """By kind of client: the longest call, and how many were lost, since the last time."""
        calls, self.calls = self.calls, defaultdict(list)
        return {kind: (max(made)[0], sum(lost for _, lost in made)) for kind, made in calls.items()}


def schedule(dice):
    """Every fault comes before any comes again. Replica 0 is never killed, to show its memory."""
    deck = []
    for episode in range(EPISODES):
        deck += dice.sample(FAULTS, len(FAULTS)) if len(deck) < 2 else []
        faults = sorted([deck.pop(0) for _ in range(1 + episode % 2)], key="killed".__eq__)
        victims = dice.sample([1, 2] if "killed" in faults else [0, 1, 2], len(faults))
        yield list(zip(faults, victims))


@pytest.mark.external
@pytest.mark.timeout(300 + 30 * EPISODES)
def test_no_default_client_loses_a_call_and_memory_is_flat(tmp_path):
    require_own_network()
    store, trees, worst, heaps = Store(tmp_path / "trees"), {}, defaultdict(list), []

    def swap():
        tree = binary_tree(12, lambda positions: positions + len(trees))
        trees[tree.version] = tree
        store.publish("t", tree, renumber=True)

    swap()
    with ExitStack() as cluster:
        hosts = [cluster.enter_context(closing(Host(number))) for number in range(3)]
        replicas = [
            cluster.enter_context(closing(Replica(host, store, tmp_path / host.ip)))
            for host in hosts
        ]
        traffic = Traffic([each.address for each in replicas], trees)
        for caller in traffic.callers:  # which compiles the library's kernels
            caller(0)
        watched = replicas[0], SimpleNamespace(process=SimpleNamespace(pid=os.getpid()))
        with Load(*traffic.callers, seconds=30 * EPISODES) as load:
            load.advance(100)
            traffic.take()
            for episode in schedule(random.Random(SEED)):
                with ExitStack() as faults:
                    for fault, victim in episode:
                        faults.enter_context(getattr(replicas[victim], fault)())
                    time.sleep(1)
                    swap()
                    time.sleep(FAULT_SECONDS - 1)
                time.sleep(CALM_SECONDS)
                load.advance(1)
                seen = traffic.take()
                print(episode, {kind: (round(s, 2), lost) for kind, (s, lost) in seen.items()})
                assert seen["default"][0] < LONGEST_WAIT
                assert max(seen["online"][1], seen["asyncio"][1]) <= MOST_LOST
                worst[episode[0][0] if len(episode) == 1 else "two at once"].append(seen)
                heaps.append([memory(each, "RssAnon") / MIB for each in watched])
        assert not any("Traceback" in each.log.read_text() for each in replicas)

    for fault, episodes in sorted(worst.items()):
        online = np.array([each[kind] for each in episodes for kind in ("online", "asyncio")])
        longest, (slowest, lost) = max(each["default"][0] for each in episodes), online.max(0)
        print(f"{fault}: default {longest:.2f} s; online {slowest:.2f} s, at most {lost:.0f} lost")
    _, early, _, late = [np.median(part, axis=0) for part in np.array_split(heaps, 4)]
    print(f"heaps of a replica and of the callers: {early.round()} MiB, then {late.round()}")
    assert (late - early < 48).all()


@pytest.mark.external
def test_a_server_that_is_further_away_than_a_ping_allows_still_serves(tmp_path):
    require_own_network()
    (store := Store(tmp_path / "trees")).publish("t", binary_tree(2))
    lost = 0
    with (
        closing(Host(9)) as host,
        closing(Replica(host, store, tmp_path / "far")) as replica,
        replica.delayed(0.09),
        RaggedClient(replica.address, timeout=0.39) as ops,
    ):
        assert ops.connection.ping_ms < 2 * 90
        for _ in range(20):
            try:
                ops.server_info()
            except JagtreeError:
                lost += 1
    assert lost <= MOST_LOST
