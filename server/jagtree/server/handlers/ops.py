"""Cutoff, Cross and Run."""

from itertools import chain
from typing import TypeVar

import numpy as np

from jagtree.core.arrays import nbytes_of
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ops import Cutoff, Op, Operand, select_inputs
from jagtree.core.ragged import Features, LazyStack, Ragged, RaggedBatch
from jagtree.core.ragged.features import stacking_cost
from jagtree.core.wire import graphs, op_calls
from jagtree.kernels.executor import execute
from jagtree.server.handlers.plans import Compiled, PlanCache
from jagtree.server.handlers.request import PARSED_BYTES_PER_BYTE, Handler, RequestContext
from jagtree.server.placement import Placement
from jagtree.v1 import service_pb2 as pb

R = TypeVar("R")
_SLOW_MICROSECONDS = 5000


class OpHandlers:
    def __init__(self, placement: Placement, plans: PlanCache) -> None:
        self._placement, self._plans = placement, plans

    def by_rpc(self) -> dict[str, Handler]:
        return {"Cutoff": self.cutoff, "Cross": self.cross, "Run": self.run}

    def cutoff(
        self, call: RequestContext, request: pb.CutoffRequest, response: pb.CutoffResponse
    ) -> None:
        ops = op_calls.read_cutoff(call.reader, request)
        call.decoded(sum(op.x.rows for op in ops))
        for op in ops:
            cut: Operand = self._execute(call, op)
            op_calls.write_kept(call.writer, response, cut.kept)

    def cross(
        self, call: RequestContext, request: pb.CrossRequest, response: pb.CrossResponse
    ) -> None:
        op = op_calls.read_cross(call.reader, request)
        call.decoded(max(op.x.rows, op.y.rows))
        crossed = self._execute(call, op)
        crossed.columns = call.meter.timed(crossed.columns[0]), crossed.columns[1]
        call.writer.ragged(response.crossed, crossed)

    def run(self, call: RequestContext, request: pb.RunRequest, response: pb.RunResponse) -> None:
        if request.WhichOneof("program") == "node":
            op = graphs.read_node(call.reader, request.node)
            if isinstance(op, Cutoff):  # a Cut has no form as a Value
                raise InvalidArgumentError("a single cutoff goes through the Cutoff RPC")
            call.decoded(sum(map(_rows_of, op.arguments().values())))
            result = self._execute(call, op)
        else:
            plan, work, node_bytes, _ = self._compiled(call, request)
            given = call.reader.bundle(request.inputs)
            call.decoded(_rows_of(given))
            if plan.python_microseconds > _SLOW_MICROSECONDS:
                call.meter.expect_slow_work()
                call.meter.reserve_scratch(node_bytes)
            context = call.run_on(self._placement, work, call.reader.decoded_bytes)
            inputs = select_inputs(plan.inputs.names, given)
            if context.triton is not None:
                call.meter.compute(context.stage, inputs)
            result = call.meter.compute(plan.run, context, inputs)
            # Outputs may name one large value any number of times, and encoding copies each.
            call.meter.reserve_total(_bytes_of(result))
            rows, stacked_bytes = stacking_cost([result], joins_values=True)
            call.meter.reserve_scratch(stacked_bytes + 12 * rows)  # for the Writer to pack them
        call.writer.value(response.result, result)

    def _execute(self, call: RequestContext, op: Op[R]) -> R:
        size = op.work_bytes(call.reader.decoded_bytes)
        context = call.run_on(self._placement, op.work, size)
        if context.triton is not None:
            call.meter.compute(context.stage, list(vars(op).values()))
        return call.meter.compute(execute, op, context)

    def _compiled(self, call: RequestContext, request: pb.RunRequest) -> Compiled:
        if request.HasField("digest"):
            return self._plans.find(request.digest)
        data = call.reader.host(request.pipeline, "pipeline")
        if not isinstance(data, np.ndarray) or data.dtype != np.uint8:
            raise InvalidArgumentError(f"pipeline has dtype {data.dtype}; expected uint8")
        call.permit.reserve_bytes(PARSED_BYTES_PER_BYTE * data.size)
        return self._plans.compile(data.tobytes(), call.meter)


def _rows_of(value: object) -> int:
    """The rows of every Ragged in a value, for the metrics."""
    if type(value) is Features:
        return sum([sum(b.counts) for b in value.batches if isinstance(b, RaggedBatch)])
    return value.rows if type(value) is Ragged else 0


def _bytes_of(value: object) -> int:
    """What a value holds, without packing or unpacking anything."""
    if type(value) is Ragged:
        return value.layout.nbytes + _bytes_of(value.columns)
    if type(value) is Features:
        held = [b.features if type(b) is LazyStack else [b.packed] for b in value.batches]
        return _bytes_of(tuple(chain(*held, value.others.values())))
    if isinstance(value, tuple):
        return sum(map(_bytes_of, value))
    return nbytes_of(value) if hasattr(value, "shape") else 0
