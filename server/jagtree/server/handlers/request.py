"""One call on its way through a handler."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from jagtree.core.errors import TooLargeError
from jagtree.core.limits import MESSAGE_BYTES, Limits, format_bytes
from jagtree.core.ops import Work
from jagtree.core.wire.incoming import Incoming
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.writer import Writer
from jagtree.kernels.context import Context
from jagtree.server.handlers.meter import Meter
from jagtree.server.placement import Placement
from jagtree.server.transport.admission import Permit

PARSED_BYTES_PER_BYTE = 32  # protobuf makes a struct of every two-byte message
_LONG_HEADER_BYTES = MESSAGE_BYTES // PARSED_BYTES_PER_BYTE  # every place has room for one shorter


class RequestContext:
    """A handler reads from `reader`, calls `decoded`, works in `meter.compute`, and writes."""

    rows = 0

    def __init__(
        self, permit: Permit, limits: Limits, header: Any, payload: Incoming, frame_bytes: int
    ) -> None:
        if payload.size > limits.request_bytes:
            raise TooLargeError(
                f"the request is {format_bytes(payload.size)}; the limit is "
                f"{format_bytes(limits.request_bytes)}"
            )
        self.permit, self._decoded = permit, permit.opened
        self.meter = Meter(permit, limits.result_bytes)
        self.reader, self.writer = Reader(payload, limits, borrows=True), Writer()
        self.reader.budget = self.meter
        if frame_bytes > _LONG_HEADER_BYTES and (size := header.ByteSize()) > _LONG_HEADER_BYTES:
            permit.reserve_bytes(PARSED_BYTES_PER_BYTE * size)
        permit.reserve_request_bytes(max(payload.size, frame_bytes))

    def decoded(self, rows: int) -> None:
        self.reader.payload.finish()
        self.rows, self._decoded = rows, perf_counter()

    def figures(self) -> tuple[float, ...]:
        """For the metrics. Pieces travel while the call decodes and encodes."""
        decoding, computing = self._decoded - self.permit.opened, self.meter.compute_seconds
        encoding = perf_counter() - self._decoded - computing
        received, sent = self.reader.payload.size, self.writer.payload.size
        return decoding, computing, encoding, self.rows, received, sent

    def run_on(self, placement: Placement, work: Work | None, size: int) -> Context:
        """The context for the call's work. Its results leave that device as they are written."""
        context = placement.context(work, size, self.meter)
        self.writer.download = context.download
        return context


Handler = Callable[[RequestContext, Any, Any], None]
"""Reads a request and fills in a response."""
