"""Keeps several workers serving one port. The kernel spreads connections over them."""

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
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_STEADY_SECONDS = 60  # a worker that lasted this long was in no crash loop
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
        threading.Thread(target=self._listen, daemon=True).start()

    def end(self, deadline: float) -> None:
        try:
            self.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            log.error("killing a worker that did not stop", extra={"worker": self.process.pid})
            self.process.kill()
            self.process.wait()
        assert self.process.stdin is not None
        self.process.stdin.close()

    def _listen(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                self.metrics_address = ready_line.parse(line).get("metrics", self.metrics_address)


class _Post:
    """A place for one worker. Each early death there doubles the wait for the next."""

    def __init__(self, start: Callable[[], _Worker], metrics: ProcessMetrics) -> None:
        self._start, self._metrics = start, metrics
        self.worker: _Worker | None = start()
        self._pause = self._due = 0.0

    def tend(self) -> None:
        now, worker = time.monotonic(), self.worker
        if worker is None:
            if now >= self._due:
                self._due = now + _LONGEST_PAUSE  # should there be no room for a process
                self.worker = self._start()
                self._metrics.restarts.inc()
        elif (status := worker.process.poll()) is not None:
            worker.end(now)
            steady = now - worker.started >= _STEADY_SECONDS
            self._pause = 0 if steady else min(2 * self._pause or _FIRST_PAUSE, _LONGEST_PAUSE)
            self.worker, self._due = None, now + self._pause
            facts = {"worker": worker.process.pid, "status": status, "pause": self._pause}
            log.error("a worker ended, and will be replaced", extra=facts)


def supervise(settings: Settings, address: str, stop: Stop) -> None:
    private = "off" if settings.metrics == "off" else "127.0.0.1:0"
    each = replace(settings, listen=address, metrics=private, device="cpu")
    start = partial(_Worker, each, CopyBroker())
    posts: list[_Post] = []
    log.info("starting %d workers, on the CPU", settings.workers)

    def workers() -> list[_Worker]:
        return [worker for post in posts if (worker := post.worker)]

    def ready() -> dict[int, str]:
        return {w.process.pid: w.metrics_address for w in workers() if w.metrics_address}

    metrics = ProcessMetrics()
    metrics_address = expose(settings.metrics, SummedMetrics(ready, metrics.registry))
    try:
        posts.extend(_Post(start, metrics) for _ in range(settings.workers))
        while len(ready()) < settings.workers:
            if stop.wait(_TICK_SECONDS):
                return
            if any(worker.process.poll() is not None for worker in workers()):
                raise UnavailableError("a worker could not start; its reason is logged above")
        ready_line.write(address, metrics_address, "cpu")
        while not stop.wait(_TICK_SECONDS):
            for post in posts:
                try:
                    post.tend()
                except OSError as error:
                    log.error("cannot start a worker: %s", error)
    finally:
        deadline = time.monotonic() + settings.drain_seconds + _EXIT_SECONDS
        for worker in workers():
            worker.process.terminate()
        for worker in workers():
            worker.end(deadline)
