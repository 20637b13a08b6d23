"""Prometheus metrics. Every label value comes from the server or its store, never from a caller."""

import threading
from collections import Counter
from collections.abc import Iterator

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from jagtree.server.metrics.exposition import new_registry
from jagtree.server.metrics.summed import ready_gauge, restart_counter
from jagtree.server.transport.admission import Admission

PHASES = ("decode", "compute", "encode")
_SECONDS = (25e-6, 1e-4, 25e-5, 5e-4, 1e-3, 25e-4, 5e-3, 0.01, 0.025, 0.1, 0.25, 1, 5, 30)
_BOUNDS = [floatToGoString(bound) for bound in (*_SECONDS, np.inf)]  # type: ignore[no-untyped-call]
_FIGURES = len(PHASES) + 3  # and rows, bytes in, bytes out
_BACKLOG = 2048 * _FIGURES


class MethodMetrics:
    """One method's counts. A call only notes its figures; they are added up in bulk."""

    def __init__(self) -> None:
        self._noted: list[float] = []
        self._lock = threading.Lock()
        self._statuses = Counter(OK=0)
        self._buckets = np.zeros((len(PHASES) + 1, len(_BOUNDS)), np.int64)
        self._sums = np.zeros(_FIGURES)

    def succeeded(self, figures: tuple[float, ...]) -> None:
        """Takes the seconds in each phase, the rows, the bytes in and the bytes out."""
        self._noted.extend(figures)  # one step under the GIL, so it needs no lock
        if len(self._noted) >= _BACKLOG:
            self.totals()

    def failed(self, status: str) -> None:
        with self._lock:
            self._statuses[status] += 1

    def totals(self) -> tuple[dict[str, int], list[list[int]], list[float]]:
        """Calls by status, cumulative buckets by phase and for all phases, and sums by figure."""
        with self._lock:
            noted = self._noted[:]
            del self._noted[: len(noted)]
            calls = np.array(noted, float).reshape(-1, _FIGURES)
            phases = calls.T[: len(PHASES)]
            for buckets, seconds in zip(self._buckets, (*phases, phases.sum(0))):
                buckets += np.bincount(np.searchsorted(_SECONDS, seconds), minlength=len(_BOUNDS))
            self._statuses["OK"] += len(calls)
            self._sums += calls.sum(0)
            return dict(self._statuses), self._buckets.cumsum(1).tolist(), self._sums.tolist()


class Metrics:
    def __init__(self, methods: list[str], admission: Admission) -> None:
        self.methods = {method: MethodMetrics() for method in methods}
        self._admission = admission
        self.registry = new_registry()
        self.ready = ready_gauge(self.registry)
        restart_counter(self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._finished()
        load = self._admission.load()
        in_flight = GaugeMetricFamily(
            "jagtree_calls_in_flight", "Calls running or queued", labels=["method"]
        )
        for method in self.methods:
            in_flight.add_metric([method], load.calls[method])
        yield in_flight
        yield GaugeMetricFamily("jagtree_bytes_in_flight", "Their requests and results", load.size)
        yield GaugeMetricFamily("jagtree_calls_queued", "Large calls awaiting a turn", load.queued)

    def _finished(self) -> list[Metric]:
        calls = CounterMetricFamily("jagtree_calls", "Finished calls", labels=["method", "status"])
        seconds = HistogramMetricFamily(
            "jagtree_call_seconds",
            "Time in each phase of a successful call, and in all of them",
            labels=["method", "phase"],
        )
        rows = CounterMetricFamily(
            "jagtree_rows", "Input rows of successful calls", labels=["method"]
        )
        payload = CounterMetricFamily(
            "jagtree_payload_bytes", "Payload of successful calls", labels=["method", "direction"]
        )
        for method, counts in self.methods.items():
            statuses, buckets, (*spent, row_count, bytes_in, bytes_out) = counts.totals()
            for status, count in statuses.items():
                calls.add_metric([method, status], count)
            for phase, counted, total in zip((*PHASES, "total"), buckets, (*spent, sum(spent))):
                seconds.add_metric([method, phase], list(zip(_BOUNDS, counted)), total)
            rows.add_metric([method], row_count)
            payload.add_metric([method, "in"], bytes_in)
            payload.add_metric([method, "out"], bytes_out)
        return [calls, seconds, rows, payload]
