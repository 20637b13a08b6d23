"""Clients of several servers."""

import asyncio
import os
import socket
import socketserver
import struct
import threading
from contextlib import ExitStack, suppress

import numpy as np
import pytest

from jagtree import kernels
from jagtree.client import AsyncTDMClient, RaggedClient, TDMClient, UnavailableError
from jagtree.client.connection import Connection
from jagtree.trees import Store
from tests.served import binary_tree, scrape
from tests.server.running import Load, eventually, on_cpu

OLD, NEW = binary_tree(12), binary_tree(12, lambda positions: positions + 7)
FEW, MANY = np.arange(8), np.arange(4096)


def samples(server):
    return scrape(server)("jagtree_calls_total", method="Sample", status="OK")


def fixed_address():
    """Free, and below the ephemeral ports, so that no connection takes it during a restart."""
    for port in range(20_000 + os.getpid() % 10_000, 32_000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"
    raise OSError("no port is free")


def test_a_kill_a_restart_a_swap_and_a_drain_lose_no_call(tmp_path):
    def replica(address):
        flags = "--trees", tmp_path, "--poll-seconds", "0.1", "--reconnect-seconds", "1"
        return servers.enter_context(on_cpu(*flags, "--listen", address))

    def check(client, items, batch, step):
        tree = {OLD.version: OLD, NEW.version: NEW}[client.version]
        assert (batch.nodes == kernels.sample(tree, items, 20, seed=3, step=step).nodes).all()

    def bound(items):
        return lambda step: check(tdm, items, tdm.sample(items, 20, step=step), step)

    def following(step):
        latest = tdm.latest()
        check(latest, FEW, latest.sample(FEW, 20, step=step), step)

    def awaited(step):
        async def call():
            async with twin:
                return await twin.sample(MANY, 20, step=step)

        check(twin, MANY, asyncio.run(call()), step)

    Store(tmp_path).publish("only", OLD)
    with ExitStack() as servers:
        first, second = replica(fixed_address()), replica("127.0.0.1:0")
        addresses = [first.address, second.address.replace("127.0.0.1", "localhost")]
        tdm, twin = TDMClient(addresses, seed=3), AsyncTDMClient(addresses, seed=3)
        with Load(bound(FEW), bound(MANY), following, awaited) as load:
            eventually(lambda: samples(first) > 20 and samples(second) > 20)
            first.process.kill()
            load.advance(50)
            Store(tmp_path).publish("only", NEW, renumber=True)
            eventually(lambda: tdm.latest().version == NEW.version)
            first = replica(first.address)  # which has never held the old version
            eventually(lambda: samples(first) > 20)
            for server in (first, second):
                for version in (OLD.version, NEW.version):
                    alone = TDMClient(server.address, seed=3, version=version)
                    check(alone, FEW, alone.sample(FEW, 20, step=5), 5)
            second.stop()
            load.advance(50)
        assert "Traceback" not in first.log + second.log


@pytest.fixture
def names(monkeypatch):
    """The only names that resolve, each to one address."""
    known, resolve = {}, socket.getaddrinfo

    def lookup(host, *args, **kwargs):
        return resolve(known.get(host, host), *args, **kwargs, flags=socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", lookup)
    return known


def test_a_list_needs_no_ipv6_and_skips_names_that_are_gone(names):
    names["a"] = "127.0.0.2"
    assert Connection(["a:1", "gone:2", "127.0.0.1:3"]).target() == "ipv4:127.0.0.1:3,127.0.0.2:1"
    assert Connection(["a:1", "[::1]:2"]).target() == "ipv6:[::ffff:127.0.0.2]:1,[::1]:2"
    with pytest.raises(UnavailableError, match="cannot resolve"):
        Connection(["gone:1", "gone:2"]).target()


def test_a_listed_replica_that_moves_is_found_again(server, names):
    port = server.address.rpartition(":")[2]
    names["a"] = "127.0.0.2"
    ops = RaggedClient([f"a:{port}", f"b:{port}"], timeout=0.3)
    with pytest.raises(UnavailableError):
        ops.server_info()
    names["b"] = "127.0.0.1"
    assert ops.with_timeout(20).server_info().device == server.device


def test_a_name_server_that_hangs_holds_up_no_call(server, monkeypatch):
    monkeypatch.setattr("jagtree.client.channels._RESOLVE_SECONDS", 0)
    ops, asked, over = RaggedClient([server.address] * 2), threading.Event(), threading.Event()
    ops.server_info()

    def hang(address):
        asked.set()
        over.wait()
        return []

    monkeypatch.setattr("jagtree.client.connection._resolve", hang)
    for _ in range(5):
        assert ops.server_info().device == server.device
    assert asked.wait(30)
    over.set()


@pytest.fixture
def dns():
    """A name server on loopback, and the IPv4 addresses that it gives for every name."""
    hosts = []

    class Answer(socketserver.BaseRequestHandler):
        def handle(self):
            query, channel = self.request
            question = query[12 : query.index(0, 12) + 5]
            found = list(hosts) if question.endswith(b"\0\1\0\1") else []  # type A
            header = query[:2] + struct.pack("!5H", 0x8580, 1, len(found), 0, 0)
            record = struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4)
            records = b"".join(record + socket.inet_aton(host) for host in found)
            channel.sendto(header + question + records, self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Answer) as names:
        threading.Thread(target=names.serve_forever, args=(0.05,)).start()
        yield f"127.0.0.1:{names.server_address[1]}", hosts
        names.shutdown()


def test_a_replica_that_joins_a_dns_name_gets_calls(dns):
    name_server, hosts = dns
    hosts.append("127.0.0.1")
    with on_cpu("--reconnect-seconds", "0.5") as first:
        port = first.address.rpartition(":")[2]
        ops = RaggedClient(f"dns://{name_server}/replicas.test:{port}")
        assert ops.server_info().limits.ragged_levels == 8
        with on_cpu("--listen", f"127.0.0.2:{port}", "--max-ragged-levels", "5"):
            hosts.append("127.0.0.2")
            eventually(lambda: {ops.server_info().limits.ragged_levels for _ in "ab"} == {5, 8})
