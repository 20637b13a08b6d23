"""`jagtree serve`."""

import re
from dataclasses import fields
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from jagtree.core.cgroups import usable_memory
from jagtree.core.limits import GIB, MIB, Limits
from jagtree.server.process.launch import launch
from jagtree.server.settings import Settings
from jagtree.server.sizing import sized

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 1024, "mib": MIB, "gib": GIB}
_DEFAULT, _LIMITS = Settings(), Limits()


class LogFormat(str, Enum):
    TEXT = "text"
    JSON = "json"


def parse_size(text: str | int) -> int:
    match = re.fullmatch(r"(\d+)\s*([a-z]*)", str(text).strip().lower())
    if match is None or match[2] not in _UNITS:
        raise typer.BadParameter(f"{text!r} is no size; write one like 4096, 256MiB or 1GiB")
    return int(match[1]) * _UNITS[match[2]]


def _size(text: str, panel: str = "Limits") -> object:
    return typer.Option(help=text, parser=parse_size, metavar="SIZE", rich_help_panel=panel)


def _count(text: str) -> object:
    return typer.Option(help=text, min=1, rich_help_panel="Limits")


def _seconds(text: str, least: float = 0.01) -> object:
    return typer.Option(help=text, min=least, max=86_400, metavar="SECONDS")


def _file(text: str) -> object:
    return typer.Option(help=text, metavar="PATH", rich_help_panel="Access")


def serve(
    trees: Annotated[
        Path | None, typer.Option(help="The tree store. Without one, only ragged ops are served.")
    ] = None,
    listen: Annotated[
        str, typer.Option(help="HOST:PORT or unix:PATH for gRPC. Port 0 takes a free one.")
    ] = _DEFAULT.listen,
    metrics: Annotated[
        str, typer.Option(help="HOST:PORT for Prometheus, or off.")
    ] = _DEFAULT.metrics,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = _DEFAULT.device,
    workers: Annotated[
        int, typer.Option(help="Processes that share the port, on the CPU.", min=1)
    ] = _DEFAULT.workers,
    gpu_threshold: Annotated[
        int | None,
        _size("Smaller calls run on the CPU. By default it is measured at start.", "Options"),
    ] = None,
    poll_seconds: Annotated[
        float, _seconds("How often to look for new versions and tokens.")
    ] = _DEFAULT.poll_seconds,
    drain_seconds: Annotated[
        float, _seconds("How long running calls may take after SIGTERM.", 0)
    ] = _DEFAULT.drain_seconds,
    stall_seconds: Annotated[
        float, _seconds("A call whose caller neither sends nor reads for so long is cancelled.")
    ] = _DEFAULT.stall_seconds,
    reconnect_seconds: Annotated[
        float, _seconds("How often clients reconnect, and so find new replicas.", 0.1)
    ] = _DEFAULT.reconnect_seconds,
    log_format: Annotated[LogFormat, typer.Option(help="Of standard error.")] = LogFormat.TEXT,
    token_file: Annotated[Path | None, _file("Accepted bearer tokens, one a line.")] = None,
    tls_cert: Annotated[Path | None, _file("The server's certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, _file("Its private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _file("Callers must show a certificate that this authority signed.")
    ] = None,
    insecure: Annotated[
        bool,
        typer.Option(
            "--insecure",
            help="Listen beyond loopback without authentication.",
            rich_help_panel="Access",
        ),
    ] = False,
    memory_bytes: Annotated[
        int | None,
        _size("For the whole server: by default the cgroup's. Unset limits are derived from it."),
    ] = None,
    pinned_tree_bytes: Annotated[
        int | None, _size("Older versions that clients are bound to.")
    ] = None,
    max_request_bytes: Annotated[int | None, _size("A request's arrays.")] = None,
    max_result_bytes: Annotated[
        int | None, _size("One call's results, intermediate ones too.")
    ] = None,
    max_ragged_levels: Annotated[int, _count("Levels of offsets.")] = _LIMITS.ragged_levels,
    max_pipeline_nodes: Annotated[int, _count("Nodes in a pipeline.")] = _LIMITS.pipeline_nodes,
    max_calls_in_flight: Annotated[
        int | None, _count("Calls running or queued, in each worker.")
    ] = None,
    max_bytes_in_flight: Annotated[
        int | None, _size("Requests, results and scratch of all calls together.")
    ] = None,
    small_call_bytes: Annotated[
        int, _size("Quick calls up to this size never wait, and have room reserved.")
    ] = _DEFAULT.small_call_bytes,
) -> None:
    """Serve trees and ragged ops over gRPC."""
    flags = locals().copy()  # each is named after its setting
    flags["log_format"] = log_format.value
    limits = {each.name: flags.pop(f"max_{each.name}") for each in fields(Limits)}
    limits["pinned_tree_bytes"] = flags.pop("pinned_tree_bytes")
    given = {name: value for name, value in limits.items() if value is not None}
    memory = flags.pop("memory_bytes") or usable_memory()
    launch(sized(Settings(**flags), memory, given))
