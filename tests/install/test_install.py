"""Real installs into fresh environments, used from outside the checkout."""

import subprocess
import sys

import pytest

from tests.shared import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

PINS = "-c", ROOT / "requirements/constraints.txt"


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, *requirements):
    run(folder, sys.executable, "-m", "venv", "env")
    run(folder, "env/bin/pip", "install", "--no-compile", *requirements)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(folder, sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
    return next(folder.glob("jagtree-*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs(tmp_path, wheel, source):
    url = wheel.as_uri() if source == "wheel" else f"git+file://localhost{ROOT}"
    install(tmp_path, *PINS, f"jagtree[server] @ {url}")
    output = run(tmp_path, "env/bin/jagtree", "demo")
    assert "kept [[2, 3], [4], []]" in output
    assert output.endswith("Stopped the server\n")


@pytest.mark.parametrize("pins", ["constraints.txt", "client-oldest.txt"])
def test_the_client_alone_calls_a_server_and_forks(tmp_path, wheel, server, pins):
    if pins == "client-oldest.txt" and sys.version_info >= (3, 13):
        pytest.skip("the oldest dependencies have no wheels for this Python")
    install(tmp_path, "-c", ROOT / "requirements" / pins, wheel)
    installed = run(tmp_path, "env/bin/pip", "freeze").lower()
    assert not any(name in installed for name in ("torch", "numba", "triton", "pyarrow"))
    for script, *arguments in (("forking.py", "100"), ("every_call.py",)):
        run(tmp_path, "env/bin/python", ROOT / "tests/client" / script, server.address, *arguments)
    command = subprocess.run(["env/bin/jagtree"], cwd=tmp_path, capture_output=True, check=False)
    assert command.returncode == 1
    assert b'pip install ".[server]"' in command.stderr
