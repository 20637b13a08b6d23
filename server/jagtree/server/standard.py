"""gRPC's standard health and reflection services, under the same bounds as any other call."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from jagtree.core.errors import JagtreeError, NotFoundError
from jagtree.core.wire.payload import parse
from jagtree.core.wire.rpcs import SERVICE
from jagtree.server.admission import Admission, Ticket
from jagtree.server.router import Router, abort
from jagtree.server.threads import CallThreads

_CHECKS, _WATCHES, _REFLECTIONS = 32, 256, 16  # at a time, and apart from the service's calls
_SERVICES = (health.OVERALL_HEALTH, SERVICE.full_name)
_Status = health_pb2.HealthCheckResponse


class Health:
    """grpcio's own servicer keeps every name ever watched, and its watches hold up a drain."""

    def __init__(self, router: Router, admission: Admission) -> None:
        self.has_served = self._closed = False
        self._admission, self._changed = admission, threading.Condition()
        path = f"/{health.SERVICE_NAME}/"
        router.add(path + "Check", self._check, CallThreads(_CHECKS), public=True)
        router.add(path + "Watch", self._watch, CallThreads(_WATCHES), streams=True, public=True)

    @property
    def serving(self) -> bool:
        return self.has_served and not self._closed

    def open(self) -> None:
        self.has_served = True
        self._wake()

    def close(self) -> None:
        """For good."""
        self._closed = True
        self._wake()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _is_known(self, frames: Iterator[bytes], context: grpc.ServicerContext) -> bool:
        with _ticket(self._admission, context, "health") as ticket:
            request = parse(health_pb2.HealthCheckRequest, ticket.first(frames) or b"")
        return request.service in _SERVICES

    def _reply(self, known: bool) -> bytes:
        status = "SERVING" if self.serving else "NOT_SERVING"
        return bytes(_Status(status=status if known else "SERVICE_UNKNOWN").SerializeToString())

    def _check(self, frames: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        if not self._is_known(frames, context):
            abort(context, NotFoundError("this server has no such service"))
        return self._reply(True)

    def _watch(self, frames: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        known, sent = self._is_known(frames, context), None
        context.add_callback(self._wake)
        while True:
            with self._changed:
                while (reply := self._reply(known)) == sent:
                    if self._closed or not context.is_active():
                        return
                    self._changed.wait()
            yield (sent := reply)


def add_reflection(router: Router, admission: Admission) -> None:
    services = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
    servicer: Any = reflection.ReflectionServicer(services)

    def reflect(frames: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        with _ticket(admission, context, "reflection") as ticket:
            kind = reflection_pb2.ServerReflectionRequest
            requests = (parse(kind, frame) for frame in ticket.receive(frames))
            replies = servicer.ServerReflectionInfo(requests, context)
            yield from ticket.send(reply.SerializeToString() for reply in replies)

    path = f"/{reflection.SERVICE_NAME}/ServerReflectionInfo"
    router.add(path, reflect, CallThreads(_REFLECTIONS), streams=True)


@contextmanager
def _ticket(admission: Admission, context: grpc.ServicerContext, name: str) -> Iterator[Ticket]:
    ticket = Ticket(admission, context, name)
    try:
        yield ticket
    except JagtreeError as error:
        abort(context, error)
    finally:
        ticket.close()
