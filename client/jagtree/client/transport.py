"""Carries exchanges over a gRPC channel, blocking or with asyncio."""

import asyncio
import time
from typing import Any, TypeVar

import grpc

from jagtree.client import forks
from jagtree.client.connection import Connection
from jagtree.client.exchange import Attempts, Exchange

R = TypeVar("R")


class _Link:
    """A channel, and what it belongs to: a process and, for asyncio, an event loop."""

    def __init__(self, channel: Any, owner: object) -> None:
        self.channel, self.owner = channel, owner
        self._methods: dict[tuple[str, bool, bool], Any] = {}
        forks.channels.add(self)

    def start(self, exchange: Exchange[Any], timeout: float) -> Any:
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
        return method(exchange.frames(), timeout=timeout)


class _Transport:
    """Opens its channel on first use, and again in a forked or unpickled copy."""

    def __init__(self) -> None:
        self._link: _Link | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def _linked(self, connection: Connection, api: Any, owner: object) -> _Link:
        link = self._link
        if link is None or link.owner != owner:
            channel = api.insecure_channel(connection.target(), connection.channel_options())
            link = self._link = _Link(channel, owner)
        return link

    def _unlink(self, owner: object) -> Any:
        """The channel to close, if there is one and it is ours."""
        link, self._link = self._link, None
        return link.channel if link is not None and link.owner == owner else None


class Transport(_Transport):
    def call(self, connection: Connection, exchange: Exchange[R]) -> R:
        attempts = Attempts(connection, exchange)
        while True:
            with forks.gate:
                try:
                    return self._attempt(connection, attempts.exchange, attempts.timeout)
                except grpc.RpcError as failure:
                    pause = attempts.pause_after(failure)
            time.sleep(pause)

    def _attempt(self, connection: Connection, exchange: Exchange[R], timeout: float) -> R:
        reply = self._linked(connection, grpc, forks.generation).start(exchange, timeout)
        if not exchange.in_pieces:
            return exchange.result((reply,))
        try:
            result = exchange.result(reply)
            for _ in reply:  # to the final status
                pass
            return result
        finally:
            reply.cancel()

    def close(self) -> None:
        with forks.gate:
            if channel := self._unlink(forks.generation):
                channel.close()


class AsyncTransport(_Transport):
    async def call(self, connection: Connection, exchange: Exchange[R]) -> R:
        attempts = Attempts(connection, exchange)
        while True:
            exchange = attempts.exchange
            reply = self._linked(connection, grpc.aio, _loop_owner()).start(
                exchange, attempts.timeout
            )
            try:
                frames = [frame async for frame in reply] if exchange.in_pieces else [await reply]
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure))
            except asyncio.CancelledError:
                reply.cancel()
                raise
            else:
                return exchange.result(frames)

    async def close(self) -> None:
        if channel := self._unlink(_loop_owner()):
            await channel.close()


def _loop_owner() -> object:
    return forks.generation, asyncio.get_running_loop()
