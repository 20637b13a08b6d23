"""`parallel_for`: runs a serial kernel in chunks, on the cores that are idle.

Numba's own threading layers either break forked children or abort on concurrent calls, so the
workers here are plain threads, made on first use and again after a fork.
"""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from jagtree.core.cgroups import usable_cores
from jagtree.core.coerce import as_int
from jagtree.kernels.budget import UNLIMITED, Budget
from jagtree.kernels.jit.simd import REGISTER_BYTES

R = TypeVar("R")

# Waking a thread takes tens of microseconds, so a chunk must be worth several times that. Costs are
# quoted for AVX-512; the same work takes two or three times as long without it.
_MIN_CHUNK_NANOSECONDS = 100_000 if REGISTER_BYTES == 64 else 35_000
_LONG_JOB_CHUNKS = 4  # a core; a longer job has two chunks a core, to balance the load
_SLOW_NANOSECONDS = 2_000_000


class _Job(Generic[R]):
    """The chunks of one call. The caller takes them too, so it never waits for a worker to wake."""

    def __init__(
        self,
        kernel: Callable[..., R],
        args: tuple[object, ...],
        size: int,
        chunks: int,
        budget: Budget,
    ):
        self._kernel, self._args, self._budget = kernel, args, budget
        self._todo = [(size * i // chunks, size * (i + 1) // chunks) for i in range(chunks)]
        self._done: SimpleQueue[None] = SimpleQueue()
        self._chunks = chunks
        self._errors: list[BaseException] = []
        self.results: list[R] = []

    def work(self) -> None:
        while True:
            try:
                start, stop = self._todo.pop()
            except IndexError:
                return
            try:
                if not self._errors:
                    self._budget.check_cancelled()
                    self.results.append(self._kernel(start, stop, *self._args))
            except BaseException as error:
                self._errors.append(error)
            self._done.put(None)

    def wait(self) -> None:
        """Waits for every chunk, even after Ctrl-C, since they write to the caller's memory."""
        waiting = self._chunks
        while waiting:
            try:
                self._done.get()
                waiting -= 1
            except KeyboardInterrupt as interrupt:
                self._errors.append(interrupt)
        self._args, self._budget = (), UNLIMITED
        if self._errors:
            del self._errors[1:]  # a traceback refers to the job, so one kept here makes a cycle
            raise self._errors.pop()


class _Pool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.busy = 0
        self.workers = 0
        self.lock = threading.Lock()
        self.jobs: SimpleQueue[_Job[Any]] = SimpleQueue()

    def acquire(self, wanted: int) -> int:
        """Cores for one call, its own included: concurrent calls never oversubscribe them."""
        with self.lock:
            granted = max(1, min(wanted, self.threads - self.busy))
            self.busy += granted
            while self.workers < self.busy - 1 and granted > 1:
                threading.Thread(target=self._work, name="jagtree-kernel", daemon=True).start()
                self.workers += 1
        return granted

    def release(self, cores: int) -> None:
        with self.lock:
            self.busy -= cores

    def _work(self) -> None:
        while True:
            self.jobs.get().work()


def _default_threads() -> int:
    if configured := os.environ.get("JAGTREE_THREADS"):
        return as_int("JAGTREE_THREADS", int(configured) if configured.isdigit() else configured, 1)
    return usable_cores()


_pool = _Pool(_default_threads())


def _forget_workers() -> None:
    global _pool
    _pool = _Pool(_pool.threads)


os.register_at_fork(after_in_child=_forget_workers)


def get_threads() -> int:
    """The most threads that CPU kernels use, all calls together."""
    return _pool.threads


def set_threads(count: int) -> None:
    """Sets that number, which changes no result.

    The default is `JAGTREE_THREADS`, else every core that the CPU quota allows.
    """
    _pool.threads = as_int("count", count, 1)


def parallel_for(
    kernel: Callable[..., R],
    size: int,
    nanoseconds: float,
    *args: object,
    budget: Budget = UNLIMITED,
    grain: int = 1,
) -> list[R]:
    """Calls `kernel(start, stop, *args)` over `range(size)`, given the whole job's rough cost.

    Gives what those calls return, in no order. For a `budget` that may cancel it, a slow job is cut
    into short chunks, though not below `grain`, where the kernel would lose its speed.
    """
    if nanoseconds < 2 * _MIN_CHUNK_NANOSECONDS:
        return [kernel(0, size, *args)]
    fewest_chunks = 1
    if nanoseconds > _SLOW_NANOSECONDS and budget is not UNLIMITED:
        budget.expect_slow_work()
        fewest_chunks = min(int(nanoseconds // _SLOW_NANOSECONDS), size // grain)
    pool, most_chunks = _pool, min(int(nanoseconds // _MIN_CHUNK_NANOSECONDS), size)
    cores = pool.acquire(most_chunks)
    try:
        if cores == 1 and fewest_chunks <= 1:
            return [kernel(0, size, *args)]
        chunks = max(cores * (2 if most_chunks > cores * _LONG_JOB_CHUNKS else 1), fewest_chunks)
        job = _Job(kernel, args, size, chunks, budget)
        for _ in range(cores - 1):
            pool.jobs.put(job)
        job.work()
        job.wait()
        return job.results
    finally:
        pool.release(cores)
