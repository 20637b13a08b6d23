"""A server's start-up, its throughput under many callers, and its fairness between them."""

import asyncio
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks import inputs
from benchmarks.inputs import NEGATIVES, random
from benchmarks.measure import Row, summary, times
from jagtree.client import AsyncRaggedClient, RaggedClient, TDMClient
from jagtree.server.local import LocalServer
from jagtree.trees import Store
from tests.served import scrape

SECONDS = 2


def rows():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
        Store(folder).publish("tree", inputs.full_tree(inputs.heap_ids()))
        flags = "--trees", folder, "--device", "cpu"
        for cache in ("cold", "warm"):
            start = time.perf_counter()
            with LocalServer(*flags, env={"NUMBA_CACHE_DIR": scratch}):
                yield Row(
                    f"start to ready, 4M items, {cache} kernel cache", time.perf_counter() - start
                )
        with LocalServer(*flags) as server:
            yield from _throughput_rows(server.address)
            yield _new_process_row(server.address)
            yield _capacity_row(server)
            yield from _fairness_rows(server.address)


def _small():
    return inputs.ids(inputs.even(32, 60))


def _sample(tdm, count):
    return tdm.sample(random.integers(0, 2**inputs.LAYERS, count), NEGATIVES["deep"], dtype="int32")


def _threaded_rate(call, callers):
    def caller(_):
        done = 0
        while time.perf_counter() < start + SECONDS:
            call()
            done += 1
        return done

    start = time.perf_counter()
    with ThreadPoolExecutor(callers) as threads:
        return sum(threads.map(caller, range(callers))) / (time.perf_counter() - start)


async def _asyncio_rate(address, x, callers):
    async def caller(ops):
        done = 0
        while time.perf_counter() < start + SECONDS:
            await ops.cutoff(x, 50)
            done += 1
        return done

    async with AsyncRaggedClient(address) as ops:
        start = time.perf_counter()
        return sum(await asyncio.gather(*map(caller, [ops] * callers))) / (
            time.perf_counter() - start
        )


def _throughput_rows(address):
    ops, tdm, x = RaggedClient(address), TDMClient(address), _small()
    rates = {
        "cutoff, 32 rows, threads": partial(_threaded_rate, partial(ops.cutoff, x, 50)),
        "cutoff, 32 rows, asyncio": lambda callers: asyncio.run(_asyncio_rate(address, x, callers)),
        "sample, deep, 1,024 items, threads": partial(_threaded_rate, partial(_sample, tdm, 1024)),
    }
    for work, rate in rates.items():
        for callers in (1, 8, 64):
            yield Row(f"{work}: {callers} at once", rate(callers), unit="calls/s")


def _sample_times(address):
    return times({"": partial(_sample, TDMClient(address), 1024)})[""]


def _new_process_row(address):
    """This process has freed large arrays, after which glibc keeps more of what is freed."""
    with multiprocessing.get_context("spawn").Pool(1) as new:
        turns = [(new.apply(_sample_times, [address]), _sample_times(address)) for _ in range(3)]
    there, here = map(np.concatenate, zip(*turns))
    work = "sample, deep, 1,024 items, from a new process"
    return summary(work, there, peer="one that has freed large arrays", theirs=np.median(here))


def _per_cpu_second(server, load):
    """Calls for each second of the server's own CPU, since the callers share the cores."""
    before = scrape(server)
    load()
    after = scrape(server)
    calls, seconds = (
        after(n) - before(n) for n in ("jagtree_calls_total", "process_cpu_seconds_total")
    )
    return calls / seconds


def _capacity_row(server):
    load = partial(_threaded_rate, partial(_sample, TDMClient(server.address), 1024), 8)
    rate = statistics.median(_per_cpu_second(server, load) for _ in range(3))
    return Row("sample, deep, 1,024 items, per second of server CPU", rate, unit="calls")


def _train(address, started, stop):
    tdm = TDMClient(address)
    started.set()
    while not stop.is_set():
        _threaded_rate(partial(_sample, tdm, 8192), 16)


def _fairness_rows(address):
    call, spawn = (
        partial(RaggedClient(address).cutoff, _small(), 50),
        multiprocessing.get_context("spawn"),
    )
    [alone] = times({"": call}, SECONDS, rounds=1).values()
    started, stop = spawn.Event(), spawn.Event()
    trainer = spawn.Process(target=_train, args=(address, started, stop), daemon=True)
    trainer.start()
    try:
        assert started.wait(60)
        [beside] = times({"": call}, 3 * SECONDS, rounds=1).values()
    finally:
        stop.set()
        trainer.join(60)
    assert trainer.exitcode == 0
    for percentile in (50, 99):
        work = f"cutoff, 32 rows, beside 16 callers of sample on 8,192 items: p{percentile}"
        yield Row(
            work,
            float(np.percentile(beside, percentile)),
            "alone",
            float(np.percentile(alone, percentile)),
        )
