"""Scrapes every worker, and aggregates their metrics into those of one server."""

import http.client
import logging
import operator
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

log = logging.getLogger(__name__)

_SCRAPE_SECONDS = 3
# All other metrics are summed.
_AGGREGATES: dict[str, Callable[[float, float], float]] = {
    "jagtree_ready": max,
    "jagtree_store_lag_seconds": max,
    "jagtree_tree_loaded_bytes": max,  # workers share one copy
    "jagtree_tree_version": max,
    "process_start_time_seconds": min,
}


class SummedMetrics:
    """`workers` gives the address of each ready worker's own metrics, by process id."""

    def __init__(self, workers: Callable[[], dict[int, str]], own: CollectorRegistry) -> None:
        self._workers, self._own = workers, own
        self._latest: dict[int, list[Metric]] = {}
        self._retired: list[Metric] = []
        self._lock = threading.Lock()

    def collect(self) -> Iterable[Metric]:
        with self._lock:
            workers = self._workers()
            # Keep a dead worker's counts, or Prometheus would read the drop as a counter reset.
            for pid in self._latest.keys() - workers.keys():
                self._retired = _combine([*self._retired, *_cumulative(self._latest.pop(pid))])
            with ThreadPoolExecutor(len(workers) or 1) as scrapers:
                for pid, page in zip(workers, scrapers.map(_scrape, workers.values())):
                    self._latest[pid] = page or _cumulative(self._latest.get(pid, []))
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


def _cumulative(families: list[Metric]) -> list[Metric]:
    return [family for family in families if family.type in ("counter", "histogram")]


def _combine(families: Iterable[Metric]) -> list[Metric]:
    combined: dict[str, Metric] = {}
    for family in families:
        empty = Metric(family.name, family.documentation, family.type)
        total = combined.setdefault(family.name, empty)
        join = _AGGREGATES.get(family.name, operator.add)
        series = {(s.name, frozenset(s.labels.items())): s for s in total.samples}
        for sample in family.samples:
            earlier = series.get(key := (sample.name, frozenset(sample.labels.items())))
            value = sample.value if earlier is None else join(earlier.value, sample.value)
            series[key] = sample._replace(value=value)
        total.samples = list(series.values())
    return list(combined.values())
