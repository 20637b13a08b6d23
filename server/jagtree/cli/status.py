"""`jagtree status`."""

import ipaddress
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import grpc
import typer
from grpc_health.v1 import health_pb2, health_pb2_grpc

from jagtree.client.connection import Connection
from jagtree.core.errors import UnauthenticatedError, UnavailableError
from jagtree.core.limits import BUSY_SECONDS, format_bytes
from jagtree.core.wire.tokens import first_token


def _tls(text: str, metavar: str = "PATH") -> object:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="TLS")


def status(
    address: Annotated[
        str, typer.Argument(envvar="JAGTREE_LISTEN", help="HOST:PORT or unix:PATH.")
    ] = "127.0.0.1:50051",
    quiet: Annotated[
        bool, typer.Option("--quiet", help="Only check health, which needs no token.")
    ] = False,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for an answer.")] = 5.0,
    token_file: Annotated[
        Path | None, typer.Option(help="Its first token is sent.", metavar="PATH")
    ] = None,
    tls: Annotated[
        bool, typer.Option("--tls", help="Implied by the options below.", rich_help_panel="TLS")
    ] = False,
    tls_ca: Annotated[Path | None, _tls("Authorities to trust, in place of the usual.")] = None,
    tls_cert: Annotated[Path | None, _tls("A certificate to show, for mutual TLS.")] = None,
    tls_key: Annotated[Path | None, _tls("Its private key.")] = None,
    tls_server_name: Annotated[str | None, _tls("The name that the server proves.", "NAME")] = None,
) -> None:
    """Show a running server's health, device, trees and limits. Exits with 0 if it is serving."""
    options: dict[str, Any] = {
        "timeout": timeout,
        "tls": tls,
        "tls_ca": tls_ca,
        "tls_cert": tls_cert,
        "tls_key": tls_key,
        "tls_server_name": tls_server_name,
    }
    address = reachable(address)
    health = _health(Connection(address, **options))
    if not quiet:
        typer.echo(f"{address} is {health}")
    if health != "SERVING":
        raise typer.Exit(1)
    if quiet:
        return
    try:
        _describe(address, options | {"token": first_token(token_file) if token_file else None})
    except UnauthenticatedError:
        raise UnauthenticatedError(
            "the rest needs a token that the server accepts; "
            "name its file with --token-file or JAGTREE_TOKEN_FILE"
        ) from None


def reachable(address: str) -> str:
    """Replaces a wildcard address, such as 0.0.0.0, with loopback."""
    host, _, port = address.rpartition(":")
    try:
        number = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return address
    return f"127.0.0.1:{port}" if number.is_unspecified else address


def _health(connection: Connection) -> str:
    with connection.open(grpc, connection.target()) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        try:
            reply = check(health_pb2.HealthCheckRequest(), timeout=connection.timeout)
        except grpc.RpcError as error:
            raise UnavailableError(f"{connection.address}: {error.details()}") from None
    return str(health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status))


def _state(is_current: bool, is_pruned: bool) -> str:
    if is_current:
        return "current"
    return "pruned" if is_pruned else "stored"


def _use(idle_seconds: float | None) -> str:
    if idle_seconds is None:
        return "never called"
    idle = timedelta(seconds=round(idle_seconds))
    return f"{'in use' if idle_seconds < BUSY_SECONDS else 'idle'}, last called {idle} ago"


def _describe(address: str, options: dict[str, Any]) -> None:
    # Imported late: they are slow to load, and a health probe does not need them.
    from jagtree.cli.tree.output import plain, say, table
    from jagtree.client import RaggedClient

    with RaggedClient(address, **options) as client:
        info = client.server_info()
    trees = [
        (plain(name, 100), plain(tree.version), len(tree.layer_sizes), tree.items)
        for name, tree in info.trees.items()
    ]
    current = {(name, tree.version) for name, tree in info.trees.items()}
    loaded = [
        (
            plain(each.name, 100),
            plain(each.version),
            _state((each.name, each.version) in current, each.pruned),
            format_bytes(each.bytes),
            _use(each.idle_seconds),
        )
        for each in info.loaded
    ]
    limits = [
        (name.replace("_", " "), format_bytes(value) if "bytes" in name else f"{value:,}")
        for name, value in asdict(info.limits).items()
    ]
    say(f"release {plain(info.release)}, on {plain(info.device)}", "")
    say(table(("tree", "version", "layers", "items"), trees) if trees else "no trees", "")
    if loaded:
        say(table(("loaded", "version", "state", "size", "use"), loaded), "")
    say(table(("limit", "value"), limits))
