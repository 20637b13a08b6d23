"""Puts the server together, and runs it until it is told to stop."""

import logging
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from jagtree.core.errors import InvalidArgumentError
from jagtree.core.limits import MESSAGE_BYTES
from jagtree.core.wire.rpcs import KEEPALIVE_MILLISECONDS, RPCS, SERVICE
from jagtree.server.allocator import keep_freed_memory
from jagtree.server.catalog import Catalog
from jagtree.server.endpoint import Endpoint
from jagtree.server.metrics import Metrics
from jagtree.server.op_handlers import OpHandlers
from jagtree.server.placement import Placement
from jagtree.server.settings import Settings, split_address
from jagtree.server.tree_handlers import TreeHandlers

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 20
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server would silently share a taken port
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MILLISECONDS // 2),
]


def serve(settings: Settings) -> None:
    """Runs in the main thread until SIGTERM or SIGINT."""
    keep_freed_memory()
    metrics, ready, stopping = Metrics(), threading.Event(), threading.Event()
    placement = Placement(settings.device, settings.gpu_threshold)
    catalog = Catalog(settings, placement, metrics.registry)
    server = _grpc_server(settings, catalog, placement, metrics, ready)
    checks = health.HealthServicer()
    _report(checks, health_pb2.HealthCheckResponse.NOT_SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    services = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(services, server)

    address = _bind(server, settings.listen)
    with metrics.served(settings.metrics) as metrics_address:
        server.start()
        try:
            log.info("warming up on %s", placement.name)
            placement.warm_up()
            catalog.start()
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: stopping.set())
            ready.set()
            _report(checks, health_pb2.HealthCheckResponse.SERVING)
            print(
                f"ready: listen={address} metrics={metrics_address} device={placement.name}",
                flush=True,
            )
            stopping.wait()
        finally:
            checks.enter_graceful_shutdown()
            server.stop(_DRAIN_SECONDS).wait()
            catalog.stop()


def _grpc_server(
    settings: Settings,
    catalog: Catalog,
    placement: Placement,
    metrics: Metrics,
    ready: threading.Event,
) -> grpc.Server:
    limits = settings.limits
    trees, ops = TreeHandlers(catalog, placement, limits), OpHandlers(placement, limits)
    handlers = trees.by_rpc() | ops.by_rpc()
    methods: dict[str, Any] = {}
    for name, rpc in RPCS.items():
        methods |= Endpoint(rpc, handlers[name], limits, metrics, ready).grpc_handlers()
    return grpc.server(
        ThreadPoolExecutor(limits.calls_in_flight, "jagtree-call"),
        [grpc.method_handlers_generic_handler(SERVICE.full_name, methods)],
        options=_OPTIONS,
        maximum_concurrent_rpcs=limits.calls_in_flight,
    )


def _bind(server: grpc.Server, address: str) -> str:
    host, _ = split_address("--listen", address)
    try:
        return f"{host}:{server.add_insecure_port(address)}"
    except RuntimeError:
        raise InvalidArgumentError(
            f"cannot listen on {address}: another server holds it, or it is not this machine's"
        ) from None


def _report(checks: health.HealthServicer, status: int) -> None:
    for service in (health.OVERALL_HEALTH, SERVICE.full_name):
        checks.set(service, status)
