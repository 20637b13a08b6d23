"""gRPC's standard health and reflection services, under the same bounds as any other call."""

import threading
from collections.abc import Generator, Iterator

from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from jagtree.core.errors import NotFoundError
from jagtree.core.wire.incoming import parse
from jagtree.core.wire.rpcs import SERVICE
from jagtree.server.transport.admission import Permit
from jagtree.server.transport.router import ConcurrencyLimit, Route, Router

_CHECKS, _WATCHES, _REFLECTIONS = 32, 256, 16  # concurrency limits, separate from the service's
_SERVICES = (health.OVERALL_HEALTH, SERVICE.full_name)
_Status = health_pb2.HealthCheckResponse


class Health:
    """Replaces grpcio's servicer, which keeps every name ever watched and delays a drain."""

    def __init__(self, router: Router) -> None:
        self.has_served = self._has_trees = self._closed = False
        self._changed = threading.Condition()
        path = f"/{health.SERVICE_NAME}/"
        check = Route("health", ConcurrencyLimit(_CHECKS), self._check, public=True)
        router.add(path + "Check", check)
        watch = Route("health", ConcurrencyLimit(_WATCHES), streaming=self._watch, public=True)
        router.add(path + "Watch", watch)

    @property
    def serving(self) -> bool:
        return self.has_served and self._has_trees and not self._closed

    def note_trees_loaded(self) -> None:
        """Until then it is NOT_SERVING, so that no rollout takes it for a replica that has them."""
        self._has_trees = True
        self._wake()

    def open(self) -> None:
        self.has_served = True
        self._wake()

    def close(self) -> None:
        """Reports NOT_SERVING from now on, and ends every watch."""
        self._closed = True
        self._wake()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _reply(self, known: bool) -> bytes:
        status = "SERVING" if self.serving else "NOT_SERVING"
        return bytes(_Status(status=status if known else "SERVICE_UNKNOWN").SerializeToString())

    def _check(self, permit: Permit, frame: bytes | None) -> bytes:
        if not _is_known(frame):
            raise NotFoundError("this server has no such service")
        return self._reply(True)

    def _watch(self, permit: Permit, frames: Iterator[bytes]) -> Generator[bytes, None, None]:
        known, sent = _is_known(next(permit.receive(frames), None)), None
        permit.close()  # exempts the watch from the slow-client timeout, and from the drain
        permit.caller.when_ended(self._wake)
        while True:
            with self._changed:
                while (reply := self._reply(known)) == sent:
                    if self._closed or not permit.caller.active:
                        return
                    self._changed.wait()
            yield (sent := reply)


def _is_known(frame: bytes | None) -> bool:
    return parse(health_pb2.HealthCheckRequest, frame or b"").service in _SERVICES


def add_reflection(router: Router) -> None:
    services = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
    servicer = reflection.ReflectionServicer(services)

    def reflect(permit: Permit, frames: Iterator[bytes]) -> Generator[bytes, None, None]:
        kind = reflection_pb2.ServerReflectionRequest
        requests = (parse(kind, frame) for frame in permit.receive(frames))
        replies = servicer.ServerReflectionInfo(requests, None)
        yield from permit.send(reply.SerializeToString() for reply in replies)

    route = Route("reflection", ConcurrencyLimit(_REFLECTIONS), streaming=reflect)
    for release in ("v1", "v1alpha"):  # their messages are the same on the wire
        router.add(f"/grpc.reflection.{release}.ServerReflection/ServerReflectionInfo", route)
