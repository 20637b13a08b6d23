"""Both ends of the Cutoff and Cross RPCs, whose messages have fields for their arguments."""

import numpy as np

from jagtree.core import buffers
from jagtree.core.arrays import to_device
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.hints import Duplicates
from jagtree.core.limits import PIECE_BYTES
from jagtree.core.ops import Cross, Cutoff, Operand
from jagtree.core.ragged import Ragged
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.writer import Writer
from jagtree.v1 import service_pb2 as pb

_SIDES = {pb.SIDE_UNSPECIFIED: "right", pb.SIDE_LEFT: "left", pb.SIDE_RIGHT: "right"}
_PAIRINGS = {
    "equal": pb.PAIRING_EQUAL,
    "shortest": pb.PAIRING_SHORTEST,
    "broadcast": pb.PAIRING_BROADCAST,
}
_PAIRING_NAMES = {pb.PAIRING_UNSPECIFIED: "equal"} | {v: k for k, v in _PAIRINGS.items()}


def write_cutoff(writer: Writer, op: Cutoff) -> pb.CutoffRequest:
    request = pb.CutoffRequest()
    for x, (keep, drop_left, pad_left), _ in op.stacks:
        stack = request.stacks.add()
        writer.ragged(stack.x, x)
        if isinstance(keep, int):
            stack.keep = keep
        else:
            writer.tensor(stack.row_keep, keep)
        for name, is_left in (("drop", drop_left), ("pad", pad_left)):
            if not isinstance(is_left, bool):
                writer.tensor(getattr(stack, f"row_{name}_left"), is_left)
            elif is_left:
                setattr(stack, name, pb.SIDE_LEFT)
    return request


def read_cutoff(reader: Reader, request: pb.CutoffRequest) -> list[Cutoff]:
    """An op for each stack."""
    ops = []
    for stack in reader.each(request.stacks):
        x = reader.ragged(stack.x, "x")
        keep = reader.host(stack.row_keep, "row_keep") if stack.HasField("row_keep") else stack.keep
        sides = [_read_side(reader, stack, name, x.rows) for name in ("drop", "pad")]
        ops.append(op := Cutoff(x, keep, *sides))
        op.is_for_reply = True
    return ops


def _read_side(reader: Reader, stack: Operand, name: str, rows: int) -> Operand:
    if not stack.HasField(field := f"row_{name}_left"):
        return _SIDES.get(side := getattr(stack, name), side)
    is_left = reader.host(getattr(stack, field), field)
    if is_left.dtype != "bool" or is_left.shape != (rows,):
        raise InvalidArgumentError(
            f"{field} is {is_left.dtype} of shape {is_left.shape}; expected {rows} of bool"
        )
    return is_left


def write_kept(writer: Writer, response: pb.CutoffResponse, kept: Ragged) -> None:
    """Without its `max_len`, which the client knows and would have to check."""
    values, weights = kept.columns
    writer.ragged(response.kept.add(), Ragged.unchecked(values, kept.layout, weights))


def read_kept(reader: Reader, response: pb.CutoffResponse) -> list[Ragged]:
    return [reader.ragged(kept, "kept") for kept in response.kept[:]]


def write_cross(writer: Writer, op: Cross) -> pb.CrossRequest:
    request = pb.CrossRequest(first_duplicate=op.duplicates == "first", buckets=op.buckets)
    writer.ragged(request.x, op.x)
    writer.ragged(request.y, op.y)
    if isinstance(op.rows, str):
        request.pairing = _PAIRINGS[op.rows]
    else:
        writer.tensor(request.x_rows, op.rows)
    return request


def read_cross(reader: Reader, request: pb.CrossRequest) -> Cross:
    x, y = reader.ragged(request.x, "x"), reader.ragged(request.y, "y")
    if request.HasField("x_rows"):
        rows = reader.host(request.x_rows, "x_rows")
    else:
        rows = _PAIRING_NAMES.get(request.pairing) or f"number {request.pairing}"
    duplicates: Duplicates = "first" if request.first_duplicate else "sum"
    op = Cross(x, y, duplicates, rows, request.buckets or None)
    op.is_for_reply = True
    return op


def read_crossed(reader: Reader, response: pb.CrossResponse) -> Ragged:
    if response.crossed.HasField("weights"):
        return reader.ragged(response.crossed, "crossed")
    size = reader.offsets(response.crossed.offsets, "crossed.offsets").size
    ones = buffers.empty((size,), np.dtype(np.float32))
    for start in range(0, size, PIECE_BYTES):  # first, while the server hashes the ids
        if start and reader.require_time:
            reader.require_time()
        ones[start : start + PIECE_BYTES] = 1
    crossed = reader.ragged(response.crossed, "crossed")
    return Ragged.unchecked(crossed.values, crossed.layout, to_device(ones, reader.device))
