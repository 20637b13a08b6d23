"""`jagtree status`, serving on a Unix socket, and secrets that cannot be read."""

import os
import socket
from contextlib import contextmanager

import pytest

from jagtree.cli.status import reachable
from jagtree.client import RaggedClient
from jagtree.server.transport.access import Certificates, Tokens
from tests.served import TREES
from tests.server.running import free_address, jagtree, on_cpu


def test_status_shows_health_device_trees_and_limits(server):
    shown = jagtree("status", server.address)
    assert shown.returncode == 0
    for fact in ("is SERVING", f"on {server.device}", "4,096", "256.0 MiB", *TREES):
        assert fact in shown.stdout
    assert TREES["binary"].version in shown.stdout


def test_the_quiet_check_reads_the_servers_variables_and_imports_little(server):
    env = {"JAGTREE_LISTEN": server.address, "JAGTREE_TOKEN_FILE": "no/such/file"}
    shown = jagtree("status", "--quiet", env=env | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert (shown.returncode, shown.stdout) == (0, "")
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "grpc" in imported
    assert not imported & {"torch", "numba", "pyarrow"}


def test_no_server_is_one_line_and_a_failure():
    shown = jagtree("status", address := free_address())
    assert shown.returncode == 1
    assert shown.stderr.startswith(f"jagtree: {address}: ")


@pytest.mark.parametrize("everywhere", ["0.0.0.0:7", "[::]:7"])
def test_a_server_that_listens_everywhere_is_asked_on_loopback(everywhere):
    assert reachable(everywhere) == "127.0.0.1:7"


def test_a_stale_unix_socket_is_replaced_and_a_live_one_is_not(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")  # a socket's path has about 100 bytes at most
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(folder / "a b"))
    (folder / "tokens").write_text("first\nsecond\n")
    with on_cpu("--listen", f"unix:{folder}/a b", "--token-file", folder / "tokens") as server:
        assert "another server holds it" in jagtree("serve", "--listen", server.address).stderr
        assert "other than a socket" in jagtree("serve", f"--listen=unix:{folder}/tokens").stderr
        assert RaggedClient(server.address, token="second").server_info().device == "cpu"
        shown = jagtree("status", server.address, "--token-file", folder / "tokens")
        assert "no trees" in shown.stdout
        shown = jagtree("status", server.address)
        assert (shown.returncode, "JAGTREE_TOKEN_FILE" in shown.stderr) == (1, True)


@contextmanager
def unprivileged():
    """Yields the user id. Root may read any file, so it becomes the image's user meanwhile."""
    original = os.geteuid()
    os.seteuid(original or 10001)
    try:
        yield os.geteuid()
    finally:
        os.seteuid(original)


@pytest.mark.parametrize("read", [Tokens, lambda key: Certificates(key, key, None)])
def test_an_unreadable_secret_names_the_user(tmp_path, read):
    (secret := tmp_path / "secret").touch(mode=0)
    with unprivileged() as user, pytest.raises(PermissionError) as refusal:
        read(secret)
    assert str(refusal.value).startswith(f"user id {user} may not read {secret};")
