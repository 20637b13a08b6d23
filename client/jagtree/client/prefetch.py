"""Keeps a few calls in flight ahead of a training loop, and hands their results over in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

from jagtree.client import forks
from jagtree.client.call import PreparedCall
from jagtree.core.errors import InvalidArgumentError

S = TypeVar("S")
R = TypeVar("R")
F = TypeVar("F")

_LEAVING_SECONDS = 0.2


class _Window(Generic[S, F]):
    """The calls that were started and not yet handed over, oldest first.

    Calls are prepared in the caller's thread, one after another, so they take the same steps as
    they would without prefetching. An error in preparing one is raised in its order, too.
    """

    def __init__(self, sources: Iterable[S], start: Callable[[S], F], depth: int) -> None:
        self.calls: deque[tuple[S, F]] = deque()
        self._sources, self._start, self._depth = sources, start, depth

    def __iter__(self) -> Iterator[tuple[S, F]]:
        failure, generation = None, forks.generation
        started = ((source, self._start(source)) for source in self._sources)
        while True:
            if forks.generation != generation:
                raise InvalidArgumentError(
                    "this prefetch was started before a fork; start one in each process"
                )
            try:
                # The oldest is about to be handed over, which leaves `depth` behind it.
                while len(self.calls) <= self._depth and (call := next(started, None)):
                    self.calls.append(call)
            except Exception as error:
                failure = error
            if not self.calls:
                break
            yield self.calls[0]
            self.calls.popleft()
        if failure is not None:
            raise failure


def prefetch_sync(
    sources: Iterable[S],
    prepare: Callable[[S], PreparedCall[R]],
    call: Callable[[PreparedCall[R]], R],
    depth: int,
) -> Generator[tuple[S, R], None, None]:
    """Each call blocks a thread of its own, so it retries and passes the fork gate as any does."""
    pool, generation = ThreadPoolExecutor(depth, "jagtree-prefetch"), forks.generation

    def start(source: S) -> tuple[PreparedCall[R], Future[R]]:
        return (prepared := prepare(source)), pool.submit(call, prepared)

    window = _Window(sources, start, depth)
    try:
        for source, (_, reply) in window:
            yield source, reply.result()
    finally:
        if forks.generation == generation:  # a forked child has none of the threads
            started = [each for _, each in window.calls if not each[1].cancel()]
            for prepared, reply in started:
                if not reply.done():
                    prepared.cancel()
            # A thread that waits for a hung replica is left to end when its attempt does.
            pool.shutdown(wait=not wait([reply for _, reply in started], _LEAVING_SECONDS).not_done)


async def prefetch_async(
    sources: Iterable[S],
    prepare: Callable[[S], PreparedCall[R]],
    call: Callable[[PreparedCall[R]], Awaitable[R]],
    depth: int,
) -> AsyncGenerator[tuple[S, R], None]:
    semaphore = asyncio.Semaphore(depth)

    async def limited(prepared: PreparedCall[R]) -> R:
        async with semaphore:
            return await call(prepared)

    window: _Window[S, asyncio.Task[R]] = _Window(
        sources, lambda each: asyncio.create_task(limited(prepare(each))), depth
    )
    try:
        for source, reply in window:
            yield source, await reply
    finally:
        replies = [reply for _, reply in window.calls]
        for reply in replies:
            reply.cancel()
        await asyncio.gather(*replies, return_exceptions=True)
