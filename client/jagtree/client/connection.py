"""Where a client's server is, and how to reach it."""

import functools
import ipaddress
import json
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import InitVar, dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypedDict

import grpc

from jagtree.client.tokens import Token, TokenFile
from jagtree.core.coerce import as_int
from jagtree.core.errors import InvalidArgumentError, UnavailableError, short_repr
from jagtree.core.wire.tokens import HEADER, SCHEME

File = str | os.PathLike[str]

SHORTEST_PING_MS, LONGEST_PING_MS = 80, 2560
_PING_SHARE = 0.4  # of the timeout. With half as long again between pings, a retry has the rest

_CHANNEL_OPTIONS = [
    ("grpc.use_local_subchannel_pool", 1),  # or a forked child would take its parent's connection
    ("grpc.max_receive_message_length", -1),  # the server's limit on results is the one that counts
    ("grpc.http2.max_pings_without_data", 0),  # no limit, so that a long call stays watched
    ("grpc.min_reconnect_backoff_ms", 4000),  # which is the time that a handshake may take
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 2000),  # a restarted replica may have moved
    ("SingleThreadedUnaryStream", 1),  # the calling thread reads the pieces itself
    ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
]


class ClientOptions(TypedDict, total=False):
    """The keyword arguments that every client takes."""

    timeout: float
    """Seconds that a call may take, its retries included. By default 30."""
    retries: int | None
    """The most retries after UNAVAILABLE or an overload. None retries until the timeout."""
    connections: int
    """The most to each replica, by default 8. Concurrent calls each use one."""
    token: str | None
    """Sent with each call as a bearer token. It reaches the caller's workers, but no pickle."""
    token_file: File | None
    """A file whose first token is sent. It is read again as it changes, and by unpickled copies."""
    tls: bool
    """Trusts the usual public authorities. Each option below also turns TLS on."""
    tls_ca: File | None
    """A PEM file of the authorities to trust in their place."""
    tls_cert: File | None
    """The PEM certificate that identifies this client, for mutual TLS."""
    tls_key: File | None
    """That certificate's private key."""
    tls_server_name: str | None
    """The name that servers must prove. By default, the host of the first address."""


