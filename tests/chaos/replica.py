"""A server on a host of its own, and what can go wrong with it."""

import math
import subprocess
from contextlib import contextmanager

from tests.server.running import COMMAND, frozen
from tests.server.swaps import HangingStore


class Replica:
    def __init__(self, host, store, folder):
        folder.mkdir()
        self._host, self._store = host, HangingStore(store, folder)
        self.address, self.log = f"{host.ip}:50051", folder / "log"
        self._start()

    def _start(self):
        flags = f"--listen {self.address} --insecure --metrics off --device cpu --poll-seconds 0.5"
        flags += " --pinned-tree-bytes 2MiB --reconnect-seconds 10"
        command = [*self._host.prefix, *COMMAND, "serve", *flags.split()]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*command, "--trees", self._store.path], stdout=subprocess.PIPE, stderr=log
            )
        assert self.process.stdout.readline().startswith(b"ready:"), self.log.read_text()

    def close(self):
        self.process.kill()
        self.process.communicate()

    def frozen(self):
        return frozen(self.process)

    def partitioned(self):
        return self.delayed(math.inf)

    @contextmanager
    def delayed(self, seconds=0.15):
        self._host.set_delay(seconds)
        yield
        self._host.set_delay(0)

    @contextmanager
    def killed(self):
        self.close()
        yield
        self._start()

    def store_hung(self):
        return self._store.hung()
