"""The HTTP endpoint that Prometheus scrapes."""

from typing import Any

from prometheus_client import (
    CollectorRegistry,
    ProcessCollector,
    disable_created_metrics,
    start_http_server,
)

from jagtree.core.errors import InvalidArgumentError
from jagtree.server.settings import split_address

disable_created_metrics()  # type: ignore[no-untyped-call]


def new_registry() -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


def expose(address: str, collector: Any) -> str:
    """Serves /metrics until the process ends, and gives the address with the chosen port."""
    if address == "off":
        return address
    host, port = split_address("--metrics", address)
    registry = CollectorRegistry()
    registry.register(collector)
    try:
        server, _ = start_http_server(port, host.strip("[]"), registry)
    except OSError as error:
        raise InvalidArgumentError(f"cannot serve metrics on {address}: {error.strerror}") from None
    return f"{host}:{server.server_port}"
