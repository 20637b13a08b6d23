import asyncio
import multiprocessing
import threading

import numpy as np
import pytest
import torch

from jagtree.client import AsyncTDMClient, InvalidArgumentError, TDMClient, UnknownIdError
from jagtree.client.prefetch import prefetch_async, prefetch_sync

# Large batches are overtaken by the small ones after them.
BATCHES = [np.arange(size) for size in (4000, 1, 30, 4000, 0, 2, 500, 7)]


@pytest.fixture
def tdm(server):
    with TDMClient(server.address, "binary", seed=3) as client:
        yield client


@pytest.fixture(scope="module")
def one_at_a_time(server):
    with TDMClient(server.address, "binary", seed=3) as client:
        return [client.sample(items, 20).nodes for items in BATCHES]


def same(found, expected):
    return len(found) == len(expected) and all(map(np.array_equal, found, expected))


def prefetch_threads():
    return [thread for thread in threading.enumerate() if "prefetch" in thread.name]


@pytest.mark.parametrize("depth", [1, 3, 64])
def test_the_draws_are_those_of_one_call_at_a_time(tdm, one_at_a_time, depth):
    batches, samples = zip(*tdm.prefetch(BATCHES, negatives=20, depth=depth))
    assert same(batches, BATCHES)
    assert same([sample.nodes for sample in samples], one_at_a_time)
    assert not prefetch_threads()


def test_with_asyncio_too(server, one_at_a_time):
    async def collect():
        async with AsyncTDMClient(server.address, "binary", seed=3) as tdm:
            return [sample.nodes async for _, sample in tdm.prefetch(BATCHES, negatives=20)]

    assert same(asyncio.run(collect()), one_at_a_time)


def test_each_batch_may_bring_its_own_arguments(tdm):
    def arguments(number):
        return {"items": torch.tensor([number]), "step": (1, number), "layers": [number]}

    for number, sample in tdm.prefetch(range(12), negatives=3, arguments=arguments):
        assert torch.equal(sample.nodes, tdm.sample(negatives=3, **arguments(number)).nodes)
    assert number == 11


def test_a_loader_may_reuse_its_buffer(tdm):
    def refilled(buffer):
        for item in range(50):
            buffer[:] = item
            yield buffer

    samples = tdm.prefetch(refilled(np.zeros(1, int)), negatives=0, depth=8)
    assert [sample.nodes[0, -1] for _, sample in samples] == list(range(4095, 4145))


def test_depth_calls_run_at_once_and_no_more_are_read():
    together, read = threading.Barrier(3, timeout=30), []

    def call(number):
        together.wait()
        return len(prefetch_threads())

    for number, threads in prefetch_sync(range(12), read.append, call, 3):
        assert (threads, len(read)) == (3, min(number + 4, 12))
    assert number == 11


def broken_loader():
    yield from [[0], [1]]
    raise OSError("the disk is gone")


@pytest.mark.parametrize(
    ("batches", "error"),
    [
        (lambda: [[0], [1], [-5], [2], [3]], UnknownIdError),
        (lambda: [[0], [1], [0.5], [2], [3]], InvalidArgumentError),
        (broken_loader, OSError),
    ],
)
def test_an_error_comes_in_its_turn(tdm, batches, error):
    samples = tdm.prefetch(batches(), negatives=1, depth=4)
    assert [next(samples)[0], next(samples)[0]] == [[0], [1]]
    with pytest.raises(error):
        next(samples)
    assert list(samples) == prefetch_threads() == []


def test_leaving_early_leaves_nothing_running(tdm):
    for _ in tdm.prefetch(iter(lambda: [0] * 1000, None), negatives=20, depth=4):
        assert prefetch_threads()
        break
    assert not prefetch_threads()


def test_leaving_early_cancels_the_tasks():
    async def call(number):
        await asyncio.sleep(number * 1000)

    async def leave():
        results = prefetch_async(range(9), int, call, 3)
        await anext(results)
        during = len(asyncio.all_tasks())
        await results.aclose()
        return during, len(asyncio.all_tasks())

    assert asyncio.run(leave()) == (4, 1)


def in_child(tdm, inherited, expected):
    with pytest.raises(InvalidArgumentError, match="before a fork"):
        next(inherited)
    [(_, sample)] = tdm.prefetch([0], negatives=2, arguments=lambda _: {"items": [0], "step": 1})
    assert sample.nodes.tolist() == expected


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_with_calls_in_flight(server, tdm, one_at_a_time):
    expected, found = tdm.sample([0], 2, step=1).nodes.tolist(), []
    samples = tdm.prefetch(BATCHES, negatives=20, depth=3)
    for _, sample in samples:
        found.append(sample.nodes)
        child = multiprocessing.get_context("fork").Process(
            target=in_child, args=(tdm, samples, expected), daemon=True
        )
        child.start()
        child.join(60)
        assert child.exitcode == 0
    assert same(found, one_at_a_time)


@pytest.mark.parametrize(
    ("options", "message"), [({"depth": 0}, "depth is 0"), ({"step": 3}, "the same draw")]
)
def test_bad_options_are_refused_at_once(tdm, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        tdm.prefetch(BATCHES, negatives=1, **options)
