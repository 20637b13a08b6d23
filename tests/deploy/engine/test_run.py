"""The documented `docker run`, typed by an ordinary user."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from jagtree.trees import Store, build_by_category
from tests.deploy.engine.docker import (
    BUILD_SECONDS,
    NAME,
    assert_answers_as_the_library_does,
    docker,
    inspect,
    logs,
    renamed,
    wait_until_healthy,
)
from tests.deploy.programs import attempt, shell
from tests.server.running import eventually
from tests.shared import ROOT

pytestmark = [pytest.mark.external, pytest.mark.timeout(2 * BUILD_SECONDS)]

LOADED, COMPILED = "[cache] data loaded", "[cache] data saved"
USER = os.geteuid() or 4321  # root could read anything, and so would hide a wrong owner or mode


@pytest.fixture(scope="module", autouse=True)
def image():
    shell(renamed("docker build"), cwd=ROOT, timeout=BUILD_SECONDS)


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory() as folder:  # pytest's folders are closed to other users
        os.chown(folder, USER, -1)
        yield Path(folder)


def as_user(script, home):
    host = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    variables = {"PATH": os.environ["PATH"], "HOME": str(home), "DOCKER_HOST": host}
    options = {}
    if os.geteuid() != USER:
        engine_group = Path(host.removeprefix("unix://")).stat().st_gid
        options = {"user": USER, "group": USER, "extra_groups": [engine_group]}
    shell(script, cwd=home, env=variables, **options)


@contextmanager
def started(home, more_options=""):
    try:
        as_user(renamed("docker run").replace("--env", f"{more_options} --env"), home)
        yield
    finally:
        attempt("docker", "rm", "--force", NAME)


def publish_and_compare(home):
    tree = build_by_category(np.arange(1000), np.arange(1000) % 7)
    version = Store(home / "trees").publish("demo", tree)
    eventually(lambda: version in docker("exec", NAME, "jagtree", "status"))
    assert_answers_as_the_library_does(tree, (home / "jagtree/secrets/token").read_text().strip())


def test_it_serves_the_users_own_files_without_compiling_and_stops_cleanly(home):
    with started(home, "--env NUMBA_DEBUG_CACHE=1"):
        assert (home / "trees").stat().st_uid == USER
        assert (home / "jagtree/secrets/token").stat().st_mode & 0o077 == 0
        wait_until_healthy(NAME)
        publish_and_compare(home)
        docker("stop", NAME)
        assert inspect(NAME)["State"]["ExitCode"] == 0
        assert LOADED in logs(NAME)
        assert COMPILED not in logs(NAME)


def test_a_replaced_token_takes_over(home):
    def status(token_file):
        return attempt("docker", "exec", NAME, "jagtree", "status", "--token-file", token_file)

    with started(home):
        wait_until_healthy(NAME)
        docker("exec", NAME, "cp", "/secrets/token", "/tmp/old")
        as_user(renamed("mv new token"), home)
        eventually(lambda: "needs a token" in status("/tmp/old").stderr)
        assert status("/secrets/token").returncode == 0


def test_a_user_who_cannot_read_the_token_is_named(home):
    with started(home, "--user 10001"):
        assert docker("wait", NAME) == "1"
        assert "user id 10001 may not read /secrets/token" in logs(NAME)


def test_on_another_kind_of_processor_it_compiles_afresh(home):
    with started(home, "--env NUMBA_DEBUG_CACHE=1 --env NUMBA_CPU_NAME=generic"):
        wait_until_healthy(NAME)
        publish_and_compare(home)
        docker("stop", NAME)
        assert COMPILED in logs(NAME)
        assert LOADED not in logs(NAME)
