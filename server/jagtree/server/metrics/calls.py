"""Prometheus metrics. Every label value comes from the server or its store, never from a caller."""

from prometheus_client import Histogram

from jagtree.core.wire.rpcs import STATUSES
from jagtree.server.metrics.exposition import ProcessMetrics

_PHASES = ("decode", "compute", "encode", "total")
_SECONDS = (25e-6, 1e-4, 25e-5, 5e-4, 1e-3, 25e-4, 5e-3, 0.01, 0.025, 0.1, 0.25, 1, 5, 30)


class Metrics(ProcessMetrics):
    """The metrics of a process that serves calls."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = self.counter("calls", "Finished calls", ["method", "status"])
        self.seconds = Histogram(
            "jagtree_call_seconds",
            "Time in each phase of a successful call, and in all of them",
            ["method", "phase"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self.rows = self.counter("rows", "Input rows of successful calls", ["method"])
        self.payload_bytes = self.counter(
            "payload_bytes", "Payload of successful calls", ["method", "direction"]
        )
        self.calls_in_flight = self.gauge("calls_in_flight", "Calls running or queued", ["method"])
        self.bytes_in_flight = self.gauge("bytes_in_flight", "Their requests and results")
        self.calls_queued = self.gauge("calls_queued", "Large calls that wait to run")
        self.limits = self.gauge("limit", "What the flag of each name allows", ["limit"])
        self.tree_version = self.gauge(
            "tree_version", "1 for each tree's current version", ["tree", "version"]
        )
        self.tree_bytes = self.gauge("tree_loaded_bytes", "The size of all loaded versions")
        self.store_lag = self.gauge("store_lag_seconds", "How long a look at the store has taken")
        self.load_failures = self.counter("tree_load_failures", "Loads that failed", ["tree"])


class MethodMetrics:
    """One method's series. Labels are bound once, which saves lookups and exports each from 0."""

    def __init__(self, metrics: Metrics, method: str) -> None:
        self._calls, self._method = metrics.calls, method
        self._ok = metrics.calls.labels(method, "OK")
        for status in STATUSES:  # or `increase` would miss a first burst of failures
            metrics.calls.labels(method, status)
        self._phases = [metrics.seconds.labels(method, phase) for phase in _PHASES]
        self._rows = metrics.rows.labels(method)
        self._bytes_in = metrics.payload_bytes.labels(method, "in")
        self._bytes_out = metrics.payload_bytes.labels(method, "out")

    def succeeded(self, figures: tuple[float, ...]) -> None:
        """Takes the seconds to decode, compute and encode, the rows, and the bytes in and out."""
        *seconds, rows, bytes_in, bytes_out = figures
        for histogram, duration in zip(self._phases, (*seconds, sum(seconds))):
            histogram.observe(duration)
        self._rows.inc(rows)
        self._bytes_in.inc(bytes_in)
        self._bytes_out.inc(bytes_out)
        self._ok.inc()

    def failed(self, status: str) -> None:
        self._calls.labels(self._method, status).inc()
