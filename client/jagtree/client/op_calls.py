"""Ragged ops and pipelines as exchanges."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from jagtree.client.call import PreparedCall
from jagtree.client.padding import pad_kept
from jagtree.core import ops
from jagtree.core.coerce import as_values
from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.ops.base import device_among
from jagtree.core.pipeline import Pipeline
from jagtree.core.ragged import Ragged
from jagtree.core.ragged.bundle import Bundle, Member, Packed, merge, slots_of
from jagtree.core.wire import graphs, op_calls
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.rpcs import RPCS
from jagtree.core.wire.writer import Writer
from jagtree.v1 import service_pb2 as pb

_PROGRAMS_REMEMBERED = 1024


class OpCalls:
    """Remembers the size of each op's and pipeline's last reply, to choose the next call's form."""

    def __init__(self) -> None:
        self._reply_bytes: dict[str | bytes, int] = {}

    def for_op(self, op: ops.Op[Any]) -> PreparedCall[Any]:
        device, writer = op.device(), Writer()
        if type(op) is ops.Cutoff:
            cutoff = pb.CutoffRequest()
            op_calls.write_cutoff(writer, cutoff, op)
            return PreparedCall(
                RPCS["Cutoff"], cutoff, writer.payload, partial(_read_cut, op), 0, device
            )
        if type(op) is ops.Cross:
            cross, size = pb.CrossRequest(), op_calls.crossed_bytes(op)
            op_calls.write_cross(writer, cross, op)
            return PreparedCall(
                RPCS["Cross"], cross, writer.payload, op_calls.read_crossed, size, device
            )
        request = pb.RunRequest()
        graphs.write_node(writer, request.node, op)
        features = getattr(op, "x", None)
        names = tuple(features) if isinstance(features, Mapping) else None
        return self._run(op.op_name, request, writer, names, device)

    def for_pipeline(
        self, pipeline: Pipeline, inputs: Mapping[str, Any], with_plan: bool = False
    ) -> PreparedCall[Mapping[str, Any]]:
        inputs = _used_inputs(pipeline, inputs)
        request, writer = pb.RunRequest(), Writer()
        with_plan = with_plan or pipeline.digest not in self._reply_bytes
        if with_plan:
            writer.tensor(request.pipeline, np.frombuffer(pipeline.to_bytes(), np.uint8))
        else:
            request.digest = pipeline.digest
        writer.bundle(request.inputs, inputs)
        names, device = tuple(pipeline.outputs), device_among([inputs])
        exchange = self._run(pipeline.digest, request, writer, names, device)
        if not with_plan:
            exchange.with_plan = partial(self.for_pipeline, pipeline, inputs, with_plan=True)
        return exchange

    def _run(
        self,
        program: str | bytes,
        request: pb.RunRequest,
        writer: Writer,
        names: tuple[str, ...] | None,
        device: Any,
    ) -> PreparedCall[Any]:
        def read(reader: Reader, response: pb.RunResponse) -> Any:
            if len(self._reply_bytes) >= _PROGRAMS_REMEMBERED:
                self._reply_bytes.clear()
            self._reply_bytes[program] = reader.payload.size
            result = reader.value(response.result)
            return result if names is None else merge(names, [result])

        return PreparedCall(
            RPCS["Run"], request, writer.payload, read, self._reply_bytes.get(program, 0), device
        )


def _used_inputs(pipeline: Pipeline, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Only what the pipeline reads travels, and lists travel as the arrays they stand for."""
    if not isinstance(pipeline, Pipeline) or not isinstance(inputs, Mapping):
        raise InvalidArgumentError("run takes a Pipeline and a mapping of its inputs by name")
    if isinstance(inputs, Packed) and pipeline.inputs.keys() >= set(inputs.names):
        return inputs
    given = slots_of(inputs)  # in the pipeline's order, the server need not take their batch apart
    used = {name: given[name] for name in pipeline.inputs if name in given}
    if not set(map(type, used.values())) <= {Ragged, Member}:
        for name, value in used.items():
            if type(value) not in (Ragged, Member):
                used[name] = as_values(f"input {short_repr(name)}", value)
    return Bundle(used) if isinstance(inputs, Packed | Bundle) else used


def _read_cut(op: ops.Cutoff, reader: Reader, response: pb.CutoffResponse) -> Any:
    return op.result([reader.ragged(kept, "kept") for kept in response.kept[:]], pad_kept)
