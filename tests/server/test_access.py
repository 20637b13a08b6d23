"""Tokens, TLS, and what a caller cannot reach."""

import asyncio
import copy
import io
import json
import multiprocessing
import pickle
import re
import socket
import subprocess
import sys
import traceback
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import torch
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from jagtree.client import (
    AsyncRaggedClient,
    AsyncTDMClient,
    InvalidArgumentError,
    JagtreeError,
    RaggedClient,
    TDMClient,
    UnauthenticatedError,
    UnavailableError,
)
from jagtree.core.wire.rpcs import RPCS
from jagtree.server.process import listening
from jagtree.server.settings import Settings
from jagtree.server.transport.access import Certificates, Tokens
from jagtree.trees import Store
from tests.served import TREES, scrape
from tests.server.certificates import Authority
from tests.server.running import SERVING, connect, eventually, health, jagtree, on_cpu, outcome

TOKEN, OTHER, WRONG = "s3cret-first", "s3cret-second", "s3cret-wrong"
IDS = np.arange(5)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    Store(folder / "trees").publish("only", TREES["binary"])
    Store(folder / "private").publish("hidden", TREES["words"])
    (folder / "tokens").write_text(f"# training\n{TOKEN}\n\n{OTHER}\r\n")
    authority = Authority(folder, "ours")
    return SimpleNamespace(
        folder=folder,
        trees=folder / "trees",
        tokens=folder / "tokens",
        authority=authority,
        stranger=Authority(folder, "theirs"),
        server=authority.issue("localhost"),
        client=authority.issue("trainer"),
    )


@pytest.fixture(scope="module")
def guarded(files):
    """Tokens, with no TLS."""
    flags = "--trees", files.trees, "--token-file", files.tokens, "--poll-seconds", "0.05"
    with on_cpu(*flags) as server:
        yield server
        assert "s3cret" not in server.log
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def mutual(files):
    """Mutual TLS and tokens. Gives an address by name, and all that a client needs."""
    flags = "--trees", files.trees, "--token-file", files.tokens, "--tls-client-ca"
    cert, key = files.server
    with on_cpu(*flags, files.authority.ca, "--tls-cert", cert, "--tls-key", key) as server:
        options = dict(zip(("tls_cert", "tls_key"), files.client), tls_ca=files.authority.ca)
        yield server.address.replace("127.0.0.1", "localhost"), options | {"token": TOKEN}


def test_all_four_clients_speak_mutual_tls_with_a_token(mutual):
    address, options = mutual
    large = np.arange(1_000_000)

    async def awaited():
        async with (
            AsyncRaggedClient(address, **options) as ops,
            AsyncTDMClient(address, seed=1, **options) as tdm,
        ):
            return await ops.modulo(large, 3), await tdm.sample(IDS, 2, step=0)

    remainders, batch = asyncio.run(awaited())
    assert (remainders == large % 3).all()
    assert (RaggedClient(address, **options).modulo(large, 3) == large % 3).all()
    blocking = TDMClient(address, seed=1, **options).sample(IDS, 2, step=0)
    assert (blocking.nodes == batch.nodes).all()


def test_such_a_client_pickles_and_forks(mutual):
    address, options = mutual
    ops, context = RaggedClient(address, **options), multiprocessing.get_context("fork")
    assert ops.modulo(IDS, 2).sum() == 2
    assert pickle.loads(pickle.dumps(ops)).modulo(IDS, 2).sum() == 2
    answer = context.Value("i")
    child = context.Process(target=lambda: setattr(answer, "value", ops.modulo(IDS, 2).sum()))
    child.start()
    child.join(30)
    child.kill()
    assert answer.value == 2


def test_a_list_of_replicas_works_over_tls(mutual):
    address, options = mutual
    by_number = address.replace("localhost", "127.0.0.1")
    assert RaggedClient([address, by_number], **options).modulo(IDS, 2).sum() == 2
    named = RaggedClient([by_number, address], tls_server_name="localhost", **options)
    assert named.modulo(IDS, 2).sum() == 2


def test_either_side_refuses_a_certificate_that_it_cannot_trust(mutual, files):
    address, options = mutual
    for change in (
        {"tls_cert": None, "tls_key": None},
        dict(zip(("tls_cert", "tls_key"), files.stranger.issue("trainer"))),
        {"tls_ca": files.stranger.ca},
        {"tls_server_name": "another"},
        {"tls_ca": None, "tls_cert": None, "tls_key": None},
    ):
        with pytest.raises(UnavailableError):
            RaggedClient(address, retries=0, **options | change).server_info()


