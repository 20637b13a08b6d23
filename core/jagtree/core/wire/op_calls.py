"""Both ends of Cutoff and Cross, side by side."""

from typing import Any

import numpy as np

from jagtree.core import buffers, ops
from jagtree.core.arrays import NDArray, dtype_name, to_device
from jagtree.core.errors import InvalidArgumentError
from jagtree.core.ops.window import Window, counts, for_rows, sides
from jagtree.core.ragged import Ragged
from jagtree.core.wire.reader import Reader
from jagtree.core.wire.writer import Writer
from jagtree.v1 import service_pb2 as pb

_ONE = np.float32(1)
_SIDES = {pb.SIDE_UNSPECIFIED: "right", pb.SIDE_LEFT: "left", pb.SIDE_RIGHT: "right"}
_PAIRINGS: dict[str, Any] = {
    "equal": pb.PAIRING_EQUAL,
    "shortest": pb.PAIRING_SHORTEST,
    "broadcast": pb.PAIRING_BROADCAST,
}
_PAIRING_NAMES = {pb.PAIRING_UNSPECIFIED: "equal"} | {v: k for k, v in _PAIRINGS.items()}


def write_cutoff(writer: Writer, request: pb.CutoffRequest, op: ops.Cutoff) -> None:
    for x, (keep, drop_left, pad_left), _ in op.stacks:
        stack = request.stacks.add()
        writer.ragged(stack.x, x)
        if len(keep) == 1:
            stack.keep = keep.item()
        else:
            writer.tensor(stack.row_keep, keep)
        for name, is_left in (("drop", drop_left), ("pad", pad_left)):
            if len(is_left) != 1:
                writer.tensor(getattr(stack, f"row_{name}_left"), is_left)
            elif is_left[0]:
                setattr(stack, name, pb.SIDE_LEFT)


def read_cutoff(reader: Reader, request: pb.CutoffRequest) -> list[tuple[Ragged, Window]]:
    stacks = []
    for stack in request.stacks[:]:
        x = reader.ragged(stack.x, "x")
        keep = reader.host(stack.row_keep, "row_keep") if stack.HasField("row_keep") else stack.keep
        window = Window(
            for_rows("keep", keep, counts, x.rows),
            _read_side(reader, stack, "drop", x.rows),
            _read_side(reader, stack, "pad", x.rows),
        )
        stacks.append((x, window))
    return stacks


def _read_side(reader: Reader, stack: Any, name: str, rows: int) -> NDArray:
    if not stack.HasField(field := f"row_{name}_left"):
        return sides(name, _SIDES.get(side := getattr(stack, name), side))
    is_left = reader.host(getattr(stack, field), field)
    if dtype_name(is_left.dtype) != "bool" or is_left.shape != (rows,):
        raise InvalidArgumentError(
            f"{field} is {is_left.dtype} of shape {is_left.shape}; expected {rows} of bool"
        )
    return is_left.view(np.uint8) != 0  # type: ignore[no-any-return]


def write_cross(writer: Writer, request: pb.CrossRequest, op: ops.Cross) -> None:
    writer.ragged(request.x, op.x)
    writer.ragged(request.y, op.y)
    request.first_duplicate = op.duplicates == "first"
    request.buckets = op.buckets or 0
    if isinstance(op.rows, str):
        request.pairing = _PAIRINGS[op.rows]
    else:
        writer.tensor(request.x_rows, op.rows)


def read_cross(reader: Reader, request: pb.CrossRequest) -> ops.Cross:
    x, y = reader.ragged(request.x, "x"), reader.ragged(request.y, "y")
    if request.HasField("x_rows"):
        rows = reader.host(request.x_rows, "x_rows")
    else:
        rows = _PAIRING_NAMES.get(request.pairing) or f"number {request.pairing}"
    duplicates = "first" if request.first_duplicate else "sum"
    return ops.Cross(x, y, duplicates, rows, request.buckets or None)


def crossed_bytes(op: ops.Cross) -> int:
    """Roughly the size of the result, from the mean row lengths."""
    x, y = op.x.layout, op.y.layout
    return 8 * x.size * y.size // min(x.rows, y.rows) if x.rows and y.rows else 0


def read_crossed(reader: Reader, response: pb.CrossResponse) -> Ragged:
    """Weights of 1, a third of the usual reply, do not travel."""
    if (crossed := response.crossed).HasField("weights"):
        return reader.ragged(crossed, "crossed")
    layout = reader.offsets(crossed.offsets, "crossed.offsets")
    ones = buffers.filled((layout.size,), _ONE)  # first, while the server hashes the ids
    ids = reader.tensor(crossed.values, "crossed.values")
    if ids.shape != ones.shape:
        raise InvalidArgumentError(f"crossed has {layout.size} pairs, but ids of shape {ids.shape}")
    return Ragged.unchecked(ids, layout, to_device(ones, reader.device))
