"""Carries exchanges over a gRPC channel, blocking or with asyncio."""

import asyncio
import math
import threading
import time
from typing import Any, TypeVar

import grpc

from jagtree.client import forks, headroom
from jagtree.client.call import PreparedCall, RetryState
from jagtree.client.connection import Connection
from jagtree.core.errors import UnavailableError

R = TypeVar("R")

_RESOLVE_SECONDS = 30  # for the names in a list; gRPC looks after a single one
# When a call ends in mid-upload, grpc.aio may put this over its status. The blocking API does not.
_LOST_STATUS = "Internal error from Core"


class _PooledChannel:
    """A channel, and so one connection to each replica."""

    def __init__(self, channel: Any) -> None:
        self.channel, self.calls = channel, 0
        self._methods: dict[tuple[str, bool, bool], Any] = {}
        forks.channels.add(self)
        forks.keep_grpc_running()

    def start(self, connection: Connection, attempts: RetryState[Any]) -> Any:
        exchange = attempts.exchange
        if exchange.payload.size + exchange.reply_bytes >= headroom.WORTH_BYTES:
            headroom.keep()
        key = _, in_pieces, sends_pieces = (
            exchange.rpc.name,
            exchange.in_pieces,
            exchange.sends_pieces,
        )
        if (method := self._methods.get(key)) is None:
            # On the wire one message is a stream of one, and this way needs no thread to send it.
            shape = (
                "stream_stream" if sends_pieces else "unary_stream" if in_pieces else "unary_unary"
            )
            method = self._methods[key] = getattr(self.channel, shape)(exchange.rpc.path(in_pieces))
        return method(exchange.frames(), timeout=attempts.timeout, metadata=connection.metadata())


class _ChannelPool:
    """The channels of one process and, for asyncio, one event loop. Busy clients have several."""

    def __init__(self, api: Any, owner: object) -> None:
        self.owner, self.all = owner, list[_PooledChannel]()
        self._api, self._target, self._resolve_at = api, "", 0.0
        self._lock = threading.Lock()

    def take(self, connection: Connection) -> _PooledChannel:
        """The least busy one. The caller hands it to `give_back`."""
        if time.monotonic() >= self._resolve_at:
            self._resolve(connection)
        with self._lock:
            for link in self.all:
                if not link.calls:
                    break
            else:
                if len(self.all) < connection.connections:
                    self.all.append(_PooledChannel(connection.open(self._api, self._target)))
                link = min(self.all, key=lambda link: link.calls)
            link.calls += 1
            return link

    def give_back(self, link: _PooledChannel) -> None:
        with self._lock:
            link.calls -= 1

    def note_failure(self) -> None:
        """The next try goes to another worker, if it can, and to replicas that have moved."""
        with self._lock:
            self.all = self.all[1:] + self.all[:1]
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
                self._target, self.all = target, []  # the old ones close after their last call
        self._resolve_at = time.monotonic() + _RESOLVE_SECONDS if connection.is_list else math.inf


class _Transport:
    """Opens its channels on first use, and again in a forked or unpickled copy."""

    def __init__(self) -> None:
        self._links: _ChannelPool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def _linked(self, api: Any, owner: object) -> _ChannelPool:
        links = self._links
        if links is None or links.owner != owner:
            links = self._links = _ChannelPool(api, owner)
        return links

    def _unlink(self, owner: object) -> list[Any]:
        """The channels to close: those that are ours."""
        links, self._links = self._links, None
        return [link.channel for link in links.all] if links and links.owner == owner else []


class _Pause(float):
    """What an attempt gives in place of a result: the seconds until the next."""


class Transport(_Transport):
    def call(self, connection: Connection, exchange: PreparedCall[R]) -> R:
        attempts = RetryState(connection, exchange)
        while isinstance(outcome := self.attempt(connection, attempts), _Pause):
            time.sleep(outcome)
        return outcome

    def attempt(self, connection: Connection, attempts: RetryState[R]) -> R | _Pause:
        with forks.gate:
            links = self._linked(grpc, forks.generation)
            link = links.take(connection)
            try:
                return _read(attempts.exchange, link.start(connection, attempts))
            except grpc.RpcError as failure:
                links.note_failure()
                return _Pause(attempts.pause_after(failure))
            finally:
                links.give_back(link)

    def close(self) -> None:
        with forks.gate:
            for channel in self._unlink(forks.generation):
                channel.close()


class AsyncTransport(_Transport):
    def __init__(self) -> None:
        super().__init__()
        self._blocking = Transport()

    async def call(self, connection: Connection, exchange: PreparedCall[R]) -> R:
        attempts = RetryState(connection, exchange)
        while isinstance(outcome := await self._attempt(connection, attempts), _Pause):
            await asyncio.sleep(outcome)
        return outcome

    async def _attempt(self, connection: Connection, attempts: RetryState[R]) -> R | _Pause:
        links = self._linked(grpc.aio, _loop_owner())
        link = links.take(connection)
        try:
            return await _await(attempts.exchange, link.start(connection, attempts))
        except grpc.aio.AioRpcError as failure:
            if failure.details() != _LOST_STATUS:
                links.note_failure()
                return _Pause(attempts.pause_after(failure))
        finally:
            links.give_back(link)
        return await asyncio.to_thread(self._blocking.attempt, connection, attempts)

    async def close(self) -> None:
        self._blocking.close()
        for channel in self._unlink(_loop_owner()):
            await channel.close()


def _read(exchange: PreparedCall[R], reply: Any) -> R:
    if not exchange.in_pieces:
        return exchange.result(reply)
    try:
        result = exchange.result(next(reply, None), reply)
        for _ in reply:  # to the final status
            pass
        return result
    finally:
        reply.cancel()


async def _await(exchange: PreparedCall[R], reply: Any) -> R:
    try:
        if exchange.in_pieces:
            return await exchange.awaited_result(reply)
        return exchange.result(await reply)
    finally:
        reply.cancel()


def _loop_owner() -> object:
    return forks.generation, asyncio.get_running_loop()
