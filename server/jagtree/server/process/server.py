"""Puts one serving process together, and runs it until it is told to stop."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from jagtree.core.errors import InvalidArgumentError
from jagtree.core.limits import MESSAGE_BYTES
from jagtree.core.wire.rpcs import RPCS
from jagtree.kernels.jit.parallel import get_threads
from jagtree.kernels.tdm.table_cache import tables
from jagtree.server.catalog.catalog import Catalog
from jagtree.server.catalog.shared_trees import SharedCopies
from jagtree.server.handlers.endpoint import Endpoint
from jagtree.server.handlers.faults import Faults
from jagtree.server.handlers.ops import OpHandlers
from jagtree.server.handlers.plans import PlanCache
from jagtree.server.handlers.tdm import TreeHandlers
from jagtree.server.metrics.calls import MethodMetrics, Metrics
from jagtree.server.metrics.exposition import expose
from jagtree.server.placement import Placement
from jagtree.server.process import ready_line
from jagtree.server.process.allocator import keep_freed_memory
from jagtree.server.process.descriptors import most_connections
from jagtree.server.process.interpreter import shorten_pauses
from jagtree.server.process.stopping import Stop
from jagtree.server.settings import UNIX, Settings, split_address
from jagtree.server.sizing import unplanned_bytes
from jagtree.server.transport.access import Certificates, Tokens
from jagtree.server.transport.admission import Admission
from jagtree.server.transport.health import Health, add_reflection
from jagtree.server.transport.router import ConcurrencyLimit, Route, Router

log = logging.getLogger(__name__)

# Large calls that work at once. With two, one sends while one computes; many contend for the GIL.
_MIN_CONCURRENCY, _MAX_CONCURRENCY = 2, 8
_FLUSH_SECONDS = 1.0  # at shutdown, for replies and statuses that are still being sent


def serve(settings: Settings, stop: Stop, copies: SharedCopies | None = None) -> None:
    keep_freed_memory(settings.cache_bytes)
    tables.capacity = settings.weight_table_bytes
    server = _Server(settings, stop, copies)
    # Workers listen only once warm, or SO_REUSEPORT would give connections to a cold one.
    address = server.listen() if settings.workers == 1 else None
    log.info("warming up on %s", server.placement.name, extra={"threads": get_threads()})
    if _run_interruptibly(server.warm_up, stop):
        server.health.open()
        address = address or server.listen()
        log.info("serving", extra={"listen": address, "device": server.placement.name})
        ready_line.write(address, server.metrics_address, server.placement.name)
        # Not on this thread, which must hear a signal even if the file's volume hangs.
        threading.Thread(target=server.follow_tokens, daemon=True).start()
        while not stop.wait(settings.poll_seconds):
            pass
    server.drain(_FLUSH_SECONDS if stop.fault else settings.drain_seconds)


class _Server:
    def __init__(self, settings: Settings, stop: Stop, copies: SharedCopies | None) -> None:
        self._settings, self._stop = settings, stop
        self.tokens = Tokens(settings.token_file) if settings.token_file else None
        cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
        self._certificates = Certificates(cert, key, client_ca) if cert and key else None
        self.placement = Placement(settings.device, settings.gpu_threshold)
        concurrency = min(max(get_threads(), _MIN_CONCURRENCY), _MAX_CONCURRENCY)
        admission = self._admission = Admission(settings, concurrency)
        metrics = Metrics()
        router = self._router = Router(_options(settings), self.tokens, admission)
        self._catalog = Catalog(settings, self.placement, metrics, admission, copies)
        self.health = Health(router)
        add_reflection(router)
        self._add_service(metrics)
        metrics.ready.set_function(lambda: self.health.serving)
        metrics.limits.labels("calls_in_flight").set(settings.limits.calls_in_flight)
        metrics.limits.labels("bytes_in_flight").set(settings.limits.bytes_in_flight)
        metrics.bytes_in_flight.set_function(admission.bytes_in_flight)
        metrics.calls_queued.set_function(lambda: admission.semaphore.queued)
        self.metrics_address = expose(settings.metrics, metrics.registry)

    def listen(self) -> str:
        """Returns the address, with the port that was chosen."""
        address = self._settings.listen
        credentials = self._certificates.credentials() if self._certificates else None
        if not (port := self._router.listener.open(address, credentials)):
            raise InvalidArgumentError(
                f"cannot listen on {address}: another server holds it, or it is not this machine's"
            )
        self._router.pool.start()
        if address.startswith(UNIX):
            return address
        return f"{split_address('--listen', address)[0]}:{port}"

    def warm_up(self) -> None:
        self.placement.warm_up()
        shorten_pauses()
        self._admission.working_bytes -= unplanned_bytes()
        self._catalog.start(self.health.note_trees_loaded)

    def follow_tokens(self) -> None:
        while self.tokens:
            time.sleep(self._settings.poll_seconds)
            self.tokens.refresh()

    def drain(self, seconds: float) -> None:
        self.health.close()
        self._catalog.stop()
        log.info("draining")
        listener, deadline = self._router.listener, time.monotonic() + seconds
        listener.close()
        # Wait for calls, not connections: an idle client may take many seconds to act on GOAWAY.
        while self._admission.permits and time.monotonic() < deadline:
            time.sleep(0.02)
        if self._admission.permits or not listener.closed.wait(_FLUSH_SECONDS):
            log.info("closing", extra={"unfinished": len(self._admission.permits)})
            listener.cancel_calls()
            listener.closed.wait(_FLUSH_SECONDS)
        log.info("stopped")

    def _add_service(self, metrics: Metrics) -> None:
        limits, placement = self._settings.limits, self.placement
        trees = TreeHandlers(self._catalog, placement, limits)
        plans = PlanCache(limits, self._settings.cache_bytes)
        handlers = trees.by_rpc() | OpHandlers(placement, plans).by_rpc()
        limit = ConcurrencyLimit(limits.calls_in_flight)
        faults = Faults(placement.gpu, self._stop_on_fault)
        for name, rpc in RPCS.items():
            in_flight = partial(self._admission.calls_in_flight, name)
            metrics.calls_in_flight.labels(name).set_function(in_flight)
            counts = MethodMetrics(metrics, name)
            endpoint = Endpoint(rpc, handlers[name], limits, self.health, faults, counts)
            route = partial(Route, name, limit, metrics=counts)
            self._router.add(rpc.path(), route(unary=endpoint.unary))
            if rpc.has_payload:
                self._router.add(rpc.path(in_pieces=True), route(streaming=endpoint.in_pieces))

    def _stop_on_fault(self, fault: Exception) -> None:
        self.health.close()
        self._stop.request(fault)


def _options(settings: Settings) -> list[tuple[str, int]]:
    return [
        ("grpc.so_reuseport", int(settings.workers > 1)),  # gRPC enables it by default
        ("grpc.max_receive_message_length", MESSAGE_BYTES),
        ("grpc.compression_enabled_algorithms_bitset", 1),  # none, so no decompression bombs
        ("grpc.http2.max_ping_strikes", 0),  # any pings, as they are how clients notice a hang
        ("grpc.max_allowed_incoming_connections", most_connections()),
        ("grpc.max_connection_age_ms", int(1000 * settings.reconnect_seconds)),
    ]


def _run_interruptibly(work: Callable[[], None], stop: Stop) -> bool:
    """Returns whether `work` finished. It runs on a thread, as compilers block signal handlers."""

    def run() -> None:
        try:
            work()
        except Exception as error:
            stop.request(error)

    thread = threading.Thread(target=run, name="jagtree-warm-up", daemon=True)
    thread.start()
    while thread.is_alive() and not stop.requested:
        thread.join(0.1)
    return not stop.requested