def test_status_over_mutual_tls(mutual, files):
    address, options = mutual
    flags = [f"--tls-{name}={options[f'tls_{name}']}" for name in ("ca", "cert", "key")]
    assert "only" in jagtree("status", address, "--token-file", files.tokens, *flags).stdout


def test_plain_tls_follows_its_certificate_files(files, tmp_path):
    cert, key = tmp_path / "tls.crt", tmp_path / "tls.key"

    def install(authority):
        for target, source in zip((cert, key), authority.issue("replica")):
            target.write_bytes(source.read_bytes())

    def trusting(authority):
        options = {"tls_ca": authority.ca, "tls_server_name": "replica", "retries": 0}
        return RaggedClient(server.address, **options).server_info().device

    install(files.authority)
    with on_cpu("--tls-cert", cert, "--tls-key", key, "--log-format", "json") as server:
        assert trusting(files.authority) == "cpu"
        key.write_text("half written")
        assert trusting(files.authority) == "cpu"
        install(files.stranger)
        assert trusting(files.stranger) == "cpu"
        with pytest.raises(UnavailableError):
            trusting(files.authority)
        messages = [json.loads(line)["message"] for line in server.log.splitlines()]
    assert "the certificates changed" in messages


@pytest.mark.parametrize("header", [None, "", TOKEN, f"Basic  {TOKEN}", f"Bearer {TOKEN[:-1]}"])
def test_every_method_wants_a_token_before_its_body(guarded, header):
    metadata = [] if header is None else [("authorization", header)]
    with connect(guarded.address) as channel:
        for rpc in RPCS.values():
            for path in {rpc.path(), rpc.path(rpc.has_payload)}:
                call = channel.unary_stream(path)(b"\xff not a message", 10, metadata)
                assert outcome(call) == "UnauthenticatedError"


def test_reflection_wants_a_token_and_health_does_not(guarded):
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    with connect(guarded.address) as channel:
        reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        assert outcome(reflect(iter([request]), 10)) == "UnauthenticatedError"
        [reply] = reflect(iter([request]), 10, [("authorization", f"bearer {OTHER}")])
    assert len(reply.list_services_response.service) == 3
    assert health(guarded.address) == SERVING


def test_tokens_rotate_without_a_restart(guarded, files):
    def is_accepted(token):
        try:
            return bool(RaggedClient(guarded.address, token=token).server_info())
        except UnauthenticatedError:
            return False

    original = files.tokens.read_text()
    try:
        files.tokens.write_text(f"{OTHER}\ns3cret-third\n")
        eventually(lambda: is_accepted("s3cret-third") and not is_accepted(TOKEN))
        (staged := files.folder / "staged").write_text("s3cret with spaces\n")
        staged.replace(files.tokens)
        eventually(lambda: "keeping the old tokens" in guarded.log)
        assert is_accepted(OTHER)
        staged.write_text("s3cret with spaces\ns3cret-third\n")
        staged.replace(files.tokens)
        eventually(lambda: not is_accepted(OTHER))
        assert is_accepted("s3cret-third")
        assert "skipping a line: line 1" in guarded.log
    finally:
        files.tokens.write_text(original)
        eventually(lambda: is_accepted(TOKEN))


def test_a_mounted_token_file_that_was_replaced_admits_nobody(tmp_path, caplog):
    (tmp_path / "token").write_text(TOKEN)
    header = [("authorization", f"Bearer {TOKEN}")]
    with (tmp_path / "token").open() as mounted:  # as a mount of the file does, it pins the inode
        tokens = Tokens(Path(f"/proc/self/fd/{mounted.fileno()}"))
        tokens.refresh()
        assert tokens.authenticate(header)
        (tmp_path / "new").write_text(OTHER)
        (tmp_path / "new").replace(tmp_path / "token")
        tokens.refresh()
    assert not tokens.authenticate(header)
    assert "Mount its folder" in caplog.text


def unpickled_elsewhere(data):
    """What a call says in another process, on a client from these bytes."""
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).server_info().device)"
    done = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
    return (done.stdout + done.stderr).decode().splitlines()[-1]


@pytest.mark.parametrize("kind", [TDMClient, AsyncTDMClient, RaggedClient, AsyncRaggedClient])
def test_no_checkpoint_holds_a_token(guarded, kind):
    client = kind(guarded.address, token=TOKEN)
    called = client.server_info()
    assert asyncio.run(called) if asyncio.iscoroutine(called) else called
    model = torch.nn.Module()
    model.clients = [client, client.with_timeout(1), copy.deepcopy(client)]
    torch.save(model, checkpoint := io.BytesIO())
    assert guarded.address.encode() in checkpoint.getvalue()
    assert b"s3cret" not in checkpoint.getvalue()


