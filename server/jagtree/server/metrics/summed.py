"""The metrics of all workers, as those of one server."""

import http.client
import logging
import operator
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

log = logging.getLogger(__name__)

_SCRAPE_SECONDS = 3
# Other gauges say the same in every worker, such as a tree's version, and take the maximum.
_GAUGES: dict[str, Callable[[float, float], float]] = {
    "jagtree_bytes_in_flight": operator.add,
    "jagtree_calls_in_flight": operator.add,
    "jagtree_calls_queued": operator.add,
    "process_max_fds": operator.add,
    "process_open_fds": operator.add,
    "process_resident_memory_bytes": operator.add,
    "process_start_time_seconds": min,
    "process_virtual_memory_bytes": operator.add,
}


def restart_counter(registry: CollectorRegistry) -> Counter:
    return Counter("jagtree_worker_restarts", "Workers that were replaced", registry=registry)


def ready_gauge(registry: CollectorRegistry) -> Gauge:
    return Gauge("jagtree_ready", "1 while calls are being served", registry=registry)


class SummedMetrics:
    """`workers` gives the address of each ready worker's own metrics, by process id."""

    def __init__(self, workers: Callable[[], dict[int, str]], own: CollectorRegistry) -> None:
        self._workers, self._own = workers, own
        self.restarts = restart_counter(own)
        ready_gauge(own)  # 0, for when no worker answers
        self._latest: dict[int, list[Metric]] = {}
        self._retired: list[Metric] = []
        self._lock = threading.Lock()

    def collect(self) -> Iterable[Metric]:
        with self._lock:
            workers = self._workers()
            # Counts outlive their worker, or Prometheus would take the drop for a restart of all.
            for pid in self._latest.keys() - workers.keys():
                self._retired = _combine([*self._retired, *_counts(self._latest.pop(pid))])
            with ThreadPoolExecutor(len(workers) or 1) as scrapers:
                for pid, page in zip(workers, scrapers.map(_scrape, workers.values())):
                    self._latest[pid] = page or _counts(self._latest.get(pid, []))
            pages = [_parse(generate_latest(self._own)), *self._latest.values(), self._retired]
            return _combine(family for page in pages for family in page)


def _scrape(address: str) -> list[Metric]:
    try:
        with closing(http.client.HTTPConnection(address, timeout=_SCRAPE_SECONDS)) as connection:
            connection.request("GET", "/metrics")
            return _parse(connection.getresponse().read())
    except (OSError, http.client.HTTPException) as error:
        log.warning("a worker gave no metrics: %s", error)
        return []


def _parse(page: bytes) -> list[Metric]:
    return list(text_string_to_metric_families(page.decode()))


def _counts(families: list[Metric]) -> list[Metric]:
    return [family for family in families if family.type in ("counter", "histogram")]


def _combine(families: Iterable[Metric]) -> list[Metric]:
    combined: dict[str, Metric] = {}
    for family in families:
        total = combined.setdefault(
            family.name, Metric(family.name, family.documentation, family.type)
        )
        join = _GAUGES.get(family.name, max) if family.type == "gauge" else operator.add
        series = {(s.name, frozenset(s.labels.items())): s for s in total.samples}
        for sample in family.samples:
            earlier = series.get(key := (sample.name, frozenset(sample.labels.items())))
            value = sample.value if earlier is None else join(earlier.value, sample.value)
            series[key] = sample._replace(value=value)
        total.samples = list(series.values())
    return list(combined.values())
