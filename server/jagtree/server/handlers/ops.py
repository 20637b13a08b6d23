"""Cutoff, Cross and Run."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from jagtree.core import ops
from jagtree.core.arrays import INT32_MAX, cast
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.limits import PIECE_BYTES, Limits
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.batch import RaggedBatch
from jagtree.core.ragged.bundle import Bundle, Member, slots_of
from jagtree.core.wire import graphs, op_calls
from jagtree.kernels.context import Context
from jagtree.kernels.executor import execute
from jagtree.kernels.ops.cross import Crossing
from jagtree.kernels.ops.moves import cut
from jagtree.server.handlers import outputs
from jagtree.server.handlers.plans import Compiled, PlanCache
from jagtree.server.handlers.request import Handler, RequestContext
from jagtree.server.placement import Placement, Work, is_one_step
from jagtree.v1 import service_pb2 as pb

_HOST_OPS = (ops.HashStrings, ops.TopkIndex, ops.ToSparse)  # which launch nothing on a GPU
_PARSED_BYTES_PER_BYTE = 32  # protobuf makes a struct of every two-byte message


class OpHandlers:
    def __init__(self, placement: Placement, limits: Limits) -> None:
        self._placement, self._plans = placement, PlanCache(limits)

    def by_rpc(self) -> dict[str, Handler]:
        return {"Cutoff": self.cutoff, "Cross": self.cross, "Run": self.run}

    def cutoff(
        self, call: RequestContext, request: pb.CutoffRequest, response: pb.CutoffResponse
    ) -> None:
        stacks = op_calls.read_cutoff(call.reader, request)
        call.decoded(sum([x.rows for x, _ in stacks]))
        context = self._placement.context(Work.COPY, call.reader.decoded_bytes, call)
        for x, window in stacks:
            call.writer.ragged(response.kept.add(), call.compute(cut, context, x, window))

    def cross(
        self, call: RequestContext, request: pb.CrossRequest, response: pb.CrossResponse
    ) -> None:
        op = op_calls.read_cross(call.reader, request)
        call.decoded(max(op.x.rows, op.y.rows))
        context = self._placement.context(Work.CROSS, op_calls.crossed_bytes(op), call)
        crossing = call.compute(Crossing, context, op)
        size, crossed = crossing.size, response.crossed
        is_weighted = not crossing.has_unit_weights()
        if is_one_step(context, 8 * size):
            call.writer.ragged(crossed, call.compute(crossing.whole, is_weighted))
            return
        call.reserve_bytes(8 * size)
        weights = context.empty((size,), crossing.working) if is_weighted else None
        call.writer.offsets(crossed.offsets, crossing.layout)
        ids, stored = crossing.pieces(weights, PIECE_BYTES // 8), "int64"
        if (op.buckets or math.inf) <= INT32_MAX + 1:
            ids, stored = (cast(piece, "int32") for piece in ids), "int32"
        call.writer.computed(crossed.values, (size,), "int64", stored, call.in_steps(ids))
        if weights is not None:
            # They follow the ids in the payload: hashing those is what fills them.
            once_filled = (cast(each, crossing.dtype) for each in [weights])
            dtypes = crossing.dtype, crossing.dtype
            call.writer.computed(crossed.weights, (size,), *dtypes, once_filled)

    def run(self, call: RequestContext, request: pb.RunRequest, response: pb.RunResponse) -> None:
        if request.WhichOneof("program") == "node":
            op = graphs.read_node(call.reader, request.node)
            if isinstance(op, ops.Cutoff):
                raise InvalidArgumentError("a single cutoff goes through the Cutoff RPC")
            call.decoded(_rows_among(vars(op).values()))
            if type(op) in _HOST_OPS:
                context = Context(None, call)
            else:
                work = Work.PRODUCT if isinstance(op, ops.BmmAdd) else Work.COPY
                context = self._placement.context(work, call.reader.decoded_bytes, call)
            result = call.compute(execute, op, context)
        else:
            plan, work, _ = self._compiled(call, request)
            inputs = call.reader.bundle(request.inputs)
            call.decoded(_rows_among([inputs]))
            context = self._placement.context(work, call.reader.decoded_bytes, call)
            result = call.compute(plan.run, context, inputs)
            outputs.pay_for(call, result)
        call.writer.value(response.result, result)

    def _compiled(self, call: RequestContext, request: pb.RunRequest) -> Compiled:
        if request.HasField("digest"):
            return self._plans.find(request.digest)
        data = call.reader.host(request.pipeline, "pipeline")
        if not isinstance(data, np.ndarray) or data.dtype != np.uint8:
            raise InvalidArgumentError(f"pipeline has dtype {data.dtype}; expected uint8")
        call.permit.reserve_bytes(_PARSED_BYTES_PER_BYTE * data.size)
        return self._plans.compile(data.tobytes())


def _rows_among(arguments: Iterable[Any]) -> int:
    """The rows of every Ragged among the arguments, for the metrics."""
    rows = 0
    for argument in arguments:
        if (kind := type(argument)) is Ragged:
            rows += argument.layout.rows
        elif kind is RaggedBatch:
            rows += argument.packed.layout.rows
        elif kind is Member and argument.position == 0:
            rows += _rows_among([argument.batch])
        elif kind in (dict, Bundle):
            rows += _rows_among(slots_of(argument).values())
    return rows