def test_a_token_reaches_copies_and_workers_but_no_other_process(guarded):
    ops = RaggedClient(guarded.address, token=TOKEN)
    assert copy.deepcopy(ops).with_timeout(9).server_info().device == "cpu"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(RaggedClient.server_info, ops).result().device == "cpu"
    assert re.match(
        r".*UnauthenticatedError: .*token_file=", unpickled_elsewhere(pickle.dumps(ops))
    )


def test_a_token_file_travels_as_its_path_and_is_read_again(guarded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("token").write_text(f"\ufeff# ours\r\n{TOKEN}\r\n")
    ops = RaggedClient(guarded.address, token_file="token")
    monkeypatch.chdir("/")
    assert ops.server_info().device == "cpu"
    assert b"s3cret" not in (data := pickle.dumps(ops))
    assert unpickled_elsewhere(data) == "cpu"
    (tmp_path / "token").write_text(WRONG)
    with pytest.raises(UnauthenticatedError):
        eventually(lambda: not ops.server_info())
    with pytest.raises(InvalidArgumentError, match="token_file is not the path") as misplaced:
        RaggedClient(guarded.address, token_file=TOKEN)
    assert "s3cret" not in "".join(traceback.format_exception(misplaced.value))
    with pytest.raises(InvalidArgumentError, match="either token"):
        RaggedClient(guarded.address, token=TOKEN, token_file=tmp_path / "token")


def test_a_token_shows_in_no_repr_or_error(guarded):
    tdm = TDMClient(guarded.address, token=TOKEN)
    with pytest.raises(UnauthenticatedError) as refused:
        TDMClient(guarded.address, token=WRONG)
    with pytest.raises(InvalidArgumentError) as malformed:
        RaggedClient(guarded.address, token=f"{TOKEN}\n")
    with pytest.raises(InvalidArgumentError) as misplaced:
        RaggedClient(guarded.address, tls_cert="s3cret", tls_key="s3cret")
    assert "s3cret" not in repr([tdm, vars(tdm), refused.value, malformed.value, misplaced.value])
    assert scrape(guarded)("jagtree_calls_total", method="Info", status="UNAUTHENTICATED") >= 1


def test_callers_reach_no_file_and_write_no_label_or_log_line(guarded, files):
    hidden = TREES["words"].version
    for tree, version in [
        ("../private/hidden", None),
        ("../private/hidden", hidden),
        (str(files.folder / "private/hidden"), hidden),
        ("only", f"../../private/hidden/{hidden}"),
        ("only", f"../../private/hidden/versions/{hidden}"),
        ("s3cret\nforged\0", "s3cret\nforged\0"),
    ]:
        with pytest.raises(JagtreeError) as raised:
            TDMClient(guarded.address, tree, version=version, token=TOKEN)
        assert raised.value.status in ("NOT_FOUND", "INVALID_ARGUMENT")
    with connect(guarded.address) as channel:
        call = channel.unary_unary("/jagtree.v1.JagtreeService/s3cret").future(b"", 10)
        assert call.code() == grpc.StatusCode.UNIMPLEMENTED
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = opener.open(f"http://{guarded.metrics_address}/metrics", timeout=10).read().decode()
    assert not any(word in page + guarded.log for word in ("s3cret", "hidden", "forged"))


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1"])
def test_listening_beyond_loopback_needs_authentication_or_insecure(host, files, monkeypatch):
    class Reached(Exception):
        pass

    def no_socket(*_):
        raise Reached

    def claim(**settings):
        with listening.claim_address(Settings(listen=f"{host}:0", **settings)):
            pass

    monkeypatch.setattr(socket, "socket", no_socket)  # so that nothing is ever bound
    tls = dict(zip(("tls_cert", "tls_key"), files.server))
    for open_to_all in ({}, tls, {"workers": 2}):
        with pytest.raises(InvalidArgumentError, match="--insecure"):
            claim(**open_to_all)
    mutual_tls = tls | {"tls_client_ca": files.authority.ca}
    for allowed in ({"insecure": True}, {"token_file": files.tokens}, mutual_tls):
        with pytest.raises(Reached):
            claim(**allowed)


def test_unusable_secrets_stop_the_start(files, tmp_path):
    (empty := tmp_path / "empty").write_text("# none\n")
    with pytest.raises(InvalidArgumentError, match="has no token"):
        Tokens(empty)
    with pytest.raises(InvalidArgumentError, match="its unencrypted key"):
        Certificates(files.server[0], files.client[1], None)
    with pytest.raises(InvalidArgumentError, match="--tls-client-ca holds no"):
        Certificates(*files.server, empty)
    with pytest.raises(InvalidArgumentError, match="needs --tls-cert"):
        Settings(tls_client_ca=files.authority.ca)
