"""Carries prepared calls over a gRPC channel, blocking or with asyncio."""

import asyncio
import math
import threading
import time
from types import ModuleType
from typing import Any, TypeVar

import grpc

from jagtree.client import forks, headroom
from jagtree.client.call import PreparedCall, RetryState
from jagtree.client.connection import Connection
from jagtree.core.errors import UnavailableError

R = TypeVar("R")

_RESOLVE_SECONDS = 30  # for the names in a list; gRPC looks after a single one
# When a call fails during its upload, grpc.aio may report this in place of the real status.
# The blocking API does not, so it makes the next attempt.
_LOST_STATUS = "Internal error from Core"


class _PooledChannel:
    """A channel, and so one connection to each replica."""

    def __init__(self, channel: Any) -> None:
        self.channel, self.calls = channel, 0
        self._methods: dict[tuple[str, bool, bool], Any] = {}
        forks.channels.add(self)
        forks.keep_grpc_running()

    def start(self, connection: Connection, retry: RetryState[Any]) -> Any:
        call = retry.call
        if call.payload.size + call.reply_bytes >= headroom.WORTH_BYTES:
            headroom.keep()
        key = _, in_pieces, sends_pieces = (call.rpc.name, call.in_pieces, call.sends_pieces)
        if (method := self._methods.get(key)) is None:
            # On the wire one message is a stream of one, and this way needs no thread to send it.
            shape = "_".join("stream" if many else "unary" for many in (sends_pieces, in_pieces))
            method = self._methods[key] = getattr(self.channel, shape)(call.rpc.path(in_pieces))
        return method(call.frames(), timeout=retry.timeout, metadata=connection.metadata())


class _ChannelPool:
    """The channels of one process and, for asyncio, one event loop. Busy clients have several."""

    def __init__(self, api: ModuleType, owner: object) -> None:
        self.owner, self.channels = owner, list[_PooledChannel]()
        self._api, self._target, self._resolve_at = api, "", 0.0
        self._lock = threading.Lock()

    def acquire(self, connection: Connection) -> _PooledChannel:
        """The least busy one. The caller hands it to `release`."""
        if time.monotonic() >= self._resolve_at:
            self._resolve(connection)
        with self._lock:
            for pooled in self.channels:
                if not pooled.calls:
                    break
            else:
                if len(self.channels) < connection.connections:
                    self.channels.append(_PooledChannel(connection.open(self._api, self._target)))
                pooled = min(self.channels, key=lambda pooled: pooled.calls)
            pooled.calls += 1
            return pooled

    def release(self, pooled: _PooledChannel) -> None:
        with self._lock:
            pooled.calls -= 1

    def note_failure(self) -> None:
        """Rotates the channels, so that a retry reaches another worker, and re-resolves soon."""
        with self._lock:
            self.channels = self.channels[1:] + self.channels[:1]
        if self._resolve_at < math.inf:
            self._resolve_at = min(self._resolve_at, time.monotonic() + 1)

    def _resolve(self, connection: Connection) -> None:
        try:
            target = connection.target()
        except UnavailableError:
            if not (target := self._target):
                raise
        with self._lock:
            if target != self._target:
                self._target, self.channels = target, []  # the old ones close after their last call
        self._resolve_at = time.monotonic() + _RESOLVE_SECONDS if connection.is_list else math.inf


class _Transport:
    """Opens its channels on first use, and again in a forked or unpickled copy."""

    def __init__(self) -> None:
        self._pool: _ChannelPool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def _pool_for(self, api: ModuleType, owner: object) -> _ChannelPool:
        pool = self._pool
        if pool is None or pool.owner != owner:
            pool = self._pool = _ChannelPool(api, owner)
        return pool

    def _detach(self, owner: object) -> list[Any]:
        """The channels to close: those that are ours."""
        pool, self._pool = self._pool, None
        return [pooled.channel for pooled in pool.channels] if pool and pool.owner == owner else []


class _Backoff(float):
    """What an attempt gives in place of a result: the seconds until the next."""


class Transport(_Transport):
    def call(self, connection: Connection, call: PreparedCall[R]) -> R:
        retry = RetryState(connection, call)
        while isinstance(outcome := self.attempt(connection, retry), _Backoff):
            time.sleep(outcome)
        return outcome

    def attempt(self, connection: Connection, retry: RetryState[R]) -> R | _Backoff:
        with forks.gate:
            pool = self._pool_for(grpc, forks.generation)
            pooled = pool.acquire(connection)
            try:
                return _read(retry.call, pooled.start(connection, retry))
            except grpc.RpcError as failure:
                pool.note_failure()
                return _Backoff(retry.backoff_after(failure))
            finally:
                pool.release(pooled)

    def close(self) -> None:
        with forks.gate:
            for channel in self._detach(forks.generation):
                channel.close()


class AsyncTransport(_Transport):
    def __init__(self) -> None:
        super().__init__()
        self._blocking = Transport()

    async def call(self, connection: Connection, call: PreparedCall[R]) -> R:
        retry = RetryState(connection, call)
        while isinstance(outcome := await self._attempt(connection, retry), _Backoff):
            await asyncio.sleep(outcome)
        return outcome

    async def _attempt(self, connection: Connection, retry: RetryState[R]) -> R | _Backoff:
        pool = self._pool_for(grpc.aio, _loop_owner())
        pooled = pool.acquire(connection)
        try:
            return await _await(retry.call, pooled.start(connection, retry))
        except grpc.aio.AioRpcError as failure:
            if failure.details() != _LOST_STATUS:
                pool.note_failure()
                return _Backoff(retry.backoff_after(failure))
        finally:
            pool.release(pooled)
        return await asyncio.to_thread(self._blocking.attempt, connection, retry)

    async def close(self) -> None:
        self._blocking.close()
        for channel in self._detach(_loop_owner()):
            await channel.close()


def _read(call: PreparedCall[R], reply: Any) -> R:
    if not call.in_pieces:
        return call.result(reply)
    try:
        result = call.result(next(reply, None), reply)
        for _ in reply:  # to the final status
            pass
        return result
    finally:
        reply.cancel()


async def _await(call: PreparedCall[R], reply: Any) -> R:
    try:
        if call.in_pieces:
            return await call.awaited_result(reply)
        return call.result(await reply)
    finally:
        reply.cancel()


def _loop_owner() -> object:
    return forks.generation, asyncio.get_running_loop()
