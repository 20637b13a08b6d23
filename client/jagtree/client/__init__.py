"""Clients of a jagtree server. They need grpcio, protobuf and NumPy, and take torch if given it."""

from jagtree.client.connection import ClientOptions
from jagtree.client.ragged import AsyncRaggedClient, RaggedClient
from jagtree.client.tdm import AsyncTDMClient, SampleOptions, TDMClient
from jagtree.core import public
from jagtree.core.errors import (
    CancelledError,
    CorruptTreeError,
    DeadlineExceededError,
    NotFoundError,
    OverloadedError,
    UnauthenticatedError,
    UnavailableError,
)
from jagtree.core.public import *
from jagtree.core.tree import TreeInfo
from jagtree.core.wire.tree_calls import ServerInfo

__all__ = ["AsyncRaggedClient", "AsyncTDMClient", "RaggedClient", "TDMClient"]
__all__ += ["ClientOptions", "SampleOptions", "ServerInfo", "TreeInfo"]
__all__ += public.__all__
__all__ += ["CancelledError", "CorruptTreeError", "DeadlineExceededError", "NotFoundError"]
__all__ += ["OverloadedError", "UnauthenticatedError", "UnavailableError"]
