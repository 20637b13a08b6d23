"""Clients of a jagtree server. They need grpcio, protobuf and NumPy, and take torch if given it."""

from jagtree.client.connection import ClientOptions
from jagtree.client.ragged import AsyncRaggedClient, RaggedClient
from jagtree.client.tdm import AsyncTDMClient, SampleOptions, TDMClient
from jagtree.core.errors import (
    CancelledError,
    CorruptTreeError,
    DeadlineExceededError,
    InvalidArgumentError,
    JagtreeError,
    NotFoundError,
    OverloadedError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
    UnknownIdError,
)
from jagtree.core.ops import Cut, CutBatch, Halves, Sparse, Value
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Ragged, RaggedBatch
from jagtree.core.strings import Strings
from jagtree.core.tdm.lookups import Ancestors, Attributes, Children
from jagtree.core.tdm.sampling import SampleBatch
from jagtree.core.tdm.search import Retrieved
from jagtree.core.tree import TreeInfo
from jagtree.core.wire.tree_calls import ServerInfo

__all__ = [
    "Ancestors",
    "AsyncRaggedClient",
    "AsyncTDMClient",
    "Attributes",
    "CancelledError",
    "Children",
    "ClientOptions",
    "CorruptTreeError",
    "Cut",
    "CutBatch",
    "DeadlineExceededError",
    "Halves",
    "InvalidArgumentError",
    "JagtreeError",
    "NotFoundError",
    "OverloadedError",
    "Pipeline",
    "Ragged",
    "RaggedBatch",
    "RaggedClient",
    "Retrieved",
    "SampleBatch",
    "SampleOptions",
    "ServerInfo",
    "Sparse",
    "Strings",
    "TDMClient",
    "TooLargeError",
    "TreeInfo",
    "UnauthenticatedError",
    "UnavailableError",
    "UnknownIdError",
    "Value",
]
