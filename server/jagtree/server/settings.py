"""Everything an operator can set, and what `sizing` derives from that."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

from jagtree.core.errors import InvalidArgumentError, short_repr
from jagtree.core.limits import GIB, MIB, Limits

UNIX = "unix:"
MEMORY_PER_BYTE_IN_FLIGHT = 2
"""A heap keeps the holes that freed arrays leave in it, which larger ones cannot use."""
_PATHS = ("trees", "token_file", "tls_cert", "tls_key", "tls_client_ca")


@dataclass(frozen=True)
class Settings:
    trees: Path | None = None
    listen: str = "127.0.0.1:50051"
    """Or "unix:PATH"."""
    metrics: str = "127.0.0.1:9464"
    """Or "off"."""
    device: str = "auto"
    gpu_threshold: int | None = None
    """Calls of fewer bytes run on the CPU. None measures it at start."""
    poll_seconds: float = 2.0
    """How often the store is checked for newly published versions, and the token file read."""
    pinned_tree_bytes: int = 8 * GIB
    """Memory for versions that are no longer current, but that clients are still bound to."""
    limits: Limits = field(default_factory=Limits)
    small_call_bytes: int = MIB
    """Quick calls that need no more never queue behind larger ones."""
    memory_bytes: float = math.inf
    """For the whole server."""
    working_bytes: float = math.inf
    """Each worker's memory for calls, weight tables and its share of the trees."""
    assured_bytes: int = 0
    """What a worker's large calls may have in flight, however much of that the trees take."""
    cache_bytes: int = 256 * MIB
    """Each worker keeps this much in compiled plans, in freed arrays, and in freed heap."""
    weight_table_bytes: int = GIB
    stall_seconds: float = 10.0
    drain_seconds: float = 20.0
    reconnect_seconds: float = 120.0
    """The age at which a connection is renewed, so that its client discovers new replicas."""
    workers: int = 1
    log_format: str = "text"
    insecure: bool = False
    token_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None

    def __post_init__(self) -> None:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InvalidArgumentError("--tls-cert and --tls-key go together")
        if self.tls_client_ca and not self.tls_cert:
            raise InvalidArgumentError("--tls-client-ca needs --tls-cert and --tls-key")
        if self.workers > 1 and self.device not in ("auto", "cpu"):
            raise InvalidArgumentError(
                "--workers is for the CPU; start a server for each GPU, with --device cuda:N"
            )
        if self.workers > 1 and self.listen.startswith(UNIX):
            raise InvalidArgumentError("--workers needs HOST:PORT: they cannot share a Unix socket")

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str)

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        given = json.loads(text)
        paths = {name: Path(given[name]) for name in _PATHS if given[name]}
        return cls(**given | paths | {"limits": Limits(**given["limits"])})


def split_address(flag: str, address: str) -> tuple[str, int]:
    """`host:port`, with an IPv6 host in brackets."""
    host, _, port = address.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise InvalidArgumentError(f"{flag} is {short_repr(address)}; expected HOST:PORT")
    return host, int(port)
