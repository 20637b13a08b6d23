"""Keeps several workers serving one port. SO_REUSEPORT spreads connections over them."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from jagtree.core.errors import UnavailableError
from jagtree.server.catalog.shared_trees import CopyBroker
from jagtree.server.metrics.exposition import ProcessMetrics, expose
from jagtree.server.metrics.summed import SummedMetrics
from jagtree.server.process import ready_line
from jagtree.server.process.stopping import Stop
from jagtree.server.settings import Settings

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_MIN_BACKOFF, _MAX_BACKOFF = 0.5, 30.0
_STEADY_SECONDS = 60  # a worker that lived this long resets the backoff
_EXIT_SECONDS = 5


class _Worker:
    def __init__(self, settings: Settings, broker: CopyBroker) -> None:
        command = [sys.executable, "-m", "jagtree.server.process.worker", settings.to_json()]
        with broker.connect() as socket:
            self.process = subprocess.Popen(
                [*command, str(socket.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                pass_fds=[socket.fileno()],
            )
        self.started = time.monotonic()
        self.metrics_address: str | None = None
        """Known once the worker is ready."""
        threading.Thread(target=self._read_ready_line, daemon=True).start()

    def reap(self, deadline: float) -> None:
        """Waits for the process to exit, and kills it at the deadline."""
        try:
            self.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            log.error("killing a worker that did not stop", extra={"worker": self.process.pid})
            self.process.kill()
            self.process.wait()
        assert self.process.stdin is not None
        self.process.stdin.close()

    def _read_ready_line(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                self.metrics_address = ready_line.parse(line).get("metrics", self.metrics_address)


class WorkerSlot:
    """Keeps one worker running, with exponential backoff between restarts in a crash loop."""

    def __init__(self, start: Callable[[], _Worker], metrics: ProcessMetrics) -> None:
        self._start, self._metrics = start, metrics
        self.worker: _Worker | None = start()
        self._backoff = self._restart_at = 0.0

    def restart_if_dead(self) -> None:
        now, worker = time.monotonic(), self.worker
        if worker is None:
            if now >= self._restart_at:
                self._restart_at = now + _MAX_BACKOFF  # applies if starting the process fails
                self.worker = self._start()
                self._metrics.restarts.inc()
        elif (status := worker.process.poll()) is not None:
            worker.reap(now)
            steady = now - worker.started >= _STEADY_SECONDS
            self._backoff = 0 if steady else min(2 * self._backoff or _MIN_BACKOFF, _MAX_BACKOFF)
            self.worker, self._restart_at = None, now + self._backoff
            fields = {"worker": worker.process.pid, "status": status, "pause": self._backoff}
            log.error("a worker ended, and will be replaced", extra=fields)


def supervise(settings: Settings, address: str, stop: Stop) -> None:
    worker_metrics = "off" if settings.metrics == "off" else "127.0.0.1:0"
    worker_settings = replace(settings, listen=address, metrics=worker_metrics, device="cpu")
    start = partial(_Worker, worker_settings, CopyBroker())
    slots: list[WorkerSlot] = []
    log.info("starting %d workers, on the CPU", settings.workers)

    def workers() -> list[_Worker]:
        return [worker for slot in slots if (worker := slot.worker)]

    def ready() -> dict[int, str]:
        return {w.process.pid: w.metrics_address for w in workers() if w.metrics_address}

    metrics = ProcessMetrics()
    metrics_address = expose(settings.metrics, SummedMetrics(ready, metrics.registry))
    try:
        slots.extend(WorkerSlot(start, metrics) for _ in range(settings.workers))
        while len(ready()) < settings.workers:
            if stop.wait(_TICK_SECONDS):
                return
            if any(worker.process.poll() is not None for worker in workers()):
                raise UnavailableError("a worker could not start; its reason is logged above")
        ready_line.write(address, metrics_address, "cpu")
        while not stop.wait(_TICK_SECONDS):
            for slot in slots:
                try:
                    slot.restart_if_dead()
                except OSError as error:
                    log.error("cannot start a worker: %s", error)
    finally:
        deadline = time.monotonic() + settings.drain_seconds + _EXIT_SECONDS
        for worker in workers():
            worker.process.terminate()
        for worker in workers():
            worker.reap(deadline)
