"""Everything an operator can set."""

from dataclasses import dataclass, field
from pathlib import Path

from jagtree.core.errors import InvalidArgumentError, brief
from jagtree.core.limits import GIB, Limits


@dataclass(frozen=True)
class Settings:
    trees: Path | None = None
    listen: str = "127.0.0.1:50051"
    metrics: str = "127.0.0.1:9464"
    """Or "off"."""
    device: str = "auto"
    gpu_threshold: int | None = None
    """Calls of fewer bytes run on the CPU. None measures it at start."""
    poll_seconds: float = 2.0
    """How often the store is checked for newly published versions."""
    pinned_tree_bytes: int = 8 * GIB
    """Memory for versions that are no longer current, but that clients are still bound to."""
    limits: Limits = field(default_factory=Limits)


def split_address(flag: str, address: str) -> tuple[str, int]:
    """`host:port`, with an IPv6 host in brackets."""
    host, _, port = address.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise InvalidArgumentError(f"{flag} is {brief(address)}; expected HOST:PORT")
    return host, int(port)
