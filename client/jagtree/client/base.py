"""What every client has: a connection, and a way to close it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from jagtree.client.call import PreparedCall
from jagtree.client.connection import ClientOptions, Connection
from jagtree.client.transport import AsyncTransport, Transport
from jagtree.core.wire.payload import Payload
from jagtree.core.wire.rpcs import RPCS
from jagtree.core.wire.tree_calls import ServerInfo, read_info
from jagtree.v1 import service_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

R = TypeVar("R")


def info_call(tree: pb.TreeId | None = None) -> PreparedCall[ServerInfo]:
    request = pb.InfoRequest(tree=tree)
    return PreparedCall(RPCS["Info"], request, Payload(), lambda _, response: read_info(response))


class BaseClient:
    """Safe to share between threads, to fork and to pickle."""

    _transport_type: type

    def __init__(self, address: str | Sequence[str], **options: Unpack[ClientOptions]) -> None:
        """`address` is `host:port`, any gRPC target, or a list of replicas."""
        self.connection = Connection(address, **options)
        self.connection.credentials()  # so that a wrong path raises here, not in a worker
        self._transport: object = self._transport_type()

    def with_timeout(self, timeout: float) -> Self:
        """The same client, with another deadline for its calls."""
        twin = copy.copy(self)
        twin.connection = self.connection.with_timeout(timeout)
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.connection.address!r})"


class BaseSyncClient(BaseClient):
    _transport_type = Transport
    _transport: Transport

    def server_info(self) -> ServerInfo:
        """The server's release, device, limits and trees."""
        return self._call(info_call())

    def close(self) -> None:
        """Closes the channel. A later call would open another."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, call: PreparedCall[R]) -> R:
        return self._transport.call(self.connection, call)


class BaseAsyncClient(BaseClient):
    _transport_type = AsyncTransport
    _transport: AsyncTransport

    async def server_info(self) -> ServerInfo:
        """The server's release, device, limits and trees."""
        return await self._call(info_call())

    async def close(self) -> None:
        """Closes the channel. A later call would open another."""
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _call(self, call: PreparedCall[R]) -> R:
        return await self._transport.call(self.connection, call)
