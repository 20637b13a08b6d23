"""The service's methods, and how errors cross the wire."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jagtree.core import errors
from jagtree.v1 import service_pb2

SERVICE = service_pb2.DESCRIPTOR.services_by_name["JagtreeService"]
IN_PIECES = "InPieces"
ERROR_TRAILER = "jagtree-error"


@dataclass(frozen=True, eq=False)
class Rpc:
    name: str
    request: Any
    response: Any
    has_payload: bool
    """If so, it also has a form in pieces."""

    def path(self, in_pieces: bool = False) -> str:
        return f"/{SERVICE.full_name}/{self.name}{IN_PIECES if in_pieces else ''}"


RPCS = {
    method.name: Rpc(
        method.name,
        getattr(service_pb2, method.input_type.name),
        getattr(service_pb2, method.output_type.name),
        method.name + IN_PIECES in SERVICE.methods_by_name,
    )
    for method in SERVICE.methods
    if not method.name.endswith(IN_PIECES)
}


def _subclasses(kind: type[errors.JagtreeError]) -> Iterator[type[errors.JagtreeError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _subclasses(child)


_BY_NAME = {kind.__name__: kind for kind in _subclasses(errors.JagtreeError)}
STATUSES = sorted({kind.status for kind in _BY_NAME.values()})
"""All that a call can fail with."""
# For statuses that gRPC itself sends, and for kinds from a later release.
_BY_STATUS: dict[str, type[errors.JagtreeError]] = {
    kind.status: kind
    for kind in (
        errors.CancelledError,
        errors.DeadlineExceededError,
        errors.InvalidArgumentError,
        errors.NotFoundError,
        errors.TooLargeError,
        errors.UnauthenticatedError,
        errors.UnavailableError,
    )
}


def error_from(status: str, message: str, kind: str | None) -> errors.JagtreeError:
    """The error that a failed call stands for."""
    if kind in _BY_NAME:
        return _BY_NAME[kind](message)
    if status == "RESOURCE_EXHAUSTED" and "larger than max" not in message:
        return errors.OverloadedError(message)  # from gRPC's own queue, or a proxy
    if status in _BY_STATUS:
        return _BY_STATUS[status](message)
    error = errors.JagtreeError(f"{status}: {message}")
    vars(error)["status"] = status
    return error
