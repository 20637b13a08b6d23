"""Clients of a jagtree server. They need grpcio, protobuf and NumPy, and take torch if given it."""

from jagtree.client.ragged import AsyncRaggedClient, RaggedClient
from jagtree.client.tdm import AsyncTDMClient, TDMClient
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
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.batch import RaggedBatch
from jagtree.core.strings import Strings
from jagtree.core.tdm.lookups import Ancestors, Attributes, Children
from jagtree.core.tdm.sampling import SampleBatch
from jagtree.core.tdm.search import Retrieved

__all__ = [
    "Ancestors",
    "AsyncRaggedClient",
    "AsyncTDMClient",
    "Attributes",
    "CancelledError",
    "Children",
    "CorruptTreeError",
    "DeadlineExceededError",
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
    "Strings",
    "TDMClient",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnknownIdError",
]
