"""Where a client's server is, and how to reach it."""

import json
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jagtree.core.coerce import as_int
from jagtree.core.errors import InvalidArgumentError, UnavailableError, brief
from jagtree.core.wire.rpcs import KEEPALIVE_MILLISECONDS

_CHANNEL_OPTIONS = [
    ("grpc.use_local_subchannel_pool", 1),  # or a forked child would take its parent's connection
    ("grpc.max_receive_message_length", -1),  # the server's limit on results is the one that counts
    ("grpc.keepalive_time_ms", KEEPALIVE_MILLISECONDS),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_retries", 0),  # they would keep a copy of each request; `Attempts` retries
    ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
]


@dataclass(frozen=True)
class Connection:
    """The options that every client takes."""

    address: str | Sequence[str]
    """`host:port`, any gRPC target, or a list of replicas."""
    timeout: float = 30.0
    """Seconds that a call may take, its retries included."""
    retries: int | None = None
    """The most retries after UNAVAILABLE or an overload. None retries until the timeout."""

    def __post_init__(self) -> None:
        listed = self.address if isinstance(self.address, list | tuple) else [self.address]
        if not listed or not all(isinstance(each, str) and each for each in listed):
            raise InvalidArgumentError(
                f"address is {brief(self.address)}; expected 'host:port' or a list of them"
            )
        if not isinstance(self.timeout, int | float) or not 0 < self.timeout < 1e9:
            raise InvalidArgumentError(
                f"timeout is {brief(self.timeout)}; expected seconds above 0"
            )
        if self.retries is not None:
            as_int("retries", self.retries)

    def target(self) -> str:
        if isinstance(self.address, str):
            return self.address
        if len(self.address) == 1:
            return self.address[0]
        return "ipv6:" + ",".join(map(_as_ipv6, self.address))

    def channel_options(self) -> list[tuple[str, Any]]:
        return _CHANNEL_OPTIONS


def _as_ipv6(address: str) -> str:
    """gRPC's lists hold numeric addresses of one family, and IPv6 can write both."""
    host, _, port = address.rpartition(":")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise UnavailableError(f"cannot resolve {brief(address)}: {error.strerror}") from None
    family, *_, (number, *_) = min(found, key=lambda entry: entry[0])
    return f"[{'::ffff:' if family == socket.AF_INET else ''}{number}]:{port}"
