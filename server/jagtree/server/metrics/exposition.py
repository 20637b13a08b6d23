"""The HTTP endpoint that Prometheus scrapes."""

from functools import partial

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.registry import Collector

from jagtree.core.errors import InvalidArgumentError
from jagtree.server.settings import split_address

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


class ProcessMetrics:
    """A registry, with the metrics that a supervisor and a serving process both export."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.counter = partial(Counter, namespace="jagtree", registry=self.registry)
        self.gauge = partial(Gauge, namespace="jagtree", registry=self.registry)
        self.ready = self.gauge("ready", "1 while calls are being served")
        self.restarts = self.counter("worker_restarts", "Workers that were replaced")


def expose(address: str, collector: Collector) -> str:
    """Serves /metrics until the process ends, and returns the address with the chosen port."""
    if address == "off":
        return address
    host, port = split_address("--metrics", address)
    registry = CollectorRegistry()
    registry.register(collector)
    try:
        server, _ = prometheus_client.start_http_server(port, host.strip("[]"), registry)
    except OSError as error:
        raise InvalidArgumentError(f"cannot serve metrics on {address}: {error.strerror}") from None
    return f"{host}:{server.server_port}"
