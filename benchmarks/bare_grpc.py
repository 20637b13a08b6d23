"""A grpcio server that does nothing but move bytes: the floor under any RPC made from Python."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import grpc

from jagtree.core.limits import PIECE_BYTES
from jagtree.server.process.allocator import keep_freed_memory
from jagtree.server.settings import Settings

_ANY_SIZE = [("grpc.max_receive_message_length", -1)]


@cache
def _zeros(size):
    return bytes(size)


def _pieces(size):
    return [_zeros(min(PIECE_BYTES, size - start)) for start in range(0, size, PIECE_BYTES)]


def _asked_for(request):
    return int.from_bytes(request[:8], "little")


def _stream(requests, context):
    size = _asked_for(next(requests))
    for _ in requests:
        pass
    yield from _pieces(size)


class BareClient:
    def __init__(self, channel):
        self._unary = channel.unary_unary("/bare/Unary")
        self._download = channel.unary_stream("/bare/Stream")
        self._stream = channel.stream_stream("/bare/Stream")

    def empty(self):
        return self._unary(b"", timeout=30)

    def movers(self, sent, received):
        """Calls that move these many bytes, ready made, in one message and in pieces."""
        size = received.to_bytes(8, "little")
        whole, pieces = size + bytes(sent), [size, *_pieces(sent)]

        def in_pieces():
            small = sent <= PIECE_BYTES
            replies = self._download(whole, 30) if small else self._stream(iter(pieces), 30)
            return sum(map(len, replies))

        return {"one message": lambda: len(self._unary(whole, 30)), "pieces": in_pieces}


@contextmanager
def bare_client():
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with grpc.insecure_channel(process.stdout.readline().strip(), _ANY_SIZE) as channel:
                yield BareClient(channel)
        finally:
            process.kill()


def serve():
    keep_freed_memory(Settings().cache_bytes)
    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(
            lambda request, _: _zeros(_asked_for(request))
        ),
        "Stream": grpc.stream_stream_rpc_method_handler(_stream),
    }
    handler = grpc.method_handlers_generic_handler("bare", methods)
    server = grpc.server(ThreadPoolExecutor(8), [handler], options=_ANY_SIZE)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    serve()
