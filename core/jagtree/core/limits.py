"""What a server accepts."""

from dataclasses import dataclass, fields

from jagtree.core.errors import InvalidArgumentError

MIB = 1 << 20
GIB = 1 << 30

PIECE_BYTES = MIB
"""The most payload in each message of a call that travels in pieces."""

MESSAGE_BYTES = 4 * MIB
"""The largest single message a server reads: it is in memory before any handler can refuse it."""

BUSY_SECONDS = 60
"""A version of a tree that has had a call within this time is in use."""


@dataclass(frozen=True)
class Limits:
    request_bytes: int = 256 * MIB
    result_bytes: int = GIB
    ragged_levels: int = 8
    pipeline_nodes: int = 10_000
    calls_in_flight: int = 128
    bytes_in_flight: int = 4 * GIB

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) < 1:
                raise InvalidArgumentError(f"the limit {field.name} is {value}; expected 1 or more")


def format_bytes(count: float) -> str:
    for unit, size in (("GiB", GIB), ("MiB", MIB), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:.0f} bytes"
