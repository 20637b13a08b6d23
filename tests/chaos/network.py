"""Hosts in network namespaces, each at the end of a link that can delay or drop its packets.

A link is two TUN devices and a process that relays between them, since not every kernel has netem.
"""

import fcntl
import multiprocessing
import os
import select
import socket
import struct
import subprocess
import time
from collections import deque

_TUNSETIFF, _TUN_WITHOUT_HEADERS = 0x400454CA, 0x1001
_MTU = 65_000  # few packets, so that the relay is not what is slow


def require_own_network():
    """So that nothing is added to the machine's."""
    devices = {name for _, name in socket.if_nameindex()}
    with open("/proc/net/route") as routes:  # noqa: PTH123
        assert len(routes.readlines()) < 2, f"run this under `unshare --net`; it sees {devices}"


class Host:
    def __init__(self, number):
        self.ip, own_ip = f"10.77.{number}.2", f"10.77.{number}.1"
        self._near, far = (near := f"near{number}"), f"far{number}"
        ends, forking = (_tun(near), _tun(far)), multiprocessing.get_context("fork")
        self._delay = forking.RawValue("d")
        self._relay = forking.Process(target=_relay, args=(*ends, self._delay), daemon=True)
        self._relay.start()
        self._namespace = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo && exec sleep infinity"], stdout=subprocess.PIPE
        )
        self._namespace.stdout.readline()
        self.prefix = ["nsenter", "--target", str(self._namespace.pid), "--net"]
        _ip([], f"link set dev {far} netns {self._namespace.pid}")
        for prefix, device, ip in (([], near, own_ip), (self.prefix, far, self.ip)):
            _ip(prefix, f"address add {ip}/24 dev {device}")
            _ip(prefix, f"link set dev {device} mtu {_MTU} up")

    def set_delay(self, seconds):
        """In each direction. With infinity, packets are dropped."""
        self._delay.value = seconds

    def close(self):
        self._relay.kill()
        self._relay.join()
        self._namespace.kill()
        self._namespace.communicate()
        _ip([], f"link delete dev {self._near}")


def _ip(prefix, arguments):
    subprocess.run([*prefix, "ip", *arguments.split()], check=True)


def _tun(name):
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TUN_WITHOUT_HEADERS))
    return descriptor


def _relay(near, far, delay):
    other, travelling = {near: far, far: near}, deque()
    while True:
        while travelling and travelling[0][0] <= time.monotonic():
            _, end, packet = travelling.popleft()
            try:
                os.write(end, packet)
            except OSError:  # that end is not up yet
                continue
        wait = max(travelling[0][0] - time.monotonic(), 0) if travelling else None
        for end in select.select([near, far], [], [], wait)[0]:
            packet = os.read(end, _MTU)
            if delay.value < float("inf"):
                travelling.append((time.monotonic() + delay.value, other[end], packet))
