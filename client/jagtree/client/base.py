"""What every client has: a connection, and a way to close it."""

import copy
import functools
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from jagtree.client.call import PreparedCall
from jagtree.client.connection import Connection
from jagtree.client.transport import AsyncTransport, Transport
from jagtree.core.tracing import compile_disabled
from jagtree.core.wire.payload import Payload
from jagtree.core.wire.rpcs import RPCS
from jagtree.core.wire.tree_calls import ServerInfo, read_info
from jagtree.v1 import service_pb2 as pb

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C", bound="Client")
B = TypeVar("B", bound="BaseSyncClient")
A = TypeVar("A", bound="BaseAsyncClient")


def info_exchange(tree: pb.TreeId | None = None) -> PreparedCall[ServerInfo]:
    request = pb.InfoRequest(tree=tree)
    return PreparedCall(RPCS["Info"], request, Payload(), lambda _, response: read_info(response))


class Client:
    """Safe to share between threads, to fork and to pickle. For `options` see `Connection`."""

    def __init__(self, address: str | Sequence[str], **options: Any) -> None:
        self.connection = Connection(address, **options)
        self.connection.credentials()  # a wrong path shows here, and not in some worker

    def with_timeout(self: C, timeout: float) -> C:
        """The same client, on the same channel, with another deadline for its calls."""
        twin = copy.copy(self)
        twin.connection = self.connection.with_timeout(timeout)
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.connection.address!r})"


class BaseSyncClient(Client):
    def __init__(self, address: str | Sequence[str], **options: Any) -> None:
        super().__init__(address, **options)
        self._transport = Transport()

    def server_info(self) -> ServerInfo:
        """The server's release, device, limits and trees."""
        return self._call(info_exchange())

    def close(self) -> None:
        """Closes the channel. A later call would open another."""
        self._transport.close()

    def __enter__(self: B) -> B:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, exchange: PreparedCall[R]) -> R:
        return self._transport.call(self.connection, exchange)


class BaseAsyncClient(Client):
    def __init__(self, address: str | Sequence[str], **options: Any) -> None:
        super().__init__(address, **options)
        self._transport = AsyncTransport()

    async def server_info(self) -> ServerInfo:
        """The server's release, device, limits and trees."""
        return await self._call(info_exchange())

    async def close(self) -> None:
        """Closes the channel. A later call would open another."""
        await self._transport.close()

    async def __aenter__(self: A) -> A:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _call(self, exchange: PreparedCall[R]) -> R:
        return await self._transport.call(self.connection, exchange)


def blocking(
    prepare: Callable[Concatenate[Any, P], PreparedCall[R]],
) -> Callable[Concatenate[BaseSyncClient, P], R]:
    """A method that prepares an exchange, as one that carries it out."""

    @compile_disabled
    @functools.wraps(prepare)
    def call(self: BaseSyncClient, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call(prepare(self, *args, **kwargs))

    return call


def awaiting(
    prepare: Callable[Concatenate[Any, P], PreparedCall[R]],
) -> Callable[Concatenate[BaseAsyncClient, P], Coroutine[Any, Any, R]]:
    """The same for asyncio."""

    @functools.wraps(prepare)
    async def call(self: BaseAsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._call(prepare(self, *args, **kwargs))

    return call
