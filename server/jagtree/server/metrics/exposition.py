"""The HTTP endpoint that Prometheus scrapes."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    start_http_server,
)
from prometheus_client.registry import Collector

from jagtree.core.errors import InvalidArgumentError
from jagtree.server.settings import split_address

disable_created_metrics()  # type: ignore[no-untyped-call]


class ProcessMetrics:
    """A registry, with the metrics that a supervisor and a serving process both export."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.ready = Gauge("jagtree_ready", "1 while calls are being served", registry=registry)
        self.restarts = Counter(
            "jagtree_worker_restarts", "Workers that were replaced", registry=registry
        )


def expose(address: str, collector: Collector) -> str:
    """Serves /metrics until the process ends, and returns the address with the chosen port."""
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
