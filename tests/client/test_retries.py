"""Deadlines and retries, against a stand-in server that fails as it is told to."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

from jagtree.client import (
    AsyncRaggedClient,
    DeadlineExceededError,
    JagtreeError,
    OverloadedError,
    RaggedClient,
    TooLargeError,
    UnavailableError,
)
from jagtree.v1 import service_pb2 as pb

UNAVAILABLE = grpc.StatusCode.UNAVAILABLE, None
OVERLOADED = grpc.StatusCode.RESOURCE_EXHAUSTED, "OverloadedError"
TOO_LARGE = grpc.StatusCode.RESOURCE_EXHAUSTED, "TooLargeError"
SILENCE = None, None


@contextmanager
def failing(*failures):
    """Gives the address, and the time that each call had left."""
    seen, over = [], threading.Event()

    def info(request, context):
        seen.append(context.time_remaining())
        if len(seen) <= len(failures):
            status, kind = failures[len(seen) - 1]
            if status is None:
                over.wait(30)
            context.set_trailing_metadata([("jagtree-error", kind)] if kind else [])
            context.abort(status, "as told")
        limits = pb.Limits(**dict.fromkeys(pb.Limits.DESCRIPTOR.fields_by_name, 1))
        return pb.InfoResponse(release="stand-in", limits=limits).SerializeToString()

    methods = {"Info": grpc.unary_unary_rpc_method_handler(info)}
    handler = grpc.method_handlers_generic_handler("jagtree.v1.JagtreeService", methods)
    server = grpc.server(ThreadPoolExecutor(2), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}", seen
    finally:
        over.set()
        server.stop(None).wait()


@pytest.fixture(params=["blocking", "asyncio"])
def ask(request):
    async def awaiting(address, **options):
        async with AsyncRaggedClient(address, **options) as client:
            return await client.server_info()

    def blocking(address, **options):
        with RaggedClient(address, **options) as client:
            return client.server_info()

    if request.param == "blocking":
        return blocking
    return lambda address, **options: asyncio.run(awaiting(address, **options))


def test_unavailable_and_overload_are_retried_within_the_default_deadline(ask):
    with failing(UNAVAILABLE, OVERLOADED, UNAVAILABLE) as (address, seen):
        assert ask(address).release == "stand-in"
    assert len(seen) == 4
    assert max(seen) < 31


@pytest.mark.parametrize(
    ("failure", "error", "status"),
    [
        (TOO_LARGE, TooLargeError, "RESOURCE_EXHAUSTED"),
        ((grpc.StatusCode.UNIMPLEMENTED, None), JagtreeError, "UNIMPLEMENTED"),
    ],
)
def test_other_errors_are_final(ask, failure, error, status):
    with failing(failure) as (address, seen), pytest.raises(error, match="as told") as raised:
        ask(address)
    assert (len(seen), raised.value.status, raised.value.retryable) == (1, status, False)


def test_retries_can_be_capped(ask):
    with failing(*[OVERLOADED] * 9) as (address, seen), pytest.raises(OverloadedError):
        ask(address, retries=2)
    assert len(seen) == 3


def test_a_silent_server_meets_the_deadline(ask):
    with failing(SILENCE) as (address, _), pytest.raises(DeadlineExceededError, match=address):
        ask(address, timeout=0.3)


def test_no_server_is_unavailable_and_the_error_names_the_address(ask):
    with socket.socket() as held:  # bound but not listening, so that connections are refused
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=address):
            ask(address, retries=3)


def test_retries_share_one_deadline(ask, monkeypatch):
    """With a new deadline for each try, the last would have lost one backoff at the most."""
    monkeypatch.setattr("jagtree.client.call._jitter.uniform", max)
    with failing(*[OVERLOADED] * 8) as (address, seen):
        ask(address, timeout=10)
    backed_off = 0.005 * (2**8 - 1)
    assert seen[-1] < 10 - backed_off + 0.2  # gRPC rounds a timeout up


def test_an_overload_that_outlasts_the_timeout_is_raised(ask):
    with failing(*[OVERLOADED] * 12) as (address, _), pytest.raises(JagtreeError, match=address):
        ask(address, timeout=0.5)
