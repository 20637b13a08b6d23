"""Checks that the address to listen on is safe, and that no other server has it."""

import errno
import ipaddress
import logging
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jagtree.core.errors import InvalidArgumentError
from jagtree.server.settings import UNIX, Settings, split_address

log = logging.getLogger(__name__)

Addresses = Sequence[tuple[socket.AddressFamily, tuple[object, ...]]]
"""Pairs of a family and a socket address, as `getaddrinfo` returns them."""


@contextmanager
def claim_address(settings: Settings) -> Iterator[str]:
    """Yields the address for gRPC to bind. With several workers, port 0 is resolved here."""
    with ExitStack() as reservations:
        try:
            if settings.listen.startswith(UNIX):
                _require_unused(Path(settings.listen.removeprefix(UNIX)))
                address = settings.listen
            else:
                address = _claim_port(settings, reservations)
        except OSError as error:
            reason = "another server holds it" if error.errno == errno.EADDRINUSE else error
            raise InvalidArgumentError(f"cannot listen on {settings.listen}: {reason}") from None
        yield address


def _require_authentication(settings: Settings, addresses: Addresses) -> None:
    if all(ipaddress.ip_address(str(address[0])).is_loopback for _, address in addresses):
        return
    if not (settings.token_file or settings.tls_client_ca or settings.insecure):
        raise InvalidArgumentError(
            f"other machines could call {settings.listen} without authentication: give "
            "--token-file or --tls-client-ca, or allow it with --insecure"
        )
    if not settings.tls_cert:
        log.warning("listening beyond loopback without TLS: calls and tokens travel in the clear")


def _claim_port(settings: Settings, reservations: ExitStack) -> str:
    host, port = split_address("--listen", settings.listen)
    found = socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys((family, address) for family, *_, address in found))
    _require_authentication(settings, addresses)
    # Probe every address: gRPC succeeds if it binds any one of them, and with SO_REUSEPORT it
    # would silently share another server's port.
    for probe in _bind_each(addresses, port, socket.SO_REUSEADDR):
        probe.close()
    if settings.workers > 1:
        for reservation in _bind_each(addresses, port, socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            ip, port = reservations.enter_context(reservation).getsockname()[:2]
            if sys.platform == "linux":
                # Workers listen only once warm. Until then an abstract socket locks the port.
                lock = reservations.enter_context(socket.socket(socket.AF_UNIX))
                lock.bind(f"\0jagtree {ip} {port}")
    return f"{host}:{port}"


def _bind_each(addresses: Addresses, port: int, *options: int) -> Iterator[socket.socket]:
    """Yields a socket bound to each address that this machine has, all on one port."""
    missing = []
    for family, (ip, _, *scope) in addresses:
        try:
            with ExitStack() as on_failure:
                bound = on_failure.enter_context(socket.socket(family))
                for option in options:
                    bound.setsockopt(socket.SOL_SOCKET, option, 1)
                bound.bind((ip, port, *scope))
                on_failure.pop_all()
        except OSError as error:
            missing.append(error)
            absent = error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
            if not absent or len(missing) == len(addresses):
                raise
        else:
            port = bound.getsockname()[1]
            yield bound


def _require_unused(path: Path) -> None:
    """gRPC replaces a socket file, even one that a server is listening on."""
    if not path.parent.is_dir():
        raise OSError(f"there is no folder {path.parent}")
    if not path.exists():
        return
    if not path.is_socket():
        raise OSError("something other than a socket is there")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            return
    raise OSError(errno.EADDRINUSE, "in use")
