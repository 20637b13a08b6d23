"""Carries prepared calls over gRPC channels, blocking or with asyncio."""

import asyncio
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from types import ModuleType
from typing import Any, TypeVar

import grpc

from jagtree.client import forks
from jagtree.client.call import PreparedCall, RetryState
from jagtree.client.channels import ChannelPool, PooledChannel, Retire
from jagtree.client.connection import Connection

R = TypeVar("R")

_MOST_THREADS = 64
_ABANDONED_SECONDS = 1.0


class _Transport:
    """Opens its channels on first use, and again in a forked or unpickled copy."""

    def __init__(self) -> None:
        self._pools: dict[int, ChannelPool] = {}  # a channel's pings suit one range of timeouts
        self._retire: Retire = lambda channels: None  # a blocking channel closes as it is freed

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def _pool_for(self, api: ModuleType, owner: object, ping_ms: int) -> ChannelPool:
        pool = self._pools.get(ping_ms)
        if pool is None or pool.owner != owner:
            self._retire(pool.channels if pool else [])
            pool = self._pools[ping_ms] = ChannelPool(api, owner, ping_ms, self._retire)
        return pool

    def _detach(self) -> list[PooledChannel]:
        pools, self._pools = list(self._pools.values()), {}
        return [each for pool in pools for each in pool.channels]


class _Backoff(float):
    """What an attempt gives in place of a result: the seconds until the next."""


class Transport(_Transport):
    def __init__(self) -> None:
        super().__init__()
        self._threads: dict[int, ThreadPoolExecutor] = {}

    def call(self, connection: Connection, call: PreparedCall[R]) -> R:
        retry = RetryState(connection, call)
        if not call.sends_pieces or threading.current_thread() is not threading.main_thread():
            return self._retry(connection, retry)
        # grpcio sends pieces from threads of its own, which Ctrl-C here could leave running.
        try:
            return self.submit(connection, retry).result()
        finally:
            call.cancel()

    def submit(self, connection: Connection, retry: RetryState[R]) -> Future[R]:
        """Makes the call on another thread."""
        if (threads := self._threads.get(forks.generation)) is None:
            threads = self._threads[forks.generation] = ThreadPoolExecutor(_MOST_THREADS, "jagtree")
        return threads.submit(self._retry, connection, retry)

    def close(self) -> None:
        if channels := [each for each in self._detach() if each.generation == forks.generation]:
            running = threading.Lock()
            with running:
                forks.admit(running, id(self), 0)
                for pooled in channels:
                    pooled.channel.close()

    def _retry(self, connection: Connection, retry: RetryState[R]) -> R:
        while isinstance(outcome := self._attempt(connection, retry), _Backoff):
            time.sleep(outcome)
        return outcome

    def _attempt(self, connection: Connection, retry: RetryState[R]) -> R | _Backoff:
        pool = self._pool_for(grpc, forks.generation, connection.ping_ms)
        running = threading.Lock()
        with running:
            forks.admit(running, id(pool), retry.timeout / 2)
            retry.require_wanted()
            pooled = pool.acquire(connection)
            try:
                reply = pooled.start(connection, retry)
                if retry.call.sends_pieces:
                    forks.wait_also_for(reply, id(pool))
                result = retry.read(reply)
            except grpc.RpcError as failure:
                pool.note_failure(pooled, retry, failure)
                return _Backoff(retry.backoff_after(failure))
            except KeyboardInterrupt:  # which may leave one of grpcio's own locks held
                pool.renew(pooled)
                raise
            finally:
                pool.release(pooled)
            pool.note_success(pooled, retry)
            return result


class AsyncTransport(_Transport):
    """grpc.aio carries single messages, and a blocking call on a thread carries pieces.

    grpc.aio leaks the messages of a stream that fails or is cancelled, and loses the status of one
    that fails as it is sent.
    """

    def __init__(self) -> None:
        super().__init__()
        self._blocking, self._retired = Transport(), list[PooledChannel]()
        self._retire = self._retired.extend

    async def call(self, connection: Connection, call: PreparedCall[R]) -> R:
        retry = RetryState(connection, call)
        while not retry.call.in_pieces:
            if not isinstance(outcome := await self._attempt(connection, retry), _Backoff):
                return outcome
            await asyncio.sleep(outcome)
        try:
            return await asyncio.wrap_future(self._blocking.submit(connection, retry))
        finally:
            call.cancel()

    async def close(self) -> None:
        self._blocking.close()
        self._retire(self._detach())
        await self._close_retired(busy_too=True)

    async def _attempt(self, connection: Connection, retry: RetryState[R]) -> R | _Backoff:
        forks.admit_asyncio()
        owner = forks.generation, asyncio.get_running_loop()
        pool = self._pool_for(grpc.aio, owner, connection.ping_ms)
        pooled = pool.acquire(connection)
        try:
            if self._retired:
                await self._close_retired(busy_too=False)
            frame = await _finished(pooled.start(connection, retry))
        except grpc.aio.AioRpcError as failure:
            pool.note_failure(pooled, retry, failure)
            return _Backoff(retry.backoff_after(failure))
        finally:
            pool.release(pooled)
        pool.note_success(pooled, retry)
        return retry.result(frame)

    async def _close_retired(self, busy_too: bool) -> None:
        """grpc.aio's channels keep their connections until they are closed."""
        idle = [each for each in self._retired if busy_too or not each.calls]
        self._retired[:] = [each for each in self._retired if each not in idle]
        for pooled in idle:
            if pooled.generation == forks.generation:
                await pooled.channel.close()


async def _finished(reply: Any) -> Any:
    """If this is cancelled, the call gets a moment to end: grpc.aio would leak its reply."""
    try:
        return await asyncio.shield(reply)
    except asyncio.CancelledError:
        asyncio.get_running_loop().call_later(_ABANDONED_SECONDS, reply.cancel)
        raise