@dataclass(frozen=True)
class Connection:
    """An address and its ClientOptions, checked."""

    address: str | Sequence[str]
    timeout: float = 30.0
    retries: int | None = None
    connections: int = 8
    token: InitVar[str | None] = None
    token_file: InitVar[File | None] = None
    tls: bool = False
    tls_ca: File | None = None
    tls_cert: File | None = None
    tls_key: File | None = None
    tls_server_name: str | None = None
    bearer: Token | TokenFile | None = field(default=None, init=False, repr=False)

    def __post_init__(self, token: str | None, token_file: File | None) -> None:
        listed = self.address if isinstance(self.address, list | tuple) else [self.address]
        if not listed or not all(isinstance(each, str) and each for each in listed):
            raise InvalidArgumentError(
                f"address is {short_repr(self.address)}; expected 'host:port' or a list of them"
            )
        if self.is_list and not all(_split(each)[1].isdecimal() for each in self.address):
            raise InvalidArgumentError(
                f"address is {short_repr(self.address)}; each in a list must be 'host:port'"
            )
        if not isinstance(self.timeout, int | float) or not 0 < self.timeout < 1e9:
            raise InvalidArgumentError(
                f"timeout is {short_repr(self.timeout)}; expected seconds above 0"
            )
        if self.retries is not None:
            as_int("retries", self.retries)
        as_int("connections", self.connections, 1)
        object.__setattr__(self, "bearer", _bearer(token, token_file))
        if not isinstance(self.tls, bool):
            raise InvalidArgumentError("tls is True or False; files go in tls_ca and the like")
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InvalidArgumentError("tls_cert and tls_key go together")

    def with_timeout(self, timeout: float) -> "Connection":
        twin = replace(self, timeout=timeout)
        object.__setattr__(twin, "bearer", self.bearer)
        return twin

    def metadata(self) -> tuple[tuple[str, str], ...] | None:
        return None if self.bearer is None else ((HEADER, SCHEME + self.bearer.read()),)

    @property
    def is_list(self) -> bool:
        return not isinstance(self.address, str) and len(self.address) > 1

    @functools.cached_property
    def ping_ms(self) -> int:
        """How long a ping may go unanswered. It goes by doublings, so that timeouts share it."""
        ping_ms = LONGEST_PING_MS
        while ping_ms > max(1000 * _PING_SHARE * self.timeout, SHORTEST_PING_MS):
            ping_ms //= 2
        return ping_ms

    def target(self) -> str:
        """gRPC's lists hold numeric addresses of one family, so their names are resolved here."""
        if not self.is_list:
            return self.address if isinstance(self.address, str) else self.address[0]
        found = sorted({pair for address in self.address for pair in _resolve(address)})
        if not found:
            raise UnavailableError(f"cannot resolve any of {short_repr(self.address)}")
        if not any(":" in host for host, _ in found):
            return "ipv4:" + ",".join(f"{host}:{port}" for host, port in found)
        mapped = [(host if ":" in host else f"::ffff:{host}", port) for host, port in found]
        return "ipv6:" + ",".join(f"[{host}]:{port}" for host, port in mapped)

    def open(self, api: ModuleType, target: str, ping_ms: int = LONGEST_PING_MS) -> Any:
        """A channel of `grpc`, or of `grpc.aio`."""
        options = [
            *_CHANNEL_OPTIONS,
            ("grpc.keepalive_time_ms", min(ping_ms // 2, 1000)),
            ("grpc.http2.ping_timeout_ms", ping_ms),
            # TCP_USER_TIMEOUT, since a ping that is stuck behind a large request is not timed.
            ("grpc.keepalive_timeout_ms", ping_ms),
            ("grpc.enable_http_proxy", int(_may_be_proxied(target))),
            # gRPC itself resends a call that no server saw, as when a connection is renewed. That
            # keeps a copy of each request, so it is only for those whose own retries are capped.
            ("grpc.enable_retries", int(self.retries is not None)),
            ("grpc.per_rpc_retry_buffer_size", 2**31 - 1),
        ]
        if (credentials := self.credentials()) is None:
            return api.insecure_channel(target, options)
        name = self.tls_server_name or (_split(self.address[0])[0] if self.is_list else None)
        override = [("grpc.ssl_target_name_override", name)] if name else []
        return api.secure_channel(target, credentials, options + override)

    def credentials(self) -> grpc.ChannelCredentials | None:
        """Read again for each channel, so that rotated certificates are picked up."""
        if not (self.tls or self.tls_ca or self.tls_cert or self.tls_server_name):
            return None
        files = ("tls_ca", "tls_key", "tls_cert")
        return grpc.ssl_channel_credentials(*[_pem(name, getattr(self, name)) for name in files])


def _bearer(token: str | None, file: File | None) -> Token | TokenFile | None:
    if file is None:
        return None if token is None else Token(token)
    if token is not None or not isinstance(file, str | os.PathLike):
        raise InvalidArgumentError("give either token, or the path of a file as token_file")
    bearer = TokenFile(file)
    bearer.read()  # so that a wrong path raises here, not in a worker
    return bearer


def _pem(name: str, file: File | None) -> bytes | None:
    """The error quotes nothing, as what was given may be a key and not its path."""
    if file is None:
        return None
    with suppress(OSError, TypeError, ValueError):
        if b"-----BEGIN" in (text := Path(file).read_bytes()):
            return text
    raise InvalidArgumentError(f"{name} is not the path of a readable PEM file")


def _may_be_proxied(target: str) -> bool:
    """gRPC would send `https_proxy` a list of addresses as one name, and this machine's own too."""
    host, _ = _split(target)
    with suppress(ValueError):
        return not ipaddress.ip_address(host).is_loopback
    return host != "localhost" and "," not in target


def _split(address: str) -> tuple[str, str]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), port


def _resolve(address: str) -> list[tuple[str, str]]:
    """IPv4 if the host has it. A replica that is down may have no name, and is left out."""
    host, port = _split(address)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        return []
    wanted = min(family for family, *_ in found)
    return [(str(ip[0]), port) for family, *_, ip in found if family == wanted]
