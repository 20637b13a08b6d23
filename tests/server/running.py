"""Ways to start, disturb and watch a real server."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from jagtree.client.op_calls import OpCalls
from jagtree.core.wire.rpcs import ERROR_TRAILER
from jagtree.server.local import LocalServer

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "jagtree.cli"]
SERVING, NOT_SERVING = (
    health_pb2.HealthCheckResponse.SERVING,
    health_pb2.HealthCheckResponse.NOT_SERVING,
)


def on_cpu(*flags, env=None):
    return LocalServer("--device", "cpu", *flags, env=env)


def python_path(*folders):
    """These folders, ahead of the PYTHONPATH that the tests run with."""
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))


def jagtree(*arguments, env=None):
    command = [*COMMAND, *map(str, arguments)]
    env = os.environ | (env or {})
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=env)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return outcome


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return f"127.0.0.1:{holder.getsockname()[1]}"


def connect(address, credentials=None, options=()):
    """A channel with a connection of its own."""
    options = [
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.max_receive_message_length", -1),
        *options,
    ]
    if credentials:
        return grpc.secure_channel(address, credentials, options)
    return grpc.insecure_channel(address, options)


def health(address):
    """None if nothing answers."""
    with connect(address) as channel:
        try:
            check = health_pb2_grpc.HealthStub(channel).Check
            return check(health_pb2.HealthCheckRequest(), 10).status
        except grpc.RpcError:
            return None


def start(channel, op, timeout=60):
    """The future of one unary call, with no retries."""
    exchange = OpCalls().for_op(op)
    request = exchange.payload.whole(exchange.request)
    return channel.unary_unary(exchange.rpc.path()).future(request, timeout)


def outcome(call):
    """The kind of a finished call's error, or else its status."""
    status = call.code().name
    return dict(call.trailing_metadata() or ()).get(ERROR_TRAILER, status)


def memory(server, figure):
    """A line of the process's status, such as VmHWM, in bytes."""
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(figure))


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def children(pid):
    return {int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()}


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


class Faults:
    """The test's side of `faulty`. A server that is started with `env` has it installed."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "sitecustomize.py").write_text("import tests.server.faulty as f; f.install()")
        (folder / "journal").touch()
        self.env = {"PYTHONPATH": python_path(folder, ROOT), "FAULTY_FOLDER": str(folder)}

    @property
    def journal(self):
        """The size of each call that was held."""
        return self._entries()[1::2]

    @property
    def holders(self):
        """The processes that held them."""
        return set(self._entries()[::2])

    def _entries(self):
        return [int(entry) for entry in (self.folder / "journal").read_text().split()]

    @contextmanager
    def gate_closed(self):
        (self.folder / "journal").write_text("")
        (self.folder / "closed").touch()
        try:
            yield
        finally:
            (self.folder / "closed").unlink()


class Load:
    """Threads that call `work(n)` over and over. Leaving the block raises what any of them did."""

    def __init__(self, *works, seconds=120):
        self.calls, self._errors = 0, []
        self._deadline = time.monotonic() + seconds
        self._threads = [threading.Thread(target=self._repeat, args=(work,)) for work in works]

    def advance(self, calls):
        wanted = self.calls + calls
        eventually(lambda: self.calls >= wanted or self._errors, 60)

    def _repeat(self, work):
        try:
            while time.monotonic() < self._deadline:
                work(self.calls)
                self.calls += 1
        except Exception as error:
            self._errors.append(error)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._deadline = 0
        for thread in self._threads:
            thread.join()
        if self._errors:
            raise self._errors[0]
