"""`jagtree serve`."""

import logging
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from jagtree.core.limits import Limits
from jagtree.server.settings import Settings

_UNITS = {
    "": 1,
    "b": 1,
    "kib": 2**10,
    "mib": 2**20,
    "gib": 2**30,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
}
_DEFAULT, _LIMITS = Settings(), Limits()


def parse_size(text: str | int) -> int:
    match = re.fullmatch(r"(\d+)\s*([a-z]*)", str(text).strip().lower())
    if match is None or match[2] not in _UNITS:
        raise typer.BadParameter(f"{text!r} is no size; write one like 4096, 256MiB or 1GiB")
    return int(match[1]) * _UNITS[match[2]]


def _size(text: str, panel: str = "Limits") -> Any:
    return typer.Option(help=text, parser=parse_size, metavar="SIZE", rich_help_panel=panel)


def _count(text: str) -> Any:
    return typer.Option(help=text, min=1, rich_help_panel="Limits")


def serve(
    trees: Annotated[
        Path | None, typer.Option(help="The tree store. Without one, only ragged ops are served.")
    ] = None,
    listen: Annotated[
        str, typer.Option(help="HOST:PORT for gRPC. Port 0 takes a free one.")
    ] = _DEFAULT.listen,
    metrics: Annotated[
        str, typer.Option(help="HOST:PORT for Prometheus, or off.")
    ] = _DEFAULT.metrics,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = _DEFAULT.device,
    gpu_threshold: Annotated[
        int | None,
        _size("Smaller calls run on the CPU. By default it is measured at start.", "Options"),
    ] = None,
    poll_seconds: Annotated[
        float, typer.Option(help="How often to look for new versions.", min=0.01)
    ] = _DEFAULT.poll_seconds,
    pinned_tree_bytes: Annotated[
        int, _size("Older versions that clients are bound to.")
    ] = _DEFAULT.pinned_tree_bytes,
    max_request_bytes: Annotated[int, _size("A request's arrays.")] = _LIMITS.request_bytes,
    max_result_bytes: Annotated[int, _size("All that one call allocates.")] = _LIMITS.result_bytes,
    max_ragged_levels: Annotated[int, _count("Levels of offsets.")] = _LIMITS.ragged_levels,
    max_pipeline_nodes: Annotated[int, _count("Nodes in a pipeline.")] = _LIMITS.pipeline_nodes,
    max_calls_in_flight: Annotated[
        int, _count("Calls running or queued.")
    ] = _LIMITS.calls_in_flight,
    max_bytes_in_flight: Annotated[
        int, _size("Requests and results of those calls.")
    ] = _LIMITS.bytes_in_flight,
) -> None:
    """Serve trees and ragged ops over gRPC."""
    from jagtree.server import server  # slow to import, and only this command needs it

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    limits = Limits(
        max_request_bytes,
        max_result_bytes,
        max_ragged_levels,
        max_pipeline_nodes,
        max_calls_in_flight,
        max_bytes_in_flight,
    )
    server.serve(
        Settings(
            trees, listen, metrics, device, gpu_threshold, poll_seconds, pinned_tree_bytes, limits
        )
    )
