"""Makes sure that the address to listen on is safe, and this server's alone."""

import errno
import ipaddress
import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from jagtree.core.errors import InvalidArgumentError
from jagtree.server.settings import UNIX, Settings, split_address

log = logging.getLogger(__name__)

Place = tuple[socket.AddressFamily, tuple[Any, ...]]


@contextmanager
def claimed(settings: Settings) -> Iterator[str]:
    """Gives the address for gRPC to bind. For workers, port 0 has become a number."""
    with ExitStack() as held:
        try:
            if settings.listen.startswith(UNIX):
                _require_unused(Path(settings.listen.removeprefix(UNIX)))
                address = settings.listen
            else:
                address = _claim_port(settings, held)
        except OSError as error:
            reason = "another server holds it" if error.errno == errno.EADDRINUSE else error
            raise InvalidArgumentError(f"cannot listen on {settings.listen}: {reason}") from None
        yield address


def resolve(host: str) -> list[Place]:
    found = socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM)
    return list(dict.fromkeys((family, address) for family, _, _, _, address in found))


def require_protection(settings: Settings, places: list[Place]) -> None:
    if all(ipaddress.ip_address(address[0]).is_loopback for _, address in places):
        return
    if not (settings.token_file or settings.tls_client_ca or settings.insecure):
        raise InvalidArgumentError(
            f"other machines could call {settings.listen} without authentication: give "
            "--token-file or --tls-client-ca, or allow it with --insecure"
        )
    if not settings.tls_cert:
        log.warning("listening beyond loopback without TLS: calls and tokens travel in the clear")


def _claim_port(settings: Settings, held: ExitStack) -> str:
    host, port = split_address("--listen", settings.listen)
    places = resolve(host)
    require_protection(settings, places)
    # gRPC is content with any one of a name's addresses, and workers would join any shared port.
    for probe in _bound(places, port, socket.SO_REUSEADDR):
        probe.close()
    if settings.workers > 1:
        for reservation in _bound(places, port, socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            number, port = held.enter_context(reservation).getsockname()[:2]
            if sys.platform == "linux":
                # Workers listen only once they are warm. Until then this name shows the claim.
                held.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0jagtree {number} {port}")
    return f"{host}:{port}"


def _bound(places: list[Place], port: int, *options: int) -> Iterator[socket.socket]:
    """A socket at each place that this machine has, all on one port."""
    missing = []
    for family, (number, _, *scope) in places:
        try:
            with ExitStack() as unless_bound:
                bound = unless_bound.enter_context(socket.socket(family))
                for option in options:
                    bound.setsockopt(socket.SOL_SOCKET, option, 1)
                bound.bind((number, port, *scope))
                unless_bound.pop_all()
        except OSError as error:
            missing.append(error)
            absent = error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
            if not absent or len(missing) == len(places):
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
