"""Prometheus metrics. Every label value comes from the server or its store, never from a caller."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    start_http_server,
)

from jagtree.core.errors import InvalidArgumentError
from jagtree.server.settings import split_address

PHASES = ("decode", "compute", "encode")
_SECONDS = (25e-6, 1e-4, 25e-5, 5e-4, 1e-3, 25e-4, 5e-3, 0.01, 0.025, 0.1, 0.25, 1, 5, 30)

disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.calls = Counter(
            "jagtree_calls", "Finished calls", ["method", "status"], registry=registry
        )
        self.seconds = Histogram(
            "jagtree_call_seconds",
            "Time in each phase of a successful call, and in all of them",
            ["method", "phase"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.rows = Counter(
            "jagtree_rows", "Input rows of successful calls", ["method"], registry=registry
        )
        self.bytes = Counter(
            "jagtree_payload_bytes",
            "Payload of successful calls",
            ["method", "direction"],
            registry=registry,
        )
        self.in_flight = Gauge(
            "jagtree_calls_in_flight", "Calls being handled", ["method"], registry=registry
        )

    @contextmanager
    def served(self, address: str) -> Iterator[str]:
        """Serves /metrics, and gives the address with the port that was chosen."""
        if address == "off":
            yield address
            return
        host, port = split_address("--metrics", address)
        try:
            server, _ = start_http_server(port, host.strip("[]"), self.registry)
        except OSError as error:
            raise InvalidArgumentError(
                f"cannot serve metrics on {address}: {error.strerror}"
            ) from None
        try:
            yield f"{host}:{server.server_port}"
        finally:
            server.shutdown()
            server.server_close()


class MethodMetrics:
    """One method's series, looked up once."""

    def __init__(self, metrics: Metrics, method: str) -> None:
        self._calls, self._method = metrics.calls, method
        self._ok = metrics.calls.labels(method, "OK")
        self._seconds = [metrics.seconds.labels(method, phase) for phase in (*PHASES, "total")]
        self._rows = metrics.rows.labels(method)
        self._bytes_in = metrics.bytes.labels(method, "in")
        self._bytes_out = metrics.bytes.labels(method, "out")
        self.in_flight = metrics.in_flight.labels(method)

    def succeeded(
        self, phases: tuple[float, ...], rows: int, bytes_in: int, bytes_out: int
    ) -> None:
        self._ok.inc()
        for histogram, seconds in zip(self._seconds, (*phases, sum(phases))):
            histogram.observe(seconds)
        self._rows.inc(rows)
        self._bytes_in.inc(bytes_in)
        self._bytes_out.inc(bytes_out)

    def failed(self, status: str) -> None:
        self._calls.labels(self._method, status).inc()
