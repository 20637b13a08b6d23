"""The clients for ragged ops: the functions of `jagtree.kernels`, run on a server."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from jagtree.client.base import BaseAsyncClient, BaseSyncClient, Client, awaiting, blocking
from jagtree.client.call import PreparedCall
from jagtree.client.op_calls import OpCalls
from jagtree.core import ops
from jagtree.core.ops.base import described_as
from jagtree.core.pipeline import Pipeline

P = ParamSpec("P")
R = TypeVar("R")


class _OpClient(Client):
    def __init__(self, address: str | Sequence[str], **options: Any) -> None:
        super().__init__(address, **options)
        self._exchanges = OpCalls()

    def _run(
        self, pipeline: Pipeline, inputs: Mapping[str, Any]
    ) -> PreparedCall[Mapping[str, Any]]:
        """The pipeline's outputs by name, from one call."""
        return self._exchanges.for_pipeline(pipeline, inputs)


def _prepare(op: Callable[P, ops.Op[R]]) -> Callable[Concatenate[_OpClient, P], PreparedCall[R]]:
    def prepare(self: _OpClient, /, *args: P.args, **kwargs: P.kwargs) -> PreparedCall[R]:
        return self._exchanges.for_op(op(*args, **kwargs))

    return described_as(op, prepare, method=True)


class RaggedClient(_OpClient, BaseSyncClient):
    """Results are of the kind that went in: NumPy, or torch on the same device."""

    cutoff = blocking(_prepare(ops.Cutoff))
    cross = blocking(_prepare(ops.Cross))
    to_dense = blocking(_prepare(ops.ToDense))
    from_dense = blocking(_prepare(ops.FromDense))
    unpad = blocking(_prepare(ops.Unpad))
    to_sparse = blocking(_prepare(ops.ToSparse))
    tile = blocking(_prepare(ops.Tile))
    topk_index = blocking(_prepare(ops.TopkIndex))
    concat = blocking(_prepare(ops.Concat))
    split = blocking(_prepare(ops.Split))
    bmm_add = blocking(_prepare(ops.BmmAdd))
    hash_strings = blocking(_prepare(ops.HashStrings))
    modulo = blocking(_prepare(ops.Modulo))
    bucketize = blocking(_prepare(ops.Bucketize))
    run = blocking(_OpClient._run)


class AsyncRaggedClient(_OpClient, BaseAsyncClient):
    """RaggedClient for asyncio."""

    cutoff = awaiting(_prepare(ops.Cutoff))
    cross = awaiting(_prepare(ops.Cross))
    to_dense = awaiting(_prepare(ops.ToDense))
    from_dense = awaiting(_prepare(ops.FromDense))
    unpad = awaiting(_prepare(ops.Unpad))
    to_sparse = awaiting(_prepare(ops.ToSparse))
    tile = awaiting(_prepare(ops.Tile))
    topk_index = awaiting(_prepare(ops.TopkIndex))
    concat = awaiting(_prepare(ops.Concat))
    split = awaiting(_prepare(ops.Split))
    bmm_add = awaiting(_prepare(ops.BmmAdd))
    hash_strings = awaiting(_prepare(ops.HashStrings))
    modulo = awaiting(_prepare(ops.Modulo))
    bucketize = awaiting(_prepare(ops.Bucketize))
    run = awaiting(_OpClient._run)
