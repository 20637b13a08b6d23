"""Ragged ops and pipelines, prepared for either transport."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from jagtree.client.call import PreparedCall
from jagtree.client.padding import pad_kept
from jagtree.core.arrays import Device
from jagtree.core.coerce import as_values
from jagtree.core.errors import short_repr
from jagtree.core.ops import Cross, Cutoff, Op, device_among, run_inputs
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Features, Named
from jagtree.core.wire import graphs, op_calls
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.rpcs import RPCS
from jagtree.core.wire.writer import Writer
from jagtree.v1 import service_pb2 as pb

R = TypeVar("R")
_MAX_REMEMBERED = 1024


class OpCalls:
    """Remembers the size of each op's and pipeline's last reply, to choose the next call's form."""

    def __init__(self) -> None:
        self._reply_bytes: dict[str | bytes, int] = {}

    def for_op(self, op: Op[R]) -> PreparedCall[R]:
        return _PREPARE_BY_RPC[op.rpc](self, op, op.device())

    def for_pipeline(
        self, pipeline: Pipeline, inputs: Named, with_graph: bool = False
    ) -> PreparedCall[Named]:
        """The graph travels on a client's first call, and to a server that lacks its digest."""
        given = run_inputs(pipeline, inputs)
        arrays = {k: as_values(f"input {short_repr(k)}", v) for k, v in given.others.items()}
        request, writer = pb.RunRequest(), Writer()
        if with_graph := with_graph or pipeline.digest not in self._reply_bytes:
            writer.tensor(request.pipeline, np.frombuffer(pipeline.to_bytes(), np.uint8))
        else:
            request.digest = pipeline.digest
        writer.bundle(request.inputs, Features(given.names, given.batches, arrays))
        read = partial(self._read_result, pipeline.digest, tuple(pipeline.outputs))
        size, device = self._reply_bytes.get(pipeline.digest, 0), device_among([given])
        call = PreparedCall(RPCS["Run"], request, writer.payload, read, size, device)
        call.with_graph = None if with_graph else partial(self.for_pipeline, pipeline, inputs, True)
        return call

    def _run(self, op: Op[object], device: Device) -> PreparedCall[object]:
        request, writer = pb.RunRequest(), Writer()
        graphs.write_node(writer, request.node, op)
        many = getattr(op, op.per_feature[0]) if op.per_feature else None
        read = partial(self._read_result, op.op_name, many.names if type(many) is Features else ())
        size = self._reply_bytes.get(op.op_name, 0)
        return PreparedCall(RPCS["Run"], request, writer.payload, read, size, device)

    def _cutoff(self, op: Cutoff, device: Device) -> PreparedCall[object]:
        def read(reader: Reader, response: pb.CutoffResponse) -> object:
            return op.result(op_calls.read_kept(reader, response), pad_kept)

        request = op_calls.write_cutoff(writer := Writer(), op)
        return PreparedCall(RPCS["Cutoff"], request, writer.payload, read, 0, device)

    def _cross(self, op: Cross, device: Device) -> PreparedCall[object]:
        request, read = op_calls.write_cross(writer := Writer(), op), op_calls.read_crossed
        return PreparedCall(RPCS["Cross"], request, writer.payload, read, op.work_bytes(), device)

    def _read_result(
        self, key: str | bytes, names: tuple[str, ...], reader: Reader, response: pb.RunResponse
    ) -> Any:
        """`names` has the order of many features, which the wire groups by type."""
        if len(self._reply_bytes) >= _MAX_REMEMBERED:
            self._reply_bytes.clear()
        self._reply_bytes[key] = reader.payload.size
        if type(result := reader.value(response.result)) is Features:
            return Features(names, result.batches, result.others).to_mapping()
        return result


_PREPARE_BY_RPC: dict[str, Callable[[OpCalls, Any, Device], PreparedCall[Any]]] = {
    "Run": OpCalls._run,
    "Cutoff": OpCalls._cutoff,
    "Cross": OpCalls._cross,
}
